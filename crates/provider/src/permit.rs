//! Which pod may use which attachment definition.

use crate::ledger::Fault;
use crate::offer::{Offer, Offers, lacking};
use crate::selection::{self, Selection};
use crate::{AttachmentDefinition, AttachmentTarget, NETWORKS_ANNOTATION, SubnetPool, Tenant};
use tenantflow_objects::{Diagnostic, Kind, Object, ObjectKey, Objects, Pod};

/// An error for each network in the pod's annotation that isolation or the lack of a grant refuses.
///
/// It is for an admission webhook, so the pod need not be in `cluster`, nor need its own namespace's
/// definitions be there yet.
pub fn refusals(cluster: &Objects, pod: &Pod) -> Vec<Diagnostic> {
    let offers = Offers::new(cluster, &mut Vec::new());
    let faults = match selection::parse(pod) {
        Ok(all) => all
            .iter()
            .filter_map(|it| permit(cluster, &offers, pod, it).err())
            .map(|it| *it)
            .collect(),
        Err(cause) => vec![Diagnostic::error("invalid-value", cause)],
    };
    faults
        .into_iter()
        .filter(Diagnostic::is_error)
        .map(|it| annotated(it).about(pod.key(), &pod.source))
        .collect()
}

pub(crate) fn annotated(diagnostic: Diagnostic) -> Diagnostic {
    diagnostic.in_field(format!("metadata.annotations[{NETWORKS_ANNOTATION:?}]"))
}

/// An attachment that a pod may have.
pub(crate) struct Permit<'a> {
    pub offer: &'a Offer<'a>,
    /// Where its address comes from, if it is routed.
    pub pool: Option<&'a SubnetPool>,
    pub tenant: Tenant,
}

/// `None` for another plugin's definition.
pub(crate) fn permit<'a>(
    cluster: &Objects,
    offers: &'a Offers<'a>,
    pod: &Pod,
    selection: &Selection,
) -> Result<Option<Permit<'a>>, Fault> {
    let key = &selection.definition;
    let home = key.namespace.as_ref().unwrap_or(&pod.namespace);
    let isolated = || {
        let error = Diagnostic::error(
            "isolation",
            format!("{key} is of another namespace, which is not global"),
        );
        Box::new(error.with_help("the ProviderNetwork lists those in `globalNamespaces`"))
    };
    let definition = match cluster.get(key) {
        Some(Object::AttachmentDefinition(it)) if it.unreadable => {
            return Err(lacking(cluster, key).into());
        }
        Some(Object::AttachmentDefinition(it)) => it,
        // It may be another plugin's, and left out of the input.
        _ => {
            return Err(
                Diagnostic::warning("undefined-reference", format!("there is no {key}")).into()
            );
        }
    };
    let Some((offer, pool)) = target(cluster, offers, definition)? else { return Ok(None) };
    if *home != pod.namespace && !offer.spec.global_namespaces.contains(home) {
        return Err(isolated());
    }
    let tenant = tenant_of(cluster, &pod.namespace)?;
    check_grant(offer, &tenant, pool.is_some())?;
    if selection.has_mac {
        let message =
            format!("{} gives each port its MAC, so `mac` cannot be asked for", offer.key());
        return Err(Diagnostic::error("invalid-value", message).into());
    }
    Ok(Some(Permit { offer, pool, tenant }))
}

pub(crate) fn target<'a>(
    cluster: &Objects,
    offers: &'a Offers<'a>,
    definition: &AttachmentDefinition,
) -> Result<Option<(&'a Offer<'a>, Option<&'a SubnetPool>)>, Fault> {
    let (network, pool) = match &definition.target {
        AttachmentTarget::Foreign => return Ok(None),
        AttachmentTarget::Network(name) => (name, None),
        AttachmentTarget::Pool(name) => {
            offers.pool(name, cluster).map(|pool| (&pool.network, Some(pool)))?
        }
    };
    Ok(Some((offers.network(network, cluster)?, pool)))
}

pub(crate) fn check_grant(
    offer: &Offer<'_>,
    tenant: &Tenant,
    is_routed: bool,
) -> Result<(), Fault> {
    let (holds, access) = match is_routed {
        true => (offer.spec.is_external_for(tenant), "External"),
        false => (offer.spec.is_shared_with(tenant), "Shared"),
    };
    let message = || format!("{} has no {access} grant for {tenant}", offer.key());
    holds.then_some(()).ok_or_else(|| Diagnostic::error("no-grant", message()).into())
}

pub(crate) fn tenant_of(cluster: &Objects, namespace: &str) -> Result<Tenant, Fault> {
    let message = || format!("{} belongs to no tenant", ObjectKey::new(Kind::Namespace, namespace));
    Tenant::of(cluster, namespace).ok_or_else(|| Diagnostic::error("no-grant", message()).into())
}
