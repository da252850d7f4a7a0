//! What a pod's proxy makes of an HTTP request.

use crate::namespace::{governs, is_source, origin};
use crate::{Connection, Evaluator, Outcome, Service};
use tenantflow_model::{
    HttpMatch, Kind, Object, Protocol, RuleName, Side, TargetRule, TrafficTarget,
};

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
        let values =
            given.chain(own).filter(|it| authority(it.0).eq_ignore_ascii_case(authority(name)));
        let values = Vec::from_iter(values.map(|it| it.1.as_str()));
        (!values.is_empty()).then(|| values.join(","))
    }

    fn meets(&self, wanted: &HttpMatch) -> bool {
        let path = self.path.split(['?', '#']).next().unwrap_or_default();
        (wanted.takes_any_method() || wanted.methods.contains(&self.method))
            && wanted.path.as_ref().is_none_or(|pattern| pattern.matches_start(path))
            && wanted
                .headers
                .iter()
                .all(|(name, it)| self.header(name).is_some_and(|value| it.matches(&value)))
    }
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
        let [client, server] =
            [connection.client, connection.server].map(|it| self.pod_at(&connection.network, it));
        let (Some(server), Service::Port(Protocol::Tcp, port)) = (server, connection.service)
        else {
            return Outcome::NoMatch;
        };
        let Some(policies) = self.policies.get(&server.namespace).filter(|_| server.has_proxy)
        else {
            return Outcome::NoMatch;
        };
        let targets = Vec::from_iter(policies.all.iter().filter_map(|&policy| match policy {
            Object::TrafficTarget(it)
                if governs(policy, server, Side::Ingress)
                    && (self.has_port(it, port) || it.has_lost_ports(self.cluster)) =>
            {
                Some((policy, it))
            }
            _ => None,
        }));
        if !targets.iter().any(|it| it.1.names(Kind::HttpRouteGroup)) {
            return Outcome::NoMatch;
        }
        let mut isolating = Vec::new();
        for (policy, target) in targets {
            let is_admitted = policies.excess.is_none()
                && self.has_port(target, port)
                && client.is_some_and(|it| is_source(target, it));
            let admits = |rule: &TargetRule| match target.names(Kind::HttpRouteGroup) {
                true => rule
                    .http_matches(self.cluster, &target.namespace)
                    .iter()
                    .any(|it| request.meets(it)),
                false => self.routes_port(rule, target, port),
            };
            if let Some((index, rule)) =
                target.rules.iter().enumerate().find(|it| is_admitted && admits(it.1))
            {
                let name = RuleName::Listed { index, name: Some(rule.name.clone()) };
                return Outcome::Accept(origin(policy, Side::Ingress, name, &rule.source));
            }
            isolating.push(origin(policy, Side::Ingress, RuleName::Isolation, &target.source));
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
