//! Finds the routes that a TrafficTarget names. A route that is missing or has an error admits nothing.

use tenantflow_manifest::{Kind, ObjectKey};

use crate::{HttpMatch, HttpRouteGroup, Object, Objects, PortRoute, TargetRule, TrafficTarget};

impl TrafficTarget {
    /// Whether it has HTTP rules, and a TCPRoute of theirs is missing or cannot be understood. A proxy must
    /// then take any port for that route's.
    pub fn has_lost_ports(&self, objects: &Objects) -> bool {
        let is_lost = |rule: &TargetRule| {
            rule.kind == Kind::TcpRoute && rule.port_route(objects, &self.namespace).is_none()
        };
        self.names(Kind::HttpRouteGroup) && self.rules.iter().any(is_lost)
    }
}

impl TargetRule {
    fn takes(&self, name: Option<&String>) -> bool {
        self.matches.is_empty() || name.is_some_and(|name| self.matches.contains(name))
    }

    /// The route that it names, if that is there.
    pub fn route<'a>(&self, objects: &'a Objects, namespace: &str) -> Option<&'a Object> {
        objects.get(&ObjectKey::namespaced(self.kind, namespace, &self.name))
    }

    /// The TCPRoute or UDPRoute that it names, if that is there and can be understood.
    pub fn port_route<'a>(&self, objects: &'a Objects, namespace: &str) -> Option<&'a PortRoute> {
        let route: &PortRoute = self.route(objects, namespace)?.downcast()?;
        (!route.unreadable && self.takes(route.match_name.as_ref())).then_some(route)
    }

    /// The matches that it takes from an HTTPRouteGroup.
    pub fn http_matches<'a>(&self, objects: &'a Objects, namespace: &str) -> Vec<&'a HttpMatch> {
        let group = self.route(objects, namespace).and_then(Object::downcast::<HttpRouteGroup>);
        let matches =
            group.filter(|group| !group.unreadable).into_iter().flat_map(|group| &group.matches);
        matches.filter(|request| self.takes(request.name.as_ref())).collect()
    }
}
