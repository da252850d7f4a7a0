//! Compiles the HTTP rules of TrafficTargets into the configuration of Envoy's RBAC filter. Flows
//! cannot see requests, so they admit the connection and a pod's proxy judges each request. A
//! target that is unreadable or over its budget admits no request. A path that a server could read as
//! another matches no rule about paths, so the filter is safe however its listener is set up.
//!
//! ```
//! use tenantflow_compile::envoy::{Filter, TrustDomain};
//! use tenantflow_cluster::{Cluster, Pod};
//!
//! let mut pod = Pod::new("shop", "web");
//! assert!(Filter::new(&Cluster::default(), &pod, &TrustDomain::default()).is_none());
//! pod.has_proxy = true;
//! let filter = Filter::new(&Cluster::default(), &pod, &"example.org".parse()?).unwrap();
//! assert!(filter.to_string().contains("envoy.filters.http.rbac"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod sidecar;
mod size;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde_json::{Map, Value, json};
use tenantflow_cluster::{
    Account, Cluster, Code, Diagnostic, HttpMatch, Kind, Object, ObjectKey, Pod, ServiceAccount,
    TrafficTarget,
};

pub use sidecar::Sidecar;
#[doc(hidden)]
pub use size::program_size;

use crate::CompileError;
use crate::rules::accounts::is_over;

/// The default of Envoy's `re2.max_program_size.error_level`.
pub const MAX_PROGRAM_SIZE: u64 = 100;

/// The paths that are not in normal form. The first expression has doubled slashes, backslashes and dot
/// segments. The second has slashes, backslashes, NUL and RFC 3986's unreserved characters, escaped
/// once or twice.
const AMBIGUOUS_PATHS: [&str; 2] = [
    r".*(?://|\\|/\.\.?(?:[/;]|$)).*",
    ".*%(?:25)?(?:00|2[D-Fd-f]|5[CcFf]|7[Ee]|3[0-9]|[46][1-9A-Fa-f]|[57][0-9Aa]).*",
];

/// No TrafficTarget's policy has this name, as theirs begin with their kind.
const OTHER_PORTS: &str = "ports without HTTP rules";

/// The trust domain of SPIFFE ids. The default is `cluster.local`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TrustDomain(String);

impl Default for TrustDomain {
    fn default() -> Self {
        Self("cluster.local".to_owned())
    }
}

impl FromStr for TrustDomain {
    type Err = CompileError;

