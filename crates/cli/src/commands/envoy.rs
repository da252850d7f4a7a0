//! `tenantflow envoy` prints the Envoy RBAC filter that enforces the HTTP rules of one pod. A pod
//! that has no proxy is an error, because nothing would load the filter.

use serde_json::json;
use tenantflow::compile::envoy::Filter;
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
    reporter.report(diagnostics::expiry(cluster.next_change()));
    output::print(reporter, |out| output::write_json(out, &json!(filter)))?;
    Ok(Answer::Yes)
}
