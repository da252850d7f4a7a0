//! Asks the nodes' agents, by way of the API that the controller serves.

use serde::de::DeserializeOwned;
use tenantflow::model::{Code, Diagnostic};
use tenantflow_report::api::{Filter, GROUP, Query, Silence};

use super::kubectl::{Failure, parse};
use crate::Refusal;
use crate::args::{Live, NodeFlags, Target};
use crate::diagnostics::Reporter;
use crate::progress::Progress;

pub fn ask<T: DeserializeOwned>(live: &Live, query: &Query) -> Result<T, Failure> {
    parse(&Progress::during("asking the agents", || live.get(&query.url()))?)
}

/// Reports a failure of [`ask`].
pub fn fail(failure: &Failure, reporter: &mut Reporter) -> Refusal {
    if !failure.is("NotFound") {
        return failure.report(reporter);
    }
    let error = Diagnostic::error(Code::Cluster, format!("the cluster does not serve {GROUP}"));
    reporter.fail(
        error.with_help("the agents are reached through tenantflow-controller; check that it runs"),
    )
}

/// Whether the flags mean the agents' bridges, and not one that the command reaches itself.
pub fn are_meant(
    flags: &NodeFlags,
    target: &Target,
    reporter: &mut Reporter,
) -> Result<bool, Refusal> {
    let NodeFlags { input, switch } = flags;
    if !input.live.is_used() || !target.bridge().is_empty() {
        return Ok(false);
    }
    let describes_switch =
        flags.files().next().is_some() || switch.stage_only || switch.log_denials.is_some();
    if !input.is_cluster_as_it_is() || describes_switch || target.openflow.is_some() {
        let message = "the agents know their own input, so without --bridge only -n and --node go with --cluster";
        return Err(reporter.usage(message));
    }
    Ok(true)
}

/// Tries `request` for the namespace of `-n`. Without that flag it asks for all namespaces, and then for
/// that of the kubeconfig's context if the caller may not read them all.
pub fn in_scope<T>(
    flags: &NodeFlags,
    insists_on_all: bool,
    reporter: &mut Reporter,
    request: impl Fn(Filter) -> Result<T, Failure>,
) -> Result<T, Refusal> {
    let filter = |namespace| Filter { namespace, node: flags.switch.node.clone() };
    let given = &flags.input.reading.namespace;
    let mut outcome = request(filter(given.clone()));
    if given.is_none()
        && !insists_on_all
        && outcome.as_ref().is_err_and(|failure| failure.is("Forbidden"))
        && let Some(own) = flags.input.live.namespace()
    {
        reporter.note(format_args!("showing the namespace {own:?}, as you may not read them all"));
        outcome = request(filter(Some(own)));
    }
    outcome.map_err(|failure| fail(&failure, reporter))
}

pub fn silence((node, reason): &Silence) -> Diagnostic {
    Diagnostic::warning(Code::Agent, format!("the agent of {node} does not answer: {reason}"))
}

pub fn staleness(node: &str, reason: &str) -> Diagnostic {
    Diagnostic::warning(Code::Agent, format!("{node} is not following the cluster: {reason}"))
}
