//! This module decides which node is meant: the one that `--node` names, or else the only one. A
//! name that the input does not have is an error, because a typo would compile to a table with no
//! policy.

use std::collections::BTreeSet;

use tenantflow::model::{Cluster, Code, Diagnostic};

pub fn choose(cluster: &Cluster, wanted: Option<&str>) -> Result<String, Box<Diagnostic>> {
    let of_pods = || cluster.pods().filter_map(|pod| pod.node.as_deref());
    let all = || cluster.nodes().map(|node| node.name.as_str()).chain(of_pods());
    let Some(wanted) = wanted else {
        let mut nodes = BTreeSet::from_iter(of_pods());
        if nodes.is_empty() {
            nodes.extend(all());
        }
        if let (Some(only), 1) = (nodes.first(), nodes.len()) {
            return Ok((*only).to_owned());
        }
        let error =
            Diagnostic::error(Code::NoNode, "--node is needed unless all pods are on one node");
        return Err(error.with_help(listing(&nodes)).into());
    };
    if all().any(|node| node == wanted) {
        return Ok(wanted.to_owned());
    }
    let nodes = BTreeSet::from_iter(all());
    let scored = nodes.iter().map(|node| match node.split('.').next() {
        Some(host) if host.eq_ignore_ascii_case(wanted) => (0, node),
        _ => (strsim::osa_distance(node, wanted), node),
    });
    let help = match scored.min().filter(|&(distance, _)| distance <= (wanted.len() / 3).min(3)) {
        Some((_, near)) => format!("did you mean {near:?}?"),
        None => listing(&nodes),
    };
    let message = format!("no Node is named {wanted:?}, and no pod is on a node of that name");
    Err(Diagnostic::error(Code::UnknownNode, message).with_help(help).into())
}

fn listing(nodes: &BTreeSet<&str>) -> String {
    const SHOWN: usize = 5;
    let names = Vec::from_iter(nodes.iter().take(SHOWN).map(|node| format!("{node:?}"))).join(", ");
    match nodes.len() {
        0 => "the input names no node; add a Node, or `spec.nodeName` to a pod".to_owned(),
        1..=SHOWN => format!("the input names {names}"),
        all => format!("the input names {names} and {} more", all - SHOWN),
    }
}
