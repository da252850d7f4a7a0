//! What `apiVersion` and `kind` mean, slips included.

use std::sync::Arc;

use super::spelling::{self, quote};
use super::{Field, Fields};
use crate::limits::NAME_BYTES;
use crate::{Diagnostic, Kind, Role};

const SMI_SPECS: &str = Kind::TcpRoute.api_version();
const OURS: &str = "tenantflow.dev";
const UPSTREAM: &str = "policy.networking.k8s.io";
const SMI: &str = "access.smi-spec.io";
const NETWORKING: &str = "networking.k8s.io";
const OTHER_NETWORKING_KINDS: [&str; 5] =
    ["Ingress", "IngressClass", "IPAddress", "ServiceCIDR", "ClusterCIDR"];

/// The kinds for which a misspelt name is taken. The Gateway API has kinds with the routes' names too.
fn guessable() -> impl Iterator<Item = Kind> + Clone {
    Kind::ALL.into_iter().filter(|kind| kind.role() != Role::Route)
}

/// What a list says about those of its items that give no type of their own.
#[derive(Clone, PartialEq)]
pub enum ItemType {
    /// Nothing: each must give its own.
    Own,
    /// They have this `apiVersion` and `kind`, as in a `PodList`.
    Typed(Arc<str>, Arc<str>),
    /// They are not objects: this is some other kind with a field `items`.
    Data,
}

impl ItemType {
    pub fn of_list(api_version: Option<&str>, kind: Option<&str>) -> Self {
        // Every item looks at these again.
        let short = |text: &str| text[..text.floor_char_boundary(NAME_BYTES)].into();
        match kind.map(|kind| kind.strip_suffix("List")) {
            None | Some(Some("")) => Self::Own,
            Some(Some(kind)) => Self::Typed(short(api_version.unwrap_or_default()), short(kind)),
            Some(None) => Self::Data,
        }
    }
}

/// The kind to decode a manifest as, or `None` to skip it. A slip is an error, and gives the kind
/// that was meant, so that the object fails closed instead of vanishing.
pub fn resolve(manifest: Fields<'_>, items: &ItemType) -> Option<Kind> {
    let (list_version, list_kind) = match items {
        ItemType::Typed(api_version, kind) => (Some(&**api_version), Some(&**kind)),
        _ => (None, None),
    };
    let (kind_field, kind) = header(manifest, "kind", list_kind);
    let kind = kind?;
    let (version_field, api_version) = match manifest.get("apiVersion") {
        None if nearest(kind).is_none() => (manifest.field, list_version),
        _ => header(manifest, "apiVersion", list_version),
    };
    let exact = guessable().find(|known| known.name() == kind);
    if let Some(known) = exact.filter(|known| api_version.is_none_or(|v| v == known.api_version()))
    {
        return Some(known);
    }

    let route = Kind::with_role(Role::Route).find(|known| known.name() == kind);
    if route.is_some() && api_version == Some(SMI_SPECS) {
        return route;
    }

    let group = group(api_version.unwrap_or_default());
    let reserved = [OURS, UPSTREAM, SMI].iter().any(|known| spelling::is_near(group, known))
        || group.starts_with("tenantflow.");
    if let Some(known) = nearest(kind).filter(|&known| reserved || may_mean(group, known)) {
        if exact.is_none() {
            let error = Diagnostic::error("unknown-kind", format!("unknown kind {}", quote(kind)));
            kind_field.report(error.with_help(format!("did you mean `{known}`?")));
        }
        if let Some(wrong) = api_version.filter(|&given| given != known.api_version()) {
            let error =
                Diagnostic::error("unknown-version", format!("no {known} is in {}", quote(wrong)));
            version_field
                .report(error.with_help(format!("did you mean `{}`?", known.api_version())));
        }
        return Some(known);
    }

    if reserved || !kind.is_ascii() {
        let same_group = guessable().filter(|known| known.group() == group);
        let names: Vec<&str> = same_group.map(Kind::name).collect();
        let error = Diagnostic::error("unknown-kind", format!("unknown kind {}", quote(kind)));
        let help = match route {
            Some(route) => Some(format!("a {route} is in `{SMI_SPECS}`")),
            None => (!names.is_empty()).then(|| spelling::advice(kind, &names)),
        };
        kind_field.report(Diagnostic { help, ..error });
    } else if group == NETWORKING && !OTHER_NETWORKING_KINDS.contains(&kind) {
        let message = format!("{NETWORKING} has no kind {}, so this is skipped", quote(kind));
        kind_field.warn("unknown-kind", message);
    } else if group == Kind::TcpRoute.group() {
        let known =
            spelling::alternatives(&Vec::from_iter(Kind::with_role(Role::Route).map(Kind::name)));
        kind_field
            .warn("unknown-kind", format!("this is skipped, as it is no {known} in `{SMI_SPECS}`"));
    } else if is_network_policy(group, kind) || exact.is_some_and(Kind::is_policy) {
        let (kind, group) = (quote(kind), quote(group));
        let message = format!("{kind} of {group} is another product's policy, and is skipped");
        kind_field.warn("foreign-policy", message);
    }
    None
}

/// The kind that `word` is, or is a slip for: also as a plural, or with marks around it.
pub fn nearest(word: &str) -> Option<Kind> {
    let word = word.trim_matches(|c: char| !c.is_alphanumeric());
    // OpenShift has this kind, also with no group.
    if word == "Route" {
        return None;
    }
    let singular = match word.strip_suffix("ies") {
        Some(stem) => &format!("{stem}y"),
        None => word.strip_suffix('s').unwrap_or(word),
    };
    let near = [word, singular]
        .into_iter()
        .find_map(|word| spelling::nearest(word, guessable().map(Kind::name)));
    guessable().find(|known| Some(known.name()) == near)
}

/// `kind` or `apiVersion`, and where to report its faults.
fn header<'t>(
    manifest: Fields<'t>,
    key: &'static str,
    inherited: Option<&'t str>,
) -> (Field<'t>, Option<&'t str>) {
    match (manifest.get(key).filter(|field| field.peek() != Some("")), inherited) {
        (Some(field), _) => (field, field.text()),
        (None, Some(_)) => (manifest.field, inherited),
        (None, None) => {
            manifest.require(key).and_then(Field::name);
            let slip = manifest.meant_as(key).next();
            (slip.unwrap_or(manifest.field), slip.and_then(Field::peek).filter(|s| !s.is_empty()))
        }
    }
}

fn group(api_version: &str) -> &str {
    match api_version.split_once('/') {
        Some((group, _)) => group,
        None if api_version.contains('.') => api_version,
        None => "",
    }
}

/// Whether `known` in `group` is a slip, and not another product's kind of the same name.
fn may_mean(group: &str, known: Kind) -> bool {
    let home = known.group();
    // A custom resource's group has a dot.
    !group.contains('.')
        || !home.is_empty() && (group.ends_with(".k8s.io") || spelling::is_near(group, home))
}

fn is_network_policy(group: &str, kind: &str) -> bool {
    kind.contains("NetworkPolicy")
        || matches!(
            (group, kind),
            ("k8s.ovn.org", "EgressFirewall")
                | ("kubeovn.io", "SecurityGroup")
                | ("security.istio.io" | "policy.linkerd.io", "AuthorizationPolicy")
        )
}
