//! What TrafficTargets, suspensions and the budget refer to, and do not find.

use crate::{
    Cluster, Diagnostic, FlowBudget, Kind, Object, PROXY_ANNOTATION, Source, Suspension,
    TargetRule, Tenant, TrafficTarget,
};
use tenantflow_manifest::write::timestamp;

type Warning<'a> = (Diagnostic, &'a Source);

impl Cluster {
    /// Adds the part of [`validate`](Self::validate) that is about one TrafficTarget, suspension or
    /// FlowBudget. Other objects have none.
    pub fn validate_references(&self, object: &Object, found: &mut Vec<Diagnostic>) {
        let warnings = match object {
            Object::TrafficTarget(it) => target(it, self),
            Object::Suspension(it) if !it.unreadable => Vec::from_iter(suspension(it, self)),
            Object::FlowBudget(it) => budget(it, self),
            _ => return,
        };
        found.extend(warnings.into_iter().map(|(it, source)| it.about(object.key(), source)));
    }
}

fn suspension<'a>(it: &'a Suspension, cluster: &Cluster) -> Option<Warning<'a>> {
    let target = &it.target;
    let warning = if let Some(until) = it.until.filter(|_| it.has_ended(cluster.now())) {
        let message = match cluster.now() {
            Some(_) => format!("the suspension of {target} ended at {}", timestamp(until)),
            None => "no time is given, so this counts as ended".to_owned(),
        };
        Diagnostic::warning("suspension-ended", message).in_field("spec.until")
    } else if !target.kind.is_delegated() || cluster.get(target).is_none() {
        let message = format!("no namespace owns a {target}, so this has no effect");
        Diagnostic::warning("undefined-target", message).in_field("spec.target")
    } else {
        return None;
    };
    Some((warning, &it.source))
}

fn budget<'a>(budget: &'a FlowBudget, cluster: &Cluster) -> Vec<Warning<'a>> {
    let tenants = if budget.tenants.is_empty() { Default::default() } else { Tenant::all(cluster) };
    let namespaces = budget.namespaces.keys().filter(|it| cluster.namespace(it).is_none());
    let namespaces = namespaces.map(|it| format!("there is no namespace {it:?}"));
    let tenants = budget.tenants.keys().filter(|it| !tenants.contains(it));
    let messages = namespaces.chain(tenants.map(|it| format!("there is no tenant {it}")));
    messages.map(|it| (Diagnostic::warning("no-effect", it), &budget.source)).collect()
}

fn target<'a>(target: &'a TrafficTarget, cluster: &Cluster) -> Vec<Warning<'a>> {
    // A nameless rule is what the reader leaves of a fault that it has reported.
    let Some(destination) =
        target.destination.as_ref().filter(|_| target.rules.iter().all(|it| !it.name.is_empty()))
    else {
        return Vec::new();
    };
    if target.is_misplaced() {
        let message = format!(
            "its destination is in the namespace {:?}, so it has no effect here",
            destination.namespace
        );
        let warning = Diagnostic::warning("foreign-destination", message);
        return vec![(warning.in_field("spec.destination"), &target.source)];
    }
    let mut found = Vec::new();
    for (index, rule) in target.rules.iter().enumerate() {
        found.extend(lack(rule, &target.namespace, cluster).map(|message| {
            let warning = Diagnostic::warning("undefined-route", message);
            (warning.in_field(format!("spec.rules[{index}]")), &rule.source)
        }));
    }
    if target.names(Kind::HttpRouteGroup) {
        let mut bare = cluster.objects_in(Kind::Pod, &target.namespace).filter(|pod| {
            matches!(pod, Object::Pod(it) if it.account() == destination.name && !it.has_proxy && !it.finished)
        });
        found.extend(bare.next().map(|pod| {
            let message = format!(
                "{} has no proxy to hold it to HTTP rules, so this admits no TCP to it",
                pod.key()
            );
            let help = format!("give it one, and the annotation `{PROXY_ANNOTATION}: envoy`");
            (Diagnostic::warning("no-proxy", message).with_help(help), &target.source)
        }));
    }
    found
}

fn lack(rule: &TargetRule, namespace: &str, cluster: &Cluster) -> Option<String> {
    let key = crate::ObjectKey::namespaced(rule.kind, namespace, &rule.name);
    let names = match cluster.get(&key) {
        Some(Object::PortRoute(route)) => Vec::from_iter(&route.match_name),
        Some(Object::HttpRouteGroup(group)) => {
            group.matches.iter().flat_map(|it| &it.name).collect()
        }
        _ => return Some(format!("there is no {key}, so this rule admits nothing")),
    };
    let missing = rule.matches.iter().find(|name| !names.contains(name))?;
    Some(format!("{key} has no match named {missing:?}"))
}
