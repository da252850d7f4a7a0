//! One object out of several copies, whatever their order.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::quarantine;
use crate::{DefaultAction, DefaultScope, Diagnostic, Labels, Mode, Object, Selector};

/// The object itself if the copies agree, and otherwise a form that fails closed for each of them.
pub(super) fn reconcile(
    last: Object,
    mut copies: Vec<Object>,
    diagnostics: &mut Vec<Diagnostic>,
) -> Object {
    copies.push(last);
    copies.sort_by(|a, b| a.source().0.cmp(&b.source().0));
    let first = &copies[0];
    let other = first.source().0.as_ref().map_or(String::new(), |place| format!(" at {place}"));
    let reported = diagnostics.len();
    for copy in copies.iter().filter(|&copy| copy != first) {
        let error = Diagnostic::error("conflict", format!("this differs from the copy{other}"));
        diagnostics.push(error.about(copy.key(), copy.source()));
    }
    if diagnostics.len() == reported {
        return copies.swap_remove(0);
    }
    // By content, because file names and order must not decide.
    copies.sort_by_cached_key(|copy| crate::write::manifest(copy).to_string());
    copies.dedup();
    let mut object = copies.remove(0);
    for copy in copies {
        absorb(&mut object, copy);
    }
    if let Object::Pod(pod) = &mut object {
        pod.addresses.sort();
        pod.addresses.dedup();
    }
    object
}

fn absorb(object: &mut Object, copy: Object) {
    match (object, copy) {
        (Object::Namespace(namespace), Object::Namespace(copy)) => {
            keep_shared_labels(&mut namespace.labels, &copy.labels);
            quarantine::mark(&mut namespace.labels);
        }
        (Object::Pod(pod), Object::Pod(copy)) => {
            keep_shared_labels(&mut pod.labels, &copy.labels);
            quarantine::mark(&mut pod.labels);
            // The quarantine must cover every address that the pod may have.
            if copy.is_live() && !pod.is_live() {
                *pod = crate::Pod { labels: std::mem::take(&mut pod.labels), ..copy };
            } else if copy.is_live() {
                pod.addresses.extend(copy.addresses);
                pod.node = pod.node.take().or(copy.node);
                pod.terminating &= copy.terminating;
            }
        }
        (Object::Node(node), Object::Node(copy)) => {
            keep_shared_labels(&mut node.labels, &copy.labels);
            keep_shared(&mut node.addresses, copy.addresses);
            // A range that is left out would let its pods pass as the outside world.
            node.pod_cidrs = crate::outermost(node.pod_cidrs.drain(..).chain(copy.pod_cidrs));
        }
        (Object::Gateway(gateway), Object::Gateway(copy)) => {
            keep_shared(&mut gateway.addresses, copy.addresses);
        }
        (Object::DnsAnswer(answer), Object::DnsAnswer(mut copy)) => {
            for (namespace, own) in &mut answer.namespaces {
                let other = copy.namespaces.remove(namespace).unwrap_or_default();
                keep_shared(&mut own.addresses, other.addresses);
                keep_shared(&mut own.expired, other.expired);
            }
            keep_shared(&mut answer.addresses, copy.addresses);
            keep_shared(&mut answer.expired, copy.expired);
        }
        (Object::Attachment(attachment), Object::Attachment(copy)) => {
            attachment.port = None;
            keep_shared(&mut attachment.addresses, copy.addresses);
        }
        // One that only audits has no say in what is enforced.
        (object, copy)
            if object.mode() != copy.mode() && !matches!(copy, Object::TenantDefinition(_)) =>
        {
            if copy.mode() == Mode::Enforce {
                *object = copy;
            }
            absorb(object, object.clone());
        }
        (Object::DenyPolicy(policy), Object::DenyPolicy(copy)) => {
            if policy.pod_selector != copy.pod_selector {
                policy.pod_selector = Selector::all();
            }
            (policy.ingress, policy.egress, policy.unreadable) = (Vec::new(), Vec::new(), true);
        }
        (Object::TrafficTarget(target), Object::TrafficTarget(copy)) => {
            target.destination.take_if(|it| Some(&*it) != copy.destination.as_ref());
            (target.sources, target.unreadable) = (Vec::new(), true);
        }
        (Object::PortRoute(route), _) => route.unreadable = true,
        (Object::HttpRouteGroup(group), _) => group.unreadable = true,
        (Object::Suspension(suspension), _) => suspension.unreadable = true,
        (Object::FlowBudget(budget), _) => budget.unreadable = true,
        (Object::NetworkPolicy(policy), Object::NetworkPolicy(copy)) => {
            if policy.pod_selector != copy.pod_selector {
                policy.pod_selector = Selector::all();
            }
            (policy.ingress, policy.egress) = (Some(Vec::new()), Some(Vec::new()));
            policy.unreadable = true;
        }
        (Object::ClusterPolicy(policy), Object::ClusterPolicy(copy)) => {
            policy.ingress.extend(copy.ingress);
            policy.egress.extend(copy.egress);
            policy.unreadable = true;
        }
        (Object::TenantDefinition(definition), Object::TenantDefinition(copy)) => {
            if copy.mode == Mode::Enforce {
                definition.mode = Mode::Enforce;
            }
            definition.unreadable = true;
        }
        (Object::DefaultPolicy(policy), Object::DefaultPolicy(copy)) => {
            if policy.tenancy_labels != copy.tenancy_labels {
                policy.tenancy_labels.clear();
            }
            add_denials(&mut policy.ingress, copy.ingress);
            add_denials(&mut policy.egress, copy.egress);
            policy.unreadable = true;
        }
        (Object::ProviderNetwork(network), _) => network.unreadable = true,
        (Object::SubnetPool(pool), _) => pool.unreadable = true,
        (Object::Router(router), _) => router.unreadable = true,
        (Object::FloatingIp(floating), _) => floating.unreadable = true,
        (Object::AttachmentDefinition(definition), _) => definition.unreadable = true,
        (Object::AllocationRecord(record), _) => record.unreadable = true,
        (Object::Fabric(fabric), _) => fabric.uplinks.clear(),
        // Copies share a key, and so a kind.
        _ => {}
    }
}

fn keep_shared_labels(labels: &mut Labels, other: &Labels) {
    *labels = labels.iter().filter(|&(key, value)| other.get(key) == Some(value)).collect();
}

fn keep_shared(addresses: &mut Vec<IpAddr>, other: Vec<IpAddr>) {
    let other: BTreeSet<IpAddr> = other.into_iter().collect();
    addresses.retain(|address| other.contains(address));
}

type Entries = BTreeMap<DefaultScope, DefaultAction>;

fn add_denials(entries: &mut Entries, other: Entries) {
    let denies = |action| matches!(action, DefaultAction::Deny | DefaultAction::DefaultDeny);
    entries.extend(other.into_iter().filter(|&(_, action)| denies(action)));
}
