//! Reads a table of flows, as `tenantflow compile` and `ovs-ofctl dump-flows` print it.
//!
//! Every flow in a table that is verified is either read whole or reported, so that no proof rests
//! on a flow that was skipped. Flows in other tables belong to the host pipeline, and may hold anything.

use tenantflow_cluster::{Code, Diagnostic, Position};
use tenantflow_compile::Config;
use tenantflow_compile::flow::{Flow, FlowError, FlowTable, FlowText};

use super::scope::Scope;
use super::{Error, is_supported};

/// The flows in the tables that [`verify`](super::verify) reads under `config`. Diagnostics call the
/// text `name`.
///
/// # Errors
/// One for each of those flows that has a field or an action which cannot be followed.
pub fn read_dump(name: &str, text: &str, config: &Config) -> Result<FlowTable, Vec<Diagnostic>> {
    let scope = Scope::new(config);
    let mut flows = FlowTable::default();
    let mut errors = Vec::new();
    for (line, content) in (1..).zip(text.lines()) {
        match read_line(content, &scope) {
            // As in a switch, the last of one match and priority stays.
            Ok(Some(flow)) => drop(flows.replace(flow)),
            Ok(None) => {}
            Err(cause) => {
                let mut error = Diagnostic::error(Code::BadFlow, cause.to_string());
                error.position = Some(Position::new(name, line, 1));
                errors.push(error);
            }
        }
    }
    if errors.is_empty() { Ok(flows) } else { Err(errors) }
}

fn read_line(line: &str, scope: &Scope) -> Result<Option<Flow>, FlowError> {
    let flow = FlowText::from_dump_line(line)?.filter(|flow| scope.has_table(flow.table()));
    match flow.map(|flow| flow.parse()).transpose()? {
        Some(flow) if !is_supported(&flow) => {
            Err(FlowError::Invalid(Error::Unsupported(flow.into()).to_string()))
        }
        flow => Ok(flow),
    }
}
