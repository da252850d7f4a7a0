//! The lints find what valid policy probably does not mean.
//!
//! They judge the enforced rules on the pods that the cluster has, and change no verdict.
//!
//! ```
//! use tenantflow_analyze::lint::{self, Lint};
//! use tenantflow_cluster::read::Reader;
//!
//! let mut reader = Reader::default();
//! reader.read("shop.yaml", b"
//! {apiVersion: v1, kind: Pod, metadata: {name: web}}
//! ---
//! {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: shut}, spec: {podSelector: {}, policyTypes: [Egress]}}
//! ");
//! assert_eq!(lint::findings(&reader.finish_for_reports(), Lint::ALL)[0].lint, Lint::NoDns);
//! ```

mod api_server;
mod cluster_ip;
mod dns;
mod empty;
mod finding;
mod subject;
mod tenancy;
mod ties;
mod usage;

use tenantflow_cluster::read::Manifests;
use tenantflow_cluster::{ObjectKey, Side};
use tenantflow_evaluate::Evaluator;

pub use finding::{Example, Finding, Lint};

use self::finding::Findings;
use self::subject::Subject;
use crate::DomainNames;
use crate::reach::{self, CoarseClasses};
use crate::services::ServiceSets;

/// What these lints find, less what objects silence, in the order of the input.
pub fn findings(manifests: &Manifests, lints: &[Lint]) -> Vec<Finding> {
    let mut found = Findings::default();
    let (cluster, assumed_resolver) = dns::with_resolver(&manifests.cluster);
    let assumed_resolver = assumed_resolver.as_ref();
    let evaluator = Evaluator::new(&cluster);
    let mut usage = usage::Usage::default();
    let sets = &mut ServiceSets::default();
    let is_silenced = |lint: Lint, object: &ObjectKey| {
        manifests.ignored.iter().any(|(key, code)| key == object && lint.code() == code.as_str())
    };
    let is_exempt = |namespace: &ObjectKey| is_silenced(Lint::NoTenant, namespace);
    tenancy::outsiders(&manifests.cluster, &evaluator, is_exempt, &mut found);
    api_server::check(&manifests.cluster, &mut found);
    cluster_ip::check(manifests, &mut found);
    let of_objects = [Lint::NoTenant, Lint::ClusterIp, Lint::ApiLimit, Lint::ExperimentalField];
    let needs_pods = lints.iter().any(|lint| !of_objects.contains(lint));
    let spaces = needs_pods
        .then(|| reach::address_spaces(&[(&cluster, &evaluator)], &DomainNames::default()));
    for space in spaces.iter().flatten() {
        let coarse = &CoarseClasses::new(space, &[(&cluster, &evaluator)]);
        let resolvers = dns::Resolvers::new(space, &evaluator, assumed_resolver, sets);
        for (namespace, own) in coarse.namespaces.iter().enumerate() {
            let representatives = &coarse.representatives(namespace);
            let endpoints = &mut coarse.endpoints(representatives, 0);
            let hard = tenancy::HardTenancies::new(&cluster, &evaluator, endpoints);
            for (index, side) in own.clone().flat_map(|index| Side::ALL.map(|side| (index, side))) {
                let class = &space.classes[index];
                let Some(pod) = class.pod.filter(|&pod| Some(pod) != assumed_resolver) else {
                    continue;
                };
                let rules = endpoints.rules(coarse.endpoint(representatives, index), side, sets);
                let others = endpoints.filter(|other| {
                    class.can_connect(&space.classes[representatives.classes[other]])
                });
                let subject = &mut Subject {
                    coarse,
                    representatives,
                    index,
                    pod,
                    side,
                    rules,
                    others,
                    endpoints,
                    sets,
                };
                usage.add(subject);
                ties::check(subject, &mut found);
                hard.check(subject, &mut found);
                tenancy::overridden_denials(subject, &mut found);
                resolvers.check(subject, &mut found);
            }
        }
    }
    let populated = usage::populated_namespaces(manifests, &evaluator);
    usage.report(manifests, &populated, &mut found);
    empty::contradictions(&manifests.cluster, &mut found);
    usage::policies_without_pods(manifests, &evaluator, &populated, &mut found);

    let mut findings = Vec::new();
    for ((lint, object, _), finding) in found.0 {
        findings.extend((lints.contains(&lint) && !is_silenced(lint, &object)).then_some(finding));
    }
    findings.sort_by(|left, right| left.diagnostic.position.cmp(&right.diagnostic.position));
    findings
}
