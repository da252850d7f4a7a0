//! Decides which pod may use which NetworkAttachmentDefinition.
//!
//! The definition must be in the pod's own namespace or in a global one, and the pod's tenant must
//! have a grant on the network. The admission webhook and the allocator call the same function, so
//! they cannot disagree.

use tenantflow_objects::{
    AttachmentDefinition, AttachmentTarget, Code, Diagnostic, Kind, NETWORKS_ANNOTATION, ObjectKey,
    Objects, Pod, SubnetPool, Tenant,
};

use crate::catalog::{Catalog, Network};
use crate::fault::{Fault, error, fail, unavailable};
use crate::selection::{self, Selection};

/// Returns an error for each network in the pod's annotation that the pod may not use.
///
/// It is for an admission webhook, so the pod need not be in `cluster`, nor need its own namespace's
/// definitions be there yet.
pub fn refusals(cluster: &Objects, pod: &Pod) -> Vec<Diagnostic> {
    let catalog = Catalog::new(cluster);
    let refusal = |selection| authorize(&catalog, pod, &selection).err();
    let faults = match selection::parse(pod) {
        Ok(selections) => selections.into_iter().filter_map(refusal).collect(),
        Err(cause) => vec![error(Code::InvalidValue, cause)],
    };
    faults
        .into_iter()
        .map(|fault| in_annotation(*fault, pod))
        .filter(Diagnostic::is_error)
        .collect()
}

/// Attributes a fault to the pod's annotation.
pub fn in_annotation(fault: Diagnostic, pod: &Pod) -> Diagnostic {
    let field = format!("metadata.annotations[{NETWORKS_ANNOTATION:?}]");
    fault.in_field(field).about(pod.key(), &pod.source)
}

/// What a definition attaches pods to.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub network: &'a Network<'a>,
    /// The pool whose prefixes the pods' addresses come from, if they are routed.
    pub pool: Option<&'a SubnetPool>,
}

/// Returns `None` for another plugin's definition.
pub fn target_of<'a>(
    catalog: &'a Catalog<'a>,
    definition: &AttachmentDefinition,
) -> Result<Option<Target<'a>>, Fault> {
    let (name, pool) = match &definition.target {
        AttachmentTarget::Foreign => return Ok(None),
        AttachmentTarget::Network(name) => (name, None),
        AttachmentTarget::Pool(name) => {
            catalog.pool(name).map(|pool| (&pool.network, Some(pool)))?
        }
    };
    Ok(Some(Target { network: catalog.network(name)?, pool }))
}

/// Returns what the pod may attach to, and as which tenant, or `None` for another plugin's definition.
pub fn authorize<'a>(
    catalog: &'a Catalog<'a>,
    pod: &Pod,
    selection: &Selection,
) -> Result<Option<(Target<'a>, Tenant)>, Fault> {
    let key = &selection.definition;
    let Some(definition) = catalog.cluster.find::<AttachmentDefinition>(key) else {
        // It may be another plugin's, and left out of the input.
        return Err(
            Diagnostic::warning(Code::UndefinedReference, format!("there is no {key}")).into()
        );
    };
    if definition.unreadable {
        return Err(unavailable(catalog.cluster, key));
    }
    let Some(target) = target_of(catalog, definition)? else { return Ok(None) };
    let network = target.network;
    let is_global = network.spec.global_namespaces.contains(&definition.namespace);
    if definition.namespace != pod.namespace && !is_global {
        let fault =
            error(Code::Isolation, format!("{key} is of another namespace, which is not global"));
        return Err(fault
            .with_help("the ProviderNetwork lists those in `globalNamespaces`")
            .into());
    }
    let tenant = tenant_of(catalog.cluster, &pod.namespace)?;
    network.check_grant(&tenant, target.pool.is_some())?;
    if selection.has_mac {
        let message =
            format!("{} gives each port its MAC, so `mac` cannot be asked for", network.key);
        return fail(Code::InvalidValue, message);
    }
    Ok(Some((target, tenant)))
}

pub fn tenant_of(cluster: &Objects, namespace: &str) -> Result<Tenant, Fault> {
    let message = || format!("{} belongs to no tenant", ObjectKey::new(Kind::Namespace, namespace));
    Tenant::of(cluster, namespace).ok_or_else(|| error(Code::NoGrant, message()))
}
