//! This module decides from `apiVersion` and `kind` which [`Kind`] a manifest is.
//!
//! Manifests of other products are skipped, so a typo in either field could make a policy vanish.
//! To prevent that, a near miss is an error and is decoded as the kind that was meant, and an unknown
//! kind in one of the policy groups is an error too.

use std::sync::Arc;

use super::spelling::{self, quote};
use super::{Field, Fields};
use crate::limits::NAME_BYTES;
use crate::{Code, Diagnostic, Kind, Role};

const SMI_SPECS: &str = Kind::TcpRoute.api_version();
/// The groups in which every kind is a policy or bears on one, so that none may be skipped.
const RESERVED: [&str; 3] = ["tenantflow.dev", "policy.networking.k8s.io", "access.smi-spec.io"];
const NETWORKING: &str = "networking.k8s.io";
const OTHER_NETWORKING_KINDS: [&str; 5] =
    ["Ingress", "IngressClass", "IPAddress", "ServiceCIDR", "ClusterCIDR"];

/// The kinds that a typo may stand for. Routes are not among them, because the Gateway API has
/// kinds of the same names.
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
    /// The type of the items of a manifest with this `apiVersion` and `kind`.
    pub(crate) fn of_list(api_version: Option<&str>, kind: Option<&str>) -> Self {
        // Every item looks at these again.
        let short = |text: &str| text[..text.floor_char_boundary(NAME_BYTES)].into();
        match kind.map(|kind| kind.strip_suffix("List")) {
            None | Some(Some("")) => Self::Own,
            Some(Some(kind)) => Self::Typed(short(api_version.unwrap_or_default()), short(kind)),
            Some(None) => Self::Data,
        }
    }
}

/// The kind to decode a manifest as, or `None` to skip it. A typo is an error, and gives the kind
/// that was meant, so that the object fails closed instead of vanishing.
pub fn resolve(manifest: Fields<'_>, items: &ItemType) -> Option<Kind> {
    let (list_version, list_kind) = match items {
        ItemType::Typed(api_version, kind) => (Some(&**api_version), Some(&**kind)),
        ItemType::Own | ItemType::Data => (None, None),
    };
    let (kind_field, kind) = header(manifest, "kind", list_kind);
    let kind = kind?;
    let (version_field, api_version) = match manifest.get("apiVersion") {
        None if nearest(kind).is_none() => (manifest.field, list_version),
        _ => header(manifest, "apiVersion", list_version),
    };
    let exact = guessable().find(|known| known.name() == kind);
    if exact.is_some_and(|known| api_version.is_none_or(|given| given == known.api_version())) {
        return exact;
    }

    let route = Kind::with_role(Role::Route).find(|known| known.name() == kind);
    if route.is_some() && api_version == Some(SMI_SPECS) {
        return route;
    }

    let quoted = quote(kind);
    let unknown_kind = || Diagnostic::error(Code::UnknownKind, format!("unknown kind {quoted}"));
    let group = group(api_version.unwrap_or_default());
    let reserved = RESERVED.iter().any(|known| spelling::is_near(group, known))
        || group.starts_with("tenantflow.");
    if let Some(known) = nearest(kind).filter(|&known| reserved || may_mean(group, known)) {
        if exact.is_none() {
            kind_field.report(unknown_kind().with_help(format!("did you mean `{known}`?")));
        }
        if let Some(wrong) = api_version.filter(|&given| given != known.api_version()) {
            let message = format!("no {known} is in {}", quote(wrong));
            let help = format!("did you mean `{}`?", known.api_version());
            version_field.report(Diagnostic::error(Code::UnknownVersion, message).with_help(help));
        }
        return Some(known);
    }

    if reserved || !kind.is_ascii() {
        let same_group = guessable().filter(|known| known.group() == group);
        let names: Vec<&str> = same_group.map(Kind::name).collect();
        let help = match route {
            Some(route) => Some(format!("a {route} is in `{SMI_SPECS}`")),
            None => (!names.is_empty()).then(|| spelling::advice(kind, &names)),
        };
        kind_field.report(Diagnostic { help, ..unknown_kind() });
    } else if group == NETWORKING && !OTHER_NETWORKING_KINDS.contains(&kind) {
        let message = format!("{NETWORKING} has no kind {quoted}, so this is skipped");
        kind_field.warn(Code::UnknownKind, message);
    } else if group == Kind::TcpRoute.group() {
        let routes = Vec::from_iter(Kind::with_role(Role::Route).map(Kind::name));
        let known = spelling::alternatives(&routes);
        let message = format!("this is skipped, as it is no {known} in `{SMI_SPECS}`");
        kind_field.warn(Code::UnknownKind, message);
    } else if is_network_policy(group, kind) || exact.is_some_and(Kind::is_policy) {
        let group = quote(group);
        let message = format!("{quoted} of {group} is another product's policy, and is skipped");
        kind_field.warn(Code::ForeignPolicy, message);
    }
    None
}

/// The kind that `word` is, or is a typo for: also as a plural, or with marks around it.
pub fn nearest(word: &str) -> Option<Kind> {
    let word = word.trim_matches(|letter: char| !letter.is_alphanumeric());
    // OpenShift has this kind, also with no group.
    if word == "Route" {
        return None;
    }
    let singular = match word.strip_suffix("ies") {
        Some(stem) => &format!("{stem}y"),
        None => word.strip_suffix('s').unwrap_or(word),
    };
    let nearest_name = |word| spelling::nearest(word, guessable().map(Kind::name));
    let near = nearest_name(word).or_else(|| nearest_name(singular));
    guessable().find(|known| Some(known.name()) == near)
}

/// `kind` or `apiVersion`, and where to report its faults.
fn header<'t>(
    manifest: Fields<'t>,
    key: &'static str,
    inherited: Option<&'t str>,
) -> (Field<'t>, Option<&'t str>) {
    match (manifest.filled(key), inherited) {
        (Some(field), _) => (field, field.text()),
        (None, Some(_)) => (manifest.field, inherited),
        (None, None) => {
            manifest.require(key).and_then(Field::name);
            let typo = manifest.meant_as(key).next();
            let text = typo.and_then(Field::peek).filter(|text| !text.is_empty());
            (typo.unwrap_or(manifest.field), text)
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

/// Whether `known` in `group` is a typo, and not another product's kind of the same name.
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
