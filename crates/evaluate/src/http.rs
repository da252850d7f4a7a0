//! A pod's proxy applies the HTTP rules of TrafficTargets, which flows cannot see.
//!
//! This module says what that proxy does with a request. It never changes the verdict on the connection.

use tenantflow_cluster::{
    HttpMatch, Kind, Object, Protocol, RuleName, RuleOrigin, Side, Source, TargetRule, Tier,
    TrafficTarget,
};

use crate::policies::{policies_in_force, policy_over_budget, source_accounts};
use crate::rule::runs_as_any;
use crate::{Connection, Evaluator, Outcome, Service};

/// An HTTP request.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The method.
    pub method: String,
    /// The path. A query or fragment after it does not count.
    pub path: String,
    /// The headers, each a name and a value.
    pub headers: Vec<(String, String)>,
}

impl Request {
    /// One with no headers.
    pub fn new(method: impl Into<String>, path: impl Into<String>) -> Self {
        Self { method: method.into(), path: path.into(), headers: Vec::new() }
    }

    /// The values of a header that repeats count as one, with commas between.
    fn header(&self, name: &str) -> Option<String> {
        let own = [(":method", &self.method), (":path", &self.path)];
        let given = self.headers.iter().map(|(name, value)| (name.as_str(), value));
        let values = given
            .chain(own)
            .filter(|(key, _)| authority(key).eq_ignore_ascii_case(authority(name)));
        let values = Vec::from_iter(values.map(|(_, value)| value.as_str()));
        (!values.is_empty()).then(|| values.join(","))
    }

    fn meets(&self, wanted: &HttpMatch) -> bool {
        let path = self.path.split(['?', '#']).next().unwrap_or_default();
        (wanted.takes_any_method() || wanted.methods.contains(&self.method))
            && (!wanted.reads_path() || is_normal(path))
            && wanted.path.as_ref().is_none_or(|pattern| pattern.matches_start(path))
            && wanted.headers.iter().all(|(name, pattern)| {
                self.header(name).is_some_and(|value| pattern.matches(&value))
            })
    }
}

/// Whether every server reads a path as it stands. Others may resolve dot segments, merge slashes, take
/// a backslash for a slash, or undo escapes, and so arrive at a path that no rule admits.
fn is_normal(path: &str) -> bool {
    // Some servers drop a segment's parameters before they resolve it.
    let is_dots = |segment: &str| matches!(segment.split(';').next(), Some("." | ".."));
    let is_needless = |escape: &str| {
        // Some servers undo escapes twice.
        let escape = escape.strip_prefix("25").unwrap_or(escape);
        let digits = escape.get(..2).filter(|digits| !digits.starts_with('+'));
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || b"-._~/\\\0".contains(&byte))
    };
    !path.contains("//")
        && !path.contains('\\')
        && !path.split('/').skip(1).any(is_dots)
        && !path.split('%').skip(1).any(is_needless)
}

fn authority(name: &str) -> &str {
    if name.eq_ignore_ascii_case("host") { ":authority" } else { name }
}

impl Evaluator<'_> {
    /// What the server's proxy does with a request on a connection that has reached it.
    ///
    /// [`Outcome::NoMatch`] if no proxy has HTTP rules for that port. One that has knows the client
    /// only by its service account, and admits only what TrafficTargets do.
    pub fn request(&self, connection: &Connection, request: &Request) -> Outcome {
        let client = self.pod_at(&connection.network, connection.client);
        let server =
            self.pod_at(&connection.network, connection.server).filter(|pod| pod.has_proxy);
        let account = server.and_then(|pod| self.accounts.get(&pod.namespace));
        let (Some(server), Some(account), Service::Port(Protocol::Tcp, port)) =
            (server, account, connection.service)
        else {
            return Outcome::NoMatch;
        };
        let mut targets = Vec::new();
        for policy in policies_in_force(self.cluster, account) {
            if let Object::TrafficTarget(target) = policy
                && self.governs(policy, Side::Ingress)(server)
                && (self.has_port(target, port) || target.has_lost_ports(self.cluster))
            {
                targets.push((policy, target));
            }
        }
        if !targets.iter().any(|(_, target)| target.names(Kind::HttpRouteGroup)) {
            return Outcome::NoMatch;
        }
        let mut isolating = Vec::new();
        for (policy, target) in targets {
            let origin = |name, source: &Source| {
                RuleOrigin::new(policy.key(), Side::Ingress, Tier::Namespace, name, source.clone())
            };
            let is_admitted = policy_over_budget(self.cluster, account).is_none()
                && self.has_port(target, port)
                && client.is_some_and(|pod| runs_as_any(source_accounts(target), pod));
            for (index, rule) in target.rules.iter().enumerate().filter(|_| is_admitted) {
                let admits = if target.names(Kind::HttpRouteGroup) {
                    let routes = rule.http_matches(self.cluster, &target.namespace);
                    routes.iter().any(|route| request.meets(route))
                } else {
                    self.routes_port(rule, target, port)
                };
                if admits {
                    let name = RuleName::Listed { index, name: Some(rule.name.clone()) };
                    return Outcome::Accept(origin(name, &rule.source));
                }
            }
            isolating.push(origin(RuleName::Isolation, &target.source));
        }
        Outcome::Isolated(isolating)
    }

    fn has_port(&self, target: &TrafficTarget, port: u16) -> bool {
        target.rules.iter().any(|rule| self.routes_port(rule, target, port))
            || target.names(Kind::HttpRouteGroup) && !target.names(Kind::TcpRoute)
    }

    fn routes_port(&self, rule: &TargetRule, target: &TrafficTarget, port: u16) -> bool {
        let route = rule
            .port_route(self.cluster, &target.namespace)
            .filter(|_| rule.kind == Kind::TcpRoute);
        route.is_some_and(|route| route.ports.is_empty() || route.ports.contains(&port))
    }
}
