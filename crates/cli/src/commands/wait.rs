//! `tenantflow wait` returns once policies are in force on every node, as they are stored now. It does
//! for any kind of policy what `kubectl wait` does for those that have a status.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::Value;
use tenantflow::model::Kind;
use tenantflow_report::ObjectName;
use tenantflow_report::api::{Query, Rollout};
use tenantflow_report::text::Escaped;

use crate::args::Wait;
use crate::diagnostics::Reporter;
use crate::live::agents;
use crate::live::kubectl::{Failure, parse};
use crate::{Answer, Refusal, output};

#[derive(Deserialize)]
struct Stored {
    kind: String,
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    namespace: Option<String>,
    name: String,
    #[serde(default)]
    generation: i64,
    resource_version: String,
}

pub fn run(args: &Wait, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let deadline = Instant::now() + args.timeout;
    let policies = find(args).map_err(|failure| failure.report(reporter))?;
    if policies.is_empty() {
        return Err(reporter.usage(format!("there is no {}", args.policies.join(" "))));
    }
    let mut are_in_force = true;
    for Stored { kind, metadata } in policies {
        let Metadata { namespace, name, generation, resource_version } = metadata;
        let is_policy = Kind::ALL.iter().any(|known| known.is_policy() && known.name() == kind);
        let policy = ObjectName { kind, namespace, name };
        let Some(revision) = resource_version.parse().ok().filter(|_| is_policy) else {
            return Err(reporter.usage(format!("{policy} is not a policy")));
        };
        let query = Query::Rollout { policy: policy.clone(), revision };
        let rollout = loop {
            let rollout: Rollout = match agents::ask(&args.live, &query) {
                Ok(rollout) => rollout,
                // The controller may be restarting.
                Err(failure) if failure.is("ServiceUnavailable") && Instant::now() < deadline => {
                    thread::sleep(Duration::from_millis(500));
                    continue;
                }
                Err(failure) => return Err(agents::fail(&failure, reporter)),
            };
            if rollout.is_complete() || rollout.fault.is_some() || Instant::now() >= deadline {
                break rollout;
            }
        };
        are_in_force &= rollout.is_complete();
        output::print(reporter, |out| {
            writeln!(out, "{policy}: {}", Escaped(rollout.describe(generation)))
        })?;
    }
    Ok(are_in_force.into())
}

/// kubectl reads the names, so its short forms such as `netpol` work.
fn find(args: &Wait) -> Result<Vec<Stored>, Failure> {
    let namespace = args.namespace.as_ref().map(|name| format!("--namespace={name}"));
    let mut arguments = vec!["get", "--output=json"];
    arguments.extend(namespace.as_deref());
    arguments.push("--");
    arguments.extend(args.policies.iter().map(String::as_str));
    let mut found: Value = parse(&args.live.run(&arguments)?)?;
    let items = found.get_mut("items").map(Value::take).unwrap_or(vec![found].into());
    serde_json::from_value(items).map_err(Failure::new)
}
