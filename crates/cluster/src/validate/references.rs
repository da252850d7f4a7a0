//! This module warns of what TrafficTargets, suspensions and the budget refer to but do not find.
//! These are only warnings, because a missing route admits nothing and a missing target is not
//! suspended.

use tenantflow_manifest::write::timestamp;

use crate::{
    Cluster, Code, Diagnostic, FlowBudget, HttpRouteGroup, Kind, Object, ObjectKey,
    PROXY_ANNOTATION, Pod, PortRoute, Source, Suspension, TargetRule, Tenant, TrafficTarget,
};

/// Takes a warning, and the place of the part of the object that it is about.
type Report<'a> = &'a mut dyn FnMut(Diagnostic, &Source);

impl Cluster {
    /// Adds the part of [`validate`](Self::validate) that is about one TrafficTarget, suspension or
    /// FlowBudget. Other objects have none.
    pub fn validate_references(&self, object: &Object, found: &mut Vec<Diagnostic>) {
        let report: Report<'_> = &mut |warning, at| found.push(warning.about(object.key(), at));
        if let Some(target) = object.downcast() {
            check_target(target, self, report);
        } else if let Some(budget) = object.downcast() {
            check_budget(budget, self, report);
        } else if let Some(suspension) = object.downcast::<Suspension>()
            && !suspension.unreadable
        {
            check_suspension(suspension, self, report);
        }
    }
}

fn check_suspension(suspension: &Suspension, cluster: &Cluster, report: Report<'_>) {
    let Suspension { target, source, .. } = suspension;
    if let Some(until) = suspension.until.filter(|_| suspension.has_ended(cluster.now())) {
        let message = match cluster.now() {
            Some(_) => format!("the suspension of {target} ended at {}", timestamp(until)),
            None => "no time is given, so this counts as ended".to_owned(),
        };
        report(Diagnostic::warning(Code::SuspensionEnded, message).in_field("spec.until"), source);
    } else if !target.kind.is_delegated() || cluster.get(target).is_none() {
        let message = format!("no namespace owns a {target}, so this has no effect");
        report(Diagnostic::warning(Code::UndefinedTarget, message).in_field("spec.target"), source);
    }
}

fn check_budget(budget: &FlowBudget, cluster: &Cluster, report: Report<'_>) {
    let mut warn = |message| report(Diagnostic::warning(Code::NoEffect, message), &budget.source);
    for name in budget.namespaces.keys().filter(|name| cluster.namespace(name).is_none()) {
        warn(format!("there is no namespace {name:?}"));
    }
    let tenants = if budget.tenants.is_empty() { Default::default() } else { Tenant::all(cluster) };
    for tenant in budget.tenants.keys().filter(|tenant| !tenants.contains(tenant)) {
        warn(format!("there is no tenant {tenant}"));
    }
}

fn check_target(target: &TrafficTarget, cluster: &Cluster, report: Report<'_>) {
    // A nameless rule is what the reader leaves of a fault that it has reported.
    let is_sound = target.rules.iter().all(|rule| !rule.name.is_empty());
    let Some(destination) = target.destination.as_ref().filter(|_| is_sound) else { return };
    if target.is_misplaced() {
        let other = &destination.namespace;
        let message =
            format!("its destination is in the namespace {other:?}, so it has no effect here");
        let warning = Diagnostic::warning(Code::ForeignDestination, message);
        return report(warning.in_field("spec.destination"), &target.source);
    }
    for (index, rule) in target.rules.iter().enumerate() {
        if let Some(message) = missing_route(rule, &target.namespace, cluster) {
            let warning = Diagnostic::warning(Code::UndefinedRoute, message);
            report(warning.in_field(format!("spec.rules[{index}]")), &rule.source);
        }
    }
    let lacks_proxy =
        |pod: &&Pod| pod.account() == destination.name && !pod.has_proxy && !pod.finished;
    if target.names(Kind::HttpRouteGroup)
        && let Some(pod) = cluster.pods_in(&target.namespace).find(lacks_proxy).map(Pod::key)
    {
        let message =
            format!("{pod} has no proxy to hold it to HTTP rules, so this admits no TCP to it");
        let help = format!("give it one, and the annotation `{PROXY_ANNOTATION}: envoy`");
        report(Diagnostic::warning(Code::NoProxy, message).with_help(help), &target.source);
    }
}

/// Says which route or match `rule` names in vain, if any.
fn missing_route(rule: &TargetRule, namespace: &str, cluster: &Cluster) -> Option<String> {
    let key = ObjectKey::namespaced(rule.kind, namespace, &rule.name);
    let names = if let Some(route) = cluster.find::<PortRoute>(&key) {
        Vec::from_iter(&route.match_name)
    } else if let Some(group) = cluster.find::<HttpRouteGroup>(&key) {
        group.matches.iter().flat_map(|request| &request.name).collect()
    } else {
        return Some(format!("there is no {key}, so this rule admits nothing"));
    };
    let missing = rule.matches.iter().find(|name| !names.contains(name))?;
    Some(format!("{key} has no match named {missing:?}"))
}
