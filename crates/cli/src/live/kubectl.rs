//! Runs kubectl with the flags that choose the cluster, and turns its failures into diagnostics.

use std::io::{self, BufRead, BufReader, ErrorKind};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::de::DeserializeOwned;
use tenantflow::model::{Code, Diagnostic};

use crate::Refusal;
use crate::args::Live;
use crate::diagnostics::Reporter;

/// Why kubectl gave no answer.
pub struct Failure {
    /// The `reason` of the API server's status, such as `NotFound`, if the server answered.
    reason: Option<String>,
    message: String,
}

impl Failure {
    pub fn new(message: impl ToString) -> Self {
        Self { reason: None, message: message.to_string() }
    }

    /// kubectl's last line has the cause, after any warnings.
    fn of(stderr: &[u8]) -> Self {
        let text = String::from_utf8_lossy(stderr);
        let line = text.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("kubectl failed");
        match line.strip_prefix("Error from server (").and_then(|rest| rest.split_once("): ")) {
            Some((reason, message)) => {
                Self { reason: Some(reason.to_owned()), ..Self::new(message) }
            }
            None => Self::new(line),
        }
    }

    pub fn is(&self, reason: &str) -> bool {
        self.reason.as_deref() == Some(reason)
    }

    pub fn diagnostic(&self) -> Diagnostic {
        let code = if self.is("Forbidden") { Code::Forbidden } else { Code::Cluster };
        Diagnostic::error(code, &self.message)
    }

    /// Reports it. What the caller could have asked differently is bad input.
    pub fn report(&self, reporter: &mut Reporter) -> Refusal {
        match ["Forbidden", "BadRequest", "NotFound"].iter().any(|reason| self.is(reason)) {
            true => reporter.refuse(self.diagnostic()),
            false => reporter.fail(self.diagnostic()),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::NotFound {
            return Self::new("a cluster is read through kubectl, which is not on PATH");
        }
        Self::new(format!("cannot run kubectl: {error}"))
    }
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(bytes)
        .map_err(|cause| Failure::new(format!("the cluster's answer cannot be read: {cause}")))
}

impl Live {
    fn kubectl(&self) -> Command {
        let mut kubectl = Command::new("kubectl");
        kubectl.args(self.context.iter().map(|name| format!("--context={name}")));
        kubectl.args(self.user.iter().map(|name| format!("--as={name}")));
        if let Some(file) = &self.kubeconfig {
            kubectl.arg("--kubeconfig").arg(file);
        }
        // Standard input may hold manifests or watch events.
        kubectl.stdin(Stdio::null());
        kubectl
    }

    /// What kubectl prints with these arguments.
    pub fn run(&self, arguments: &[&str]) -> Result<Vec<u8>, Failure> {
        let output = self.kubectl().args(arguments).output()?;
        if output.status.success() { Ok(output.stdout) } else { Err(Failure::of(&output.stderr)) }
    }

    pub fn get(&self, url: &str) -> Result<Vec<u8>, Failure> {
        self.run(&["get", "--raw", url])
    }

    /// The namespace of the kubeconfig's context, if it has one.
    pub fn namespace(&self) -> Option<String> {
        let name =
            self.run(&["config", "view", "--minify", "--output=jsonpath={..namespace}"]).ok()?;
        String::from_utf8(name).ok().filter(|name| !name.is_empty())
    }

    /// Starts a request whose answer does not end.
    pub fn stream(&self, url: &str) -> Result<Lines, Failure> {
        let mut kubectl = self.kubectl();
        kubectl.args(["get", "--raw", url]).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = kubectl.spawn()?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        Ok(Lines { child, lines })
    }
}

/// The lines of such an answer. Dropping it ends kubectl.
pub struct Lines {
    child: Child,
    lines: io::Lines<BufReader<ChildStdout>>,
}

impl Lines {
    pub fn next(&mut self) -> Result<String, Failure> {
        if let Some(line) = self.lines.next() {
            return Ok(line?);
        }
        let said = io::read_to_string(self.child.stderr.as_mut().expect("it is piped"))?;
        Err(match self.child.wait()?.success() {
            true => Failure::new("the API server ended the stream"),
            false => Failure::of(said.as_bytes()),
        })
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
