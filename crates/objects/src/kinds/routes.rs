//! TCPRoute, UDPRoute and HTTPRouteGroup, of the Service Mesh Interface. A route with an error counts
//! as missing.

use serde_json::{Value, json};
use tenantflow_manifest::decode::spelling::quote;
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec};
use tenantflow_manifest::write::sparse;
use tenantflow_manifest::{Code, Kind, Source};
use tenantflow_net::Protocol;

use crate::Pattern;
use crate::resource::Resource;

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

    /// TCPRoute or UDPRoute.
    pub fn kind(&self) -> Kind {
        if self.protocol == Protocol::Tcp { Kind::TcpRoute } else { Kind::UdpRoute }
    }
}

impl Resource for PortRoute {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (self.kind(), Some(&self.namespace), &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let matches = Spec::read(manifest, &["matches"]).get("matches");
        let matches = matches.and_then(|field| field.record(&["name", "ports"]));
        let new = if metadata.kind == Kind::TcpRoute { Self::tcp } else { Self::udp };
        let mut route =
            new(metadata.namespace(), metadata.name, Spec(matches).each("ports", Field::port));
        route.match_name = matches.and_then(name);
        Some(Self { unreadable: manifest.field.is_faulty(), source: metadata.source, ..route })
    }

    fn write(&self) -> Value {
        let matches = sparse(json!({"name": self.match_name, "ports": self.ports}));
        json!({"spec": sparse(json!({"matches": matches, "unreadable": self.unreadable}))})
    }

    fn merge_conflicting(&mut self, _: Self) {
        self.unreadable = true;
    }
}

/// An HTTPRouteGroup.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HttpRouteGroup {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    /// The kinds of request in it.
    pub matches: Vec<HttpMatch>,
    /// Something could not be understood, so it counts as missing.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl HttpRouteGroup {
    /// A group.
    pub fn new(
        namespace: impl Into<String>,
        name: impl Into<String>,
        matches: impl Into<Vec<HttpMatch>>,
    ) -> Self {
        let (namespace, name, matches) = (namespace.into(), name.into(), matches.into());
        Self { namespace, name, matches, unreadable: false, source: Source::default() }
    }
}

/// What a request must have. The default asks nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HttpMatch {
    /// The name by which a TrafficTarget picks it.
    pub name: Option<String>,
    /// What the path starts with.
    pub path: Option<Pattern>,
    /// One of these methods. With none, or with `*`, any.
    pub methods: Vec<String>,
    /// Each of these headers, with a value that matches as a whole.
    pub headers: Vec<(String, Pattern)>,
}

impl HttpMatch {
    /// Whether it asks anything of the path, by `pathRegex` or by the header `:path`.
    pub fn reads_path(&self) -> bool {
        self.path.is_some()
            || self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(":path"))
    }

    /// Whether it asks nothing of the method.
    pub fn takes_any_method(&self) -> bool {
        self.methods.is_empty() || self.methods.iter().any(|method| method == "*")
    }
}

impl Resource for HttpRouteGroup {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::HttpRouteGroup, Some(&self.namespace), &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let matches = Spec::read(manifest, &["matches"]).each("matches", http_match);
        let group = Self::new(metadata.namespace(), metadata.name, matches);
        Some(Self { unreadable: manifest.field.is_faulty(), source: metadata.source, ..group })
    }

    fn write(&self) -> Value {
        let matches = Value::from_iter(self.matches.iter().map(|request| {
            let headers =
                request.headers.iter().map(|(name, value)| json!({name: value.to_string()}));
            sparse(json!({
                "name": request.name,
                "pathRegex": request.path.as_ref().map(ToString::to_string),
                "methods": request.methods,
                "headers": Value::from_iter(headers),
            }))
        }));
        json!({"spec": sparse(json!({"matches": matches, "unreadable": self.unreadable}))})
    }

    fn merge_conflicting(&mut self, _: Self) {
        self.unreadable = true;
    }
}

fn name(fields: Fields<'_>) -> Option<String> {
    fields.get("name")?.text().filter(|name| !name.is_empty()).map(str::to_owned)
}

fn http_match(field: Field<'_>) -> Option<HttpMatch> {
    let fields = field.record(&["name", "pathRegex", "methods", "headers"])?;
    Some(HttpMatch {
        name: name(fields),
        path: fields.get("pathRegex").and_then(Field::parsed),
        methods: fields.each("methods", method),
        headers: fields.get("headers").map(headers).unwrap_or_default(),
    })
}

/// What RFC 9110 allows in a method or a header's name.
fn is_token(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !text.is_empty() && text.bytes().all(is_allowed)
}

fn method(field: Field<'_>) -> Option<String> {
    let method = field.name()?;
    if !is_token(method) {
        return field.invalid(format!("{} is not an HTTP method", quote(method)));
    }
    if method.contains(|letter: char| letter.is_ascii_lowercase()) {
        field.warn(
            Code::Nonstandard,
            "methods are compared as written, and clients send upper case",
        );
    }
    Some(method.to_owned())
}

/// The specification has a mapping, and its CRD a list of them.
fn headers(field: Field<'_>) -> Vec<(String, Pattern)> {
    let mappings =
        if field.is_list() { field.each(Field::mapping) } else { Vec::from_iter(field.mapping()) };
    let header = |entry: Field<'_>| match entry.key() {
        name if is_token(name.strip_prefix(':').unwrap_or(name)) => {
            Some((name.to_ascii_lowercase(), entry.parsed()?))
        }
        name => entry.invalid(format!("{} is not the name of a header", quote(name))),
    };
    mappings.into_iter().flat_map(|mapping| mapping.field.children()).filter_map(header).collect()
}
