//! The Service Mesh Interface's TrafficTarget, and the routes that it names.

use crate::{Cluster, HttpMatch, Kind, Object, ObjectKey, Protocol, Source};

/// The identity that a pod runs as.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceAccount {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
}

impl ServiceAccount {
    /// An account.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

/// A TrafficTarget: it isolates the ingress of one account's pods, and admits other accounts.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrafficTarget {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    /// Whose pods it governs. An account of another namespace gives it no effect. `None` if that
    /// could not be understood: it then governs its whole namespace, and counts as unreadable.
    pub destination: Option<ServiceAccount>,
    /// The accounts that it admits: none, if one of them or of the rules could not be understood.
    pub sources: Vec<ServiceAccount>,
    /// The routes on which it does.
    pub rules: Vec<TargetRule>,
    /// Something else could not be understood. It then admits nothing and isolates both sides.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl TrafficTarget {
    /// A target in its destination's namespace that admits nothing yet.
    pub fn new(name: impl Into<String>, destination: ServiceAccount) -> Self {
        Self {
            namespace: destination.namespace.clone(),
            name: name.into(),
            destination: Some(destination),
            sources: Vec::new(),
            rules: Vec::new(),
            unreadable: false,
            source: Source::default(),
        }
    }

    /// Whether all but its sources and rules can be understood.
    pub fn is_readable(&self) -> bool {
        !self.unreadable && self.destination.is_some()
    }

    /// Whether its destination is in another namespace.
    pub fn is_misplaced(&self) -> bool {
        self.destination.as_ref().is_some_and(|it| it.namespace != self.namespace)
    }

    /// Whether it has HTTP rules, and a TCPRoute of theirs is missing or cannot be understood. A proxy must
    /// then take any port for that route's.
    #[doc(hidden)]
    pub fn has_lost_ports(&self, cluster: &Cluster) -> bool {
        let is_lost = |it: &TargetRule| {
            it.kind == Kind::TcpRoute && it.port_route(cluster, &self.namespace).is_none()
        };
        self.names(Kind::HttpRouteGroup) && self.rules.iter().any(is_lost)
    }

    /// Whether a rule names a route of this kind.
    #[doc(hidden)]
    pub fn names(&self, kind: Kind) -> bool {
        self.rules.iter().any(|rule| rule.kind == kind)
    }
}

/// An entry of a TrafficTarget's `rules`: a route in the target's namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TargetRule {
    /// [`Kind::TcpRoute`], [`Kind::UdpRoute`] or [`Kind::HttpRouteGroup`].
    pub kind: Kind,
    /// The route's name.
    pub name: String,
    /// The names of the route's matches that count. With none, all do.
    pub matches: Vec<String>,
    /// Where it was read.
    pub source: Source,
}

impl TargetRule {
    /// All of a route.
    pub fn new(kind: Kind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), matches: Vec::new(), source: Source::default() }
    }

    fn takes(&self, name: Option<&String>) -> bool {
        self.matches.is_empty() || name.is_some_and(|name| self.matches.contains(name))
    }

    pub fn route<'a>(&self, cluster: &'a Cluster, namespace: &str) -> Option<&'a Object> {
        cluster.get(&ObjectKey::namespaced(self.kind, namespace, &self.name))
    }

    /// The TCPRoute or UDPRoute that it names, if that is there and can be understood.
    #[doc(hidden)]
    pub fn port_route<'a>(&self, cluster: &'a Cluster, namespace: &str) -> Option<&'a PortRoute> {
        let Object::PortRoute(route) = self.route(cluster, namespace)? else { return None };
        (!route.unreadable && self.takes(route.match_name.as_ref())).then_some(route)
    }

    /// The matches that it takes from an HTTPRouteGroup.
    #[doc(hidden)]
    pub fn http_matches<'a>(&self, cluster: &'a Cluster, namespace: &str) -> Vec<&'a HttpMatch> {
        match self.route(cluster, namespace) {
            Some(Object::HttpRouteGroup(group)) if !group.unreadable => {
                group.matches.iter().filter(|it| self.takes(it.name.as_ref())).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// A TCPRoute or a UDPRoute.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortRoute {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    protocol: Protocol,
    /// The name of its one match.
    pub match_name: Option<String>,
    /// The server ports. With none, it has all.
    pub ports: Vec<u16>,
    /// Something could not be understood, so it counts as missing.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl PortRoute {
    /// A TCPRoute.
    pub fn tcp(
        namespace: impl Into<String>,
        name: impl Into<String>,
        ports: impl Into<Vec<u16>>,
    ) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            protocol: Protocol::Tcp,
            match_name: None,
            ports: ports.into(),
            unreadable: false,
            source: Source::default(),
        }
    }

    /// A UDPRoute.
    pub fn udp(
        namespace: impl Into<String>,
        name: impl Into<String>,
        ports: impl Into<Vec<u16>>,
    ) -> Self {
        Self { protocol: Protocol::Udp, ..Self::tcp(namespace, name, ports) }
    }

    /// TCP or UDP.
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub fn kind(&self) -> Kind {
        if self.protocol == Protocol::Tcp { Kind::TcpRoute } else { Kind::UdpRoute }
    }
}
