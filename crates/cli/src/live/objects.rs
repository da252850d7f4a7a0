//! Lists a cluster's objects for `--cluster`.
//!
//! A kind counts as empty only if the API server serves no version of it. Any other failure stops the
//! command, because a verdict on part of the policy would be wrong.

use std::thread;

use serde::Deserialize;
use tenantflow::model::read::Reader;
use tenantflow::model::{Kind, Role};

use super::kubectl::{Failure, parse};
use crate::args::Live;

/// Each page costs a run of kubectl, so pages are large.
const PAGE: usize = 5000;
/// How many lists run at once.
const AT_ONCE: usize = 6;

/// What only reports read. Jobs and ReplicaSets are left out, as finished ones would get stand-ins.
const FOR_REPORTS: [(&str, &str); 6] = [
    ("v1", "services"),
    ("discovery.k8s.io/v1", "endpointslices"),
    ("apps/v1", "daemonsets"),
    ("apps/v1", "deployments"),
    ("apps/v1", "statefulsets"),
    ("batch/v1", "cronjobs"),
];

#[derive(Deserialize)]
struct Groups {
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    name: String,
    versions: Vec<Version>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    group_version: String,
}

#[derive(Deserialize)]
struct Page {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(default)]
    r#continue: String,
}

/// A resource, with the versions to ask for in turn.
struct Resource<'a> {
    versions: Vec<&'a str>,
    plural: &'a str,
    is_custom: bool,
}

pub fn read(live: &Live, for_reports: bool, reader: &mut Reader) -> Result<(), Failure> {
    let Groups { groups } = parse(&live.get("/apis")?)?;
    let stored = Kind::ALL.into_iter().filter(|kind| kind.role() != Role::Supplied);
    let mut resources = Vec::from_iter(stored.map(|kind| {
        let mut versions = vec![kind.api_version()];
        if kind.is_custom() {
            // The objects of a version that we do not know must fail closed, and not go unseen.
            let served = groups.iter().filter(|group| group.name == kind.group());
            let served = served.flat_map(|group| &group.versions);
            versions = served.map(|version| &*version.group_version).collect();
            versions.sort_by_key(|&version| version != kind.api_version());
        }
        Resource { versions, plural: kind.plural(), is_custom: kind.is_custom() }
    }));
    for (version, plural) in FOR_REPORTS.into_iter().filter(|_| for_reports) {
        resources.push(Resource { versions: vec![version], plural, is_custom: false });
    }
    for some in resources.chunks(AT_ONCE) {
        thread::scope(|scope| {
            let lists =
                Vec::from_iter(some.iter().map(|resource| scope.spawn(|| list(live, resource))));
            for list in lists {
                let pages = list.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                pages.iter().for_each(|page| reader.read_stored(page));
            }
            Ok::<_, Failure>(())
        })?;
    }
    Ok(())
}

fn list(live: &Live, resource: &Resource) -> Result<Vec<Vec<u8>>, Failure> {
    for version in &resource.versions {
        let root = if version.contains('/') { "apis" } else { "api" };
        match pages(live, &format!("/{root}/{version}/{}", resource.plural)) {
            Err(failure) if resource.is_custom && failure.is("NotFound") => {}
            outcome => return outcome,
        }
    }
    Ok(Vec::new())
}

fn pages(live: &Live, path: &str) -> Result<Vec<Vec<u8>>, Failure> {
    let mut pages = Vec::new();
    let mut token = String::new();
    loop {
        // A token is in the URL-safe form of base 64.
        let page = live.get(&format!("{path}?limit={PAGE}&continue={token}"))?;
        token = parse::<Page>(&page)?.metadata.r#continue;
        pages.push(page);
        if token.is_empty() {
            return Ok(pages);
        }
    }
}
