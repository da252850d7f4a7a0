//! Finds out which version of a resource its CRD serves.
//!
//! "Not found" does not prove that a CRD is absent: a server also says so while it starts, and of a
//! version that the CRD lacks. To believe it would drop every policy of the kind, so we read the CRD.

use anyhow::{Context, Result};
use kube::Client;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::core::{Request, Resource as _};
use serde::Deserialize;

use super::Resource;
use super::manifest::Page;

pub enum Definition {
    /// There is no CRD, or its names were refused. So there are no objects.
    Absent,
    /// It serves no version, so nobody can read the objects that it may hold.
    Unserved,
    /// The resource in our version if that is served, and otherwise in another.
    Served(ApiResource),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Crd {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    served: bool,
    storage: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

/// The requests for CRDs, and the field selector for this resource's.
pub fn requests(resource: Resource) -> (Request, String) {
    let ApiResource { plural, group, .. } = resource.api();
    let kind = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
    let path = DynamicObject::url_path(&ApiResource::from_gvk(&kind), None);
    (Request::new(path), format!("metadata.name={plural}.{group}"))
}

/// Returns the definition, and the version from which to watch for a change.
pub async fn find(client: &Client, resource: Resource) -> Result<(Definition, String)> {
    let (requests, named) = requests(resource);
    let request = requests.list(&ListParams::default().fields(&named))?;
    let list: Page<Crd> = client.request(request).await?;
    let crd =
        list.items.context("the list of CRDs has no items")?.into_iter().find(Crd::is_accepted);
    let definition = crd.map_or(Definition::Absent, |crd| crd.serve(resource.api()));
    Ok((definition, list.metadata.resource_version))
}

impl Crd {
    fn is_accepted(&self) -> bool {
        self.status.conditions.iter().flatten().any(|Condition { r#type, status }| {
            matches!(r#type.as_str(), "NamesAccepted" | "Established") && status == "True"
        })
    }

    /// Of the other versions, the stored one needs no conversion webhook.
    fn serve(&self, ours: ApiResource) -> Definition {
        let served = self.spec.versions.iter().filter(|version| version.served);
        let best = served.max_by_key(|version| (version.name == ours.version, version.storage));
        let Some(Version { name, .. }) = best else { return Definition::Unserved };
        let api_version = format!("{}/{name}", ours.group);
        Definition::Served(ApiResource { version: name.clone(), api_version, ..ours })
    }
}