    fn from_str(text: &str) -> Result<Self, CompileError> {
        let fits = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_');
        if !(1..=255).contains(&text.len()) || !text.bytes().all(fits) {
            return Err(CompileError::TrustDomain(text.to_owned()));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for TrustDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An `HttpFilter` for every inbound HTTP listener of one pod's proxy. It displays and serializes
/// as protobuf's JSON.
///
/// On a port for which a TrafficTarget has HTTP rules it admits only what TrafficTargets do. On any
/// other it admits all, and leaves the decision to the flows.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Filter(Value);

/// Some TCP ports, or with `None` all.
type Ports = Option<BTreeSet<u16>>;

impl Filter {
    /// That of `pod`, if it has a proxy.
    pub fn new(cluster: &Cluster, pod: &Pod, domain: &TrustDomain) -> Option<Self> {
        if !pod.has_proxy {
            return None;
        }
        let account = cluster.account(&pod.namespace);
        let mut policies = Map::new();
        // The ports that have HTTP rules.
        let mut guarded: Ports = Some(BTreeSet::new());
        for (key, target) in targets(cluster, pod, &account) {
            let ports = tcp_ports(target, cluster);
            if !is_over(account.status()) {
                let policy = policy(target, &ports, cluster, domain);
                policies.extend(policy.map(|policy| (key.to_string(), policy)));
            }
            if target.names(Kind::HttpRouteGroup) {
                let ports = ports.filter(|_| !target.has_lost_ports(cluster));
                guarded = guarded.zip(ports).map(|(guarded, ports)| &guarded | &ports);
            }
        }
        if let Some(guarded) = guarded {
            let others = any_of(guarded.iter().map(port))
                .map_or_else(any, |guarded| json!({"not_rule": guarded}));
            let admit_all = json!({"permissions": [others], "principals": [any()]});
            policies.insert(OTHER_PORTS.to_owned(), admit_all);
        }
        Some(Self(json!({
            "name": "envoy.filters.http.rbac",
            "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC",
                "rules": {"action": "ALLOW", "policies": policies},
            },
        })))
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An error for each expression in the [`Filter`] of `pod` whose program may be larger than `limit`.
/// Envoy would refuse the whole filter.
pub fn oversized(cluster: &Cluster, pod: &Pod, limit: u64) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    let account = cluster.account(&pod.namespace);
    for rule in targets(cluster, pod, &account).flat_map(|(_, target)| &target.rules) {
        let Some(group) = rule.route(cluster, &pod.namespace) else { continue };
        for (_, expression) in
            rule.http_matches(cluster, &pod.namespace).into_iter().flat_map(expressions)
        {
            let cause = match program_size(&expression) {
                Some(size) if size <= limit => continue,
                Some(size) => {
                    format!("takes up to {size} instructions of RE2, and Envoy accepts {limit}")
                }
                None => "lists characters beyond ASCII, which may make it too large for Envoy"
                    .to_owned(),
            };
            let error =
                Diagnostic::error(Code::Limit, format!("the expression {expression:?} {cause}"));
            errors.push(error.about(group.key(), group.source()));
        }
    }
    errors
}

/// Those that govern `pod`.
fn targets<'a>(
    cluster: &'a Cluster,
    pod: &Pod,
    account: &Account,
) -> impl Iterator<Item = (ObjectKey, &'a TrafficTarget)> {
    cluster.objects_in(Kind::TrafficTarget, &pod.namespace).filter_map(move |object| {
        let Object::TrafficTarget(target) = object else { return None };
        let governs =
            target.destination.as_ref().is_none_or(|account| account.name == pod.account());
        Some((object.key(), target)).filter(|(key, _)| governs && account.counts(key))
    })
}

fn tcp_ports(target: &TrafficTarget, cluster: &Cluster) -> Ports {
    if target.names(Kind::HttpRouteGroup) && !target.names(Kind::TcpRoute) {
        return None;
    }
    let rules = target.rules.iter().filter(|rule| rule.kind == Kind::TcpRoute);
    let routes =
        Vec::from_iter(rules.filter_map(|rule| rule.port_route(cluster, &target.namespace)));
    let ports = routes.iter().flat_map(|route| route.ports.iter().copied());
    routes.iter().all(|route| !route.ports.is_empty()).then(|| ports.collect())
}

/// `None` if it admits nothing, as Envoy refuses an empty list.
fn policy(
    target: &TrafficTarget,
    ports: &Ports,
    cluster: &Cluster,
    domain: &TrustDomain,
) -> Option<Value> {
    let mut demands = Vec::new();
    if let Some(ports) = ports {
        demands.push(any_of(ports.iter().map(port))?);
    }
    if target.names(Kind::HttpRouteGroup) {
        let matches =
            target.rules.iter().flat_map(|rule| rule.http_matches(cluster, &target.namespace));
        demands.push(any_of(matches.map(request))?);
    }
    let principal = |ServiceAccount { namespace, name }: &ServiceAccount| {
        let id = format!("spiffe://{domain}/ns/{namespace}/sa/{name}");
        json!({"authenticated": {"principal_name": {"exact": id}}})
    };
    let principals = Vec::from_iter(target.sources.iter().map(principal));
    (target.is_readable() && !principals.is_empty())
        .then(|| json!({"permissions": [all_of(demands)], "principals": principals}))
}

/// Each of a match's expressions as Envoy needs it, with its header unless it is for the path. Envoy
/// holds an expression against the whole text, and refuses an empty one.
fn expressions(wanted: &HttpMatch) -> impl Iterator<Item = (Option<String>, String)> {
    let path = wanted.path.iter().map(|pattern| (None, format!("(?:{pattern}).*")));
    path.chain(wanted.headers.iter().map(|(name, pattern)| {
        let name = name.to_ascii_lowercase();
        (
            Some(if name == "host" { ":authority".to_owned() } else { name }),
            format!("(?:{pattern})"),
        )
    }))
}

fn request(wanted: &HttpMatch) -> Value {
    let regex = |expression: &str| json!({"safe_regex": {"regex": expression}});
    let path = |expression: &str| json!({"url_path": {"path": regex(expression)}});
    let header =
        |name: &str, value: Value| json!({"header": {"name": name, "string_match": value}});
    let methods = wanted.methods.iter().filter(|_| !wanted.takes_any_method());
    let mut demands =
        Vec::from_iter(any_of(methods.map(|method| header(":method", json!({"exact": method})))));
    demands.extend(expressions(wanted).map(|(name, expression)| match name {
        Some(name) => header(&name, regex(&expression)),
        None => path(&expression),
    }));
    if wanted.reads_path() {
        demands.extend(AMBIGUOUS_PATHS.map(|ambiguous| json!({"not_rule": path(ambiguous)})));
    }
    all_of(demands)
}

fn port(port: &u16) -> Value {
    json!({"destination_port": port})
}

fn any() -> Value {
    json!({"any": true})
}

fn any_of(rules: impl Iterator<Item = Value>) -> Option<Value> {
    joined("or_rules", rules.collect())
}

fn all_of(rules: Vec<Value>) -> Value {
    joined("and_rules", rules).unwrap_or_else(any)
}

fn joined(operator: &str, mut rules: Vec<Value>) -> Option<Value> {
    if rules.len() > 1 { Some(json!({operator: {"rules": rules}})) } else { rules.pop() }
}
