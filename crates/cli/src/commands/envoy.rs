//! `tenantflow envoy` prints the Envoy RBAC filter that enforces the HTTP rules of one pod, or a whole
//! configuration around it. A pod that has no proxy is an error, because nothing would load the filter.

use serde_json::json;
use tenantflow::compile::envoy::{self, Filter, Sidecar};
use tenantflow::model::evaluate::{EndpointError, Evaluator};
use tenantflow::model::{Code, Diagnostic, Kind, Object, ObjectKey, PROXY_ANNOTATION};

use crate::args::Envoy;
use crate::diagnostics::{self, Reporter};
use crate::{Answer, Refusal, input, output};

pub fn run(args: &Envoy, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let cluster = input::cluster(&args.input, reporter)?;
    let (namespace, name) = args.pod.split_once('/').unwrap_or_default();
    let key = ObjectKey::namespaced(Kind::Pod, namespace, name);
    let Some(Object::Pod(pod)) = cluster.get(&key) else {
        let unknown = EndpointError::UnknownPod { text: args.pod.clone(), near: None };
        let error = Evaluator::new(&cluster).resolve(&args.pod).err().unwrap_or(unknown);
        return Err(reporter.refuse(error.into()));
    };
    let Some(filter) = Filter::new(&cluster, pod, &args.trust_domain) else {
        let error = Diagnostic::error(Code::NoProxy, "it has no proxy").about(key, &pod.source);
        let help = format!("annotate it `{PROXY_ANNOTATION}: envoy`");
        return Err(reporter.refuse(error.with_help(help)));
    };
    let help = "split the match in several, or raise Envoy's limit and give --max-program-size";
    let oversized = envoy::oversized(&cluster, pod, args.max_program_size).into_iter();
    reporter.admit(oversized.map(|error| error.with_help(help)).collect(), false)?;
    let mut sidecar = Sidecar::new(args.sidecar.iter().copied(), &args.certificates);
    sidecar.max_program_size = args.max_program_size;
    if sidecar.ports.len() < args.sidecar.len()
        || sidecar.ports.values().any(|to| sidecar.ports.contains_key(to))
    {
        return Err(reporter.usage(
            "--sidecar must name each of Envoy's ports once, and the application's must be others",
        ));
    }
    reporter.report(diagnostics::expiry(cluster.next_change()));
    let configuration = match sidecar.ports.is_empty() {
        true => json!(filter),
        false => sidecar.bootstrap(pod, &filter, &args.trust_domain),
    };
    output::print(reporter, |out| output::write_json(out, &configuration))?;
    Ok(Answer::Yes)
}
