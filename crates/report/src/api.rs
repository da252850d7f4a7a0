//! The queries by which the command asks the agents, and their answers.
//!
//! ```text
//! tenantflow ─▶ kubectl ─▶ API server ─▶ controller ─▶ agents
//! ```
//!
//! The controller serves [`GROUP`] behind the API server, which tells it who is asking. It checks the
//! caller's rights, and passes the query on to the agents. Every query is a GET, because none changes anything.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use tenantflow::model::{Code, Diagnostic};

use crate::counters::Counter;
use crate::explain::{Explanation, Question};
use crate::{Denial, ObjectName, Readable};

pub const GROUP: &str = "agents.tenantflow.dev";
pub const VERSION: &str = "v1alpha1";
pub const ROOT: &str = "/apis/agents.tenantflow.dev/v1alpha1";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Query {
    /// Gives [`Counters`].
    Counters(Filter),
    /// Gives a [`LogLine`] on each line. An empty line only shows that the stream is alive.
    Denials(Filter),
    /// Gives [`Explained`].
    Explanation(Question),
    /// Gives the [`Rollout`] of a policy's `resourceVersion`, once it is over or has taken some seconds.
    Rollout { policy: ObjectName, revision: u64 },
    /// Gives the names of the nodes that have an agent.
    Nodes,
    /// Gives that node's [`Snapshot`].
    Snapshot { node: String },
}

/// `None` means all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub namespace: Option<String>,
    pub node: Option<String>,
}

impl Query {
    /// The resource that RBAC rules name.
    pub fn resource(&self) -> &'static str {
        match self {
            Self::Counters(_) => "counters",
            Self::Denials(_) => "denials",
            Self::Explanation(_) => "explanations",
            Self::Rollout { .. } => "rollouts",
            Self::Nodes | Self::Snapshot { .. } => "snapshots",
        }
    }

    pub fn url(&self) -> String {
        // The API server ends any request but a watch after a minute.
        let watch = if let Self::Denials(_) = self { "&watch=true" } else { "" };
        format!("{ROOT}/{}?{}{watch}", self.resource(), parameter("query", self))
    }

    /// The URL at which an agent answers on behalf of a caller with these rights.
    pub fn url_for_agent(&self, readable: &Readable) -> String {
        format!("{}&{}", self.url(), parameter("readable", readable))
    }
}

fn parameter(name: &str, value: &impl Serialize) -> String {
    let mut text = form_urlencoded::Serializer::new(String::new());
    text.append_pair(name, &json!(value).to_string()).finish()
}

/// Reads the parameter `query` or `readable` from the part of a URL after its question mark.
pub fn read_parameter<T: DeserializeOwned>(parameters: &str, name: &str) -> Result<T, String> {
    let found = form_urlencoded::parse(parameters.as_bytes()).find(|(key, _)| key == name);
    let (_, text) = found.ok_or_else(|| format!("the parameter {name:?} is missing"))?;
    serde_json::from_str(&text).map_err(|cause| format!("the parameter {name:?} is bad: {cause}"))
}

/// A node, and why its agent gave no answer.
pub type Silence = (String, String);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub counters: Vec<Counter>,
    pub silent: Vec<Silence>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum LogLine {
    Denial(Box<Denial>),
    /// Each agent has been tried, and this many of them now send their denials.
    Listening(usize),
    Lost(Silence),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Explained {
    /// The node whose agent answered.
    pub node: String,
    /// Why that node is not following the cluster.
    pub stale: Option<String>,
    pub outcome: Result<Explanation, Vec<Refusal>>,
}

/// A diagnostic about the question.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    code: String,
    message: String,
    help: Option<String>,
}

impl From<Diagnostic> for Refusal {
    fn from(Diagnostic { code, message, help, .. }: Diagnostic) -> Self {
        Self { code: code.to_string(), message, help }
    }
}

impl From<Refusal> for Diagnostic {
    fn from(Refusal { code, message, help }: Refusal) -> Self {
        let code = Code::ALL.iter().copied().find(|known| known.as_str() == code);
        Self { help, ..Self::error(code.unwrap_or(Code::Usage), message) }
    }
}

/// How far one version of a policy has come.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    /// How many nodes have an agent.
    pub nodes: usize,
    pub in_force: usize,
    /// The first few of the other nodes.
    pub behind: Vec<String>,
    /// The code of the diagnostic for which some node has the version, but does not enforce it.
    pub fault: Option<String>,
}

impl Rollout {
    pub fn is_complete(&self) -> bool {
        self.nodes > 0 && self.in_force == self.nodes
    }

    pub fn describe(&self, generation: i64) -> String {
        let Self { nodes, in_force, behind, fault } = self;
        let mut text =
            format!("generation {generation} is in force on {in_force} of {nodes} nodes");
        if !behind.is_empty() {
            let more = if in_force + behind.len() < *nodes { " and others" } else { "" };
            text += &format!(", and not on {}{more}", behind.join(", "));
        }
        text.extend(fault.iter().map(|code| format!(" ({code}: see the policy's events)")));
        text
    }
}

/// What an agent knows and what its bridge has, at one moment.
#[derive(Debug, Serialize, Deserialize)]
pub struct Snapshot {
    /// What `tenantflow-agent snapshot` prints.
    pub manifests: Box<RawValue>,
    /// The time at which the agent last judged suspensions.
    pub now: Option<std::time::SystemTime>,
    /// Why the node is not following the cluster.
    pub stale: Option<String>,
    /// A dump of the policy stage's tables, or the flow there that cannot be read.
    pub stage: Result<String, String>,
    /// The flows, of any table, that the agent wants and the bridge lacks.
    pub missing: Vec<String>,
    /// The flows that the bridge has and the agent does not want.
    pub unwanted: Vec<String>,
}
