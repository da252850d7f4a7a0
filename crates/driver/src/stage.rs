//! The policy stage, with all that it needs on a real node, for a bridge that someone else owns.
//!
//! ```text
//! entry ─▶ known source ─▶ known destination ─▶ POLICY ─▶ mark ─▶ track the resolver's packets ─▶ intercept ─▶ accept
//! ```
//!
//! The compiler judges a side only for an address that it knows to be a local pod's. So the first two tables drop every
//! other address of the node's pod ranges, and a pod that is not known yet can neither send nor receive.

use std::borrow::Cow;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use tenantflow_cluster::{
    Change, Cidr, Cluster, DEFAULT_NETWORK, Diagnostic, Gateway, Kind, Node, Object, ObjectKey, Pod,
};
use tenantflow_compile::flow::{Action, Delta, Flow, FlowKey, FlowTable, Match, Zone};
use tenantflow_compile::{
    CompileError, Compiler, Config, Conntrack, Layout, Passage, Passages, PodZone, PodZones,
};
use tenantflow_ovs_backend::{Bridge, Control, Options, Remote};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::dns::{self, DomainNames, Relay, Replies};
use crate::{Engine, answer_rejected, to_in_port};

/// How many of the layout's tables are not the compiler's.
const TABLES: usize = 9;

/// The settings of a [`Stage`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StageSettings {
    /// The node's name.
    pub node: String,
    /// The bridge's OpenFlow socket.
    pub remote: Remote,
    /// What the host pipeline gives the stage. It needs one entry, a fixed zone and 28 tables. If it has `reject`, the
    /// answers to rejected packets leave by the port that those came in by.
    pub layout: Layout,
    /// The ranges of all pods' addresses, if those are not the Nodes' `podCIDRs`.
    pub pod_cidrs: Vec<Cidr>,
    /// Those of this node's pods, if they are not its `podCIDRs`.
    pub node_cidrs: Vec<Cidr>,
    /// The node's own addresses in its pod ranges.
    pub gateways: Vec<IpAddr>,
    /// The namespace of the pods whose DNS answers are believed, and the key and value of their label. The default is
    /// `kube-system` and `k8s-app=kube-dns`.
    pub resolver_pods: [String; 3],
    /// The addresses of other resolvers that are.
    pub resolvers: Vec<IpAddr>,
    /// What is done with their answers.
    pub dns: dns::Settings,
}

impl StageSettings {
    /// The settings for the default layout.
    pub fn new(node: impl Into<String>, remote: Remote) -> Self {
        let (layout, pod_cidrs, node_cidrs, gateways, resolvers, dns) = Default::default();
        let resolver_pods = ["kube-system", "k8s-app", "kube-dns"].map(String::from);
        Self {
            node: node.into(),
            remote,
            layout,
            pod_cidrs,
            node_cidrs,
            gateways,
            resolver_pods,
            resolvers,
            dns,
        }
    }
}

/// Why there is no [`Stage`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StageError {
    /// The layout does not fit.
    #[error("the layout must {0}; for any other, drive a `Compiler` or an `Engine` of your own")]
    Layout(&'static str),
    /// The compiler refuses it.
    #[error(transparent)]
    Compile(#[from] CompileError),
    /// There is no thread for DNS answers.
    #[error("cannot start the relay of DNS answers: {0}")]
    Relay(#[from] std::io::Error),
}

/// An [`Engine`] that enforces all policy in a host pipeline. Beside a compiler's work, it keeps pods closed until they are
/// known, and learns the addresses of domain names.
pub struct Stage {
    settings: StageSettings,
    options: Options,
    compiler: Compiler,
    tables: Tables,
    /// The flows around the compiler's and those for DNS, and what they were made from.
    flows: (FlowTable, Option<Inputs>),
    names: DomainNames,
    relay: Relay,
    /// What the relay is to resume with, until the first table is in force.
    saved: Option<dns::SavedStreams>,
    replies: mpsc::Receiver<Replies>,
    /// Those that go on to their pods once the next delta is in force.
    held: Vec<Replies>,
    listing: JoinSet<Option<(String, SystemTime)>>,
    seconds: tokio::time::Interval,
    /// Has the task that answers rejected packets, which ends with the stage.
    _answering: JoinSet<()>,
}

struct Tables {
    source: u8,
    destination: u8,
    policy: u8,
    from_resolver: u8,
    track: u8,
    intercept: u8,
    accept: u8,
}

#[derive(PartialEq)]
struct Inputs {
    ranges: Vec<Cidr>,
    /// The node's addresses.
    own: Vec<IpAddr>,
    pods: Vec<PodZone>,
    resolvers: Vec<IpAddr>,
}

impl Stage {
    /// Divides the layout's tables, and starts to listen for DNS answers.
    pub async fn new(settings: StageSettings) -> Result<Self, StageError> {
        let mut layout = settings.layout.clone();
        let (Passages::Both(Passage { entry, accept }), Conntrack::Stage(Zone::Fixed(_)), None) =
            (layout.passages, layout.conntrack, &layout.networks)
        else {
            return Err(StageError::Layout(
                "have one entry, a fixed zone that the stage tracks in, and no networks",
            ));
        };
        let all_tables = layout.filled_tables();
        if layout.tables.len() < TABLES + Layout::MIN_TABLES {
            return Err(StageError::Layout("have 28 tables"));
        }
        let [destination, policy, answer, markable, mark, from_resolver, track, intercept, meter]: [u8; TABLES] =
            std::array::from_fn(|_| layout.tables.pop_first().unwrap_or_default());
        layout.passages = Passages::Both(Passage { entry: policy, accept: answer });
        // The compiler chooses no zones by itself once there is a mark.
        let answer_mark = layout.answer_mark.take().unwrap_or(0);
        let first_zone =
            layout.first_pod_zone().ok_or(StageError::Layout("have zones for pods"))?;
        (layout.pod_zones, layout.answer_mark) = (PodZones::From(first_zone), Some(answer_mark));
        let register = *layout.owned.first().ok_or(StageError::Layout("have owned registers"))?;

        let config = Config::stage(&settings.node, layout);
        let mut options = Options::new(settings.remote.clone(), &config);
        options.tables = Some(all_tables);
        let dns = dns::Layout {
            cookie: config.layout.cookie,
            marking: [answer, markable, mark],
            after_marking: from_resolver,
            intercepting: [intercept, meter],
            after_intercepting: accept,
            register,
            answer_mark,
        };
        let gateway = Gateway::new(&settings.node, settings.gateways.clone());
        let mut cluster = Cluster::from_iter([gateway]);
        cluster.set_pod_cidrs(settings.pod_cidrs.clone());
        let compiler = Compiler::new(cluster, config)?;
        let (inbox, replies) = mpsc::channel(1);
        let mut names = DomainNames::new(&settings.dns, dns);
        let saved = settings.dns.state.as_deref().map(dns::Saved::load).unwrap_or_default();
        names.restore(saved.answers);
        let answering = settings
            .layout
            .reject
            .map(|_| answer_rejected(Bridge::new(options.clone()), to_in_port));
        Ok(Self {
            _answering: JoinSet::from_iter(answering),
            relay: Relay::start(options.clone(), dns, inbox).await?,
            tables: Tables {
                source: entry,
                destination,
                policy,
                from_resolver,
                track,
                intercept,
                accept,
            },
            saved: Some(saved.relay),
            flows: Default::default(),
            held: Vec::new(),
            listing: JoinSet::new(),
            seconds: tokio::time::interval(Duration::from_secs(1)),
            settings,
            options,
            compiler,
            names,
            replies,
        })
    }

    /// The options for the [`Bridge`] that is to have the flows.
    pub fn options(&self) -> Options {
        self.options.clone()
    }

    fn node(&self) -> Option<&Node> {
        self.compiler.cluster().get(&ObjectKey::new(Kind::Node, &self.settings.node))?.downcast()
    }

    /// The ranges of this node's pods.
    fn ranges(&self) -> &[Cidr] {
        match self.node() {
            Some(node) if self.settings.node_cidrs.is_empty() => &node.pod_cidrs,
            Some(_) | None => &self.settings.node_cidrs,
        }
    }

    fn inputs(&self) -> Inputs {
        let (cluster, node) = (self.compiler.cluster(), self.node());
        let [namespace, key, value] = &self.settings.resolver_pods;
        let pods = cluster.objects_in(Kind::Pod, namespace).filter_map(Object::downcast::<Pod>);
        let pods = pods.filter(|pod| !pod.finished && pod.labels.get(key) == Some(value));
        // A pod's status may have an address that another pod has by now.
        let holds = |pod: &Pod, address| {
            self.compiler.pod_at(DEFAULT_NETWORK, address).is_none_or(|holder| holder == pod.key())
        };
        let resolvers = pods.flat_map(|pod| {
            pod.addresses.iter().copied().filter(move |&address| holds(pod, address))
        });
        Inputs {
            ranges: self.ranges().to_vec(),
            own: node
                .iter()
                .flat_map(|node| &node.addresses)
                .chain(&self.settings.gateways)
                .copied()
                .collect(),
            pods: self.compiler.pod_zones(),
            resolvers: resolvers.chain(self.settings.resolvers.iter().copied()).collect(),
        }
    }

    fn own_flows(&self, Inputs { ranges, own, pods, resolvers }: &Inputs) -> FlowTable {
        let Tables { source, destination, policy, from_resolver, track, intercept, accept } =
            self.tables;
        let mut flows = FlowTable::default();
        let mut add = |table, priority, matches, action: Option<Action>| {
            let key = FlowKey::trusted(table, priority, matches);
            flows.replace(Flow::trusted(key, self.settings.layout.cookie, Vec::from_iter(action)));
        };
        let goto = |table| Some(Action::Resubmit(table));
        for (table, next, end) in [
            (source, destination, Match::source as fn(Cidr) -> _),
            (destination, policy, Match::destination),
        ] {
            for &address in own.iter().chain(pods.iter().map(|pod| &pod.address)) {
                add(table, 200, end(address.into()), goto(next));
            }
            ranges.iter().for_each(|&range| add(table, 100, end(range), None));
            add(table, 0, Match::any(), goto(next));
        }
        // Only replies count as answers, and conntrack's word on that may be lost by now.
        resolvers
            .iter()
            .for_each(|&resolver| add(from_resolver, 100, Match::source(resolver), goto(track)));
        for pod in pods {
            let tracking = Action::Track { zone: Zone::Fixed(pod.zone), table: intercept };
            add(track, pod.priority + 1, Match::source(pod.address), Some(tracking.clone()));
            add(track, pod.priority, Match::destination(pod.address), Some(tracking));
        }
        add(from_resolver, 0, Match::any(), goto(accept));
        add(track, 0, Match::any(), goto(accept));
        flows
    }

    /// Asks conntrack which expired addresses are still in use.
    fn list_connections(&mut self) {
        let control = Control::find(&self.options);
        self.listing.spawn(async move {
            let at = SystemTime::now();
            let dump = control?.call("dpctl/dump-conntrack", &[]).await;
            Some((
                dump.inspect_err(|error| tracing::warn!(%error, "cannot list connections")).ok()?,
                at,
            ))
        });
    }
}

impl Engine for Stage {
    type State = FlowTable;
    type Delta = Delta;

    fn apply(&mut self, changes: Vec<Change>) -> (Delta, Vec<Diagnostic>) {
        let mut update = self.compiler.apply(changes.into_iter().chain(self.names.take_changes()));
        update.delta.append(self.names.follow_rules(&mut self.compiler));
        let inputs = self.inputs();
        update.delta.append(self.names.take_delta(&self.compiler, &inputs.resolvers));
        if self.flows.1.as_ref() != Some(&inputs) {
            let flows = self.own_flows(&inputs);
            update.delta.append(self.flows.0.delta_to(&flows));
            self.flows = (flows, Some(inputs));
        }
        (update.delta, update.refused)
    }

    fn state(&self) -> Cow<'_, FlowTable> {
        let mut table = self.compiler.flows().clone();
        for flow in self.flows.0.unordered().chain(self.names.flows()) {
            table.replace(flow.clone());
        }
        Cow::Owned(table)
    }

    fn cluster(&self) -> &Cluster {
        self.compiler.cluster()
    }

    fn diagnostics(&self) -> Vec<Diagnostic> {
        Engine::diagnostics(&self.compiler)
    }

    fn fault(&self) -> Option<String> {
        let name = &self.settings.node;
        if self.node().is_none() {
            return Some(format!("there is no Node {name}, so no pod is policed"));
        }
        let is_unknown = self.ranges().is_empty() || self.cluster().pod_cidrs().is_empty();
        is_unknown.then(|| format!("Node {name} has no podCIDRs, so give the pod ranges of the cluster and of this node"))
    }

    fn keeps_closed(&self, pod: &Pod) -> bool {
        !pod.host_network && pod.node.as_ref() == Some(&self.settings.node)
    }

    async fn changed(&mut self) {
        loop {
            tokio::select! {
                Some(replies) = self.replies.recv() => {
                    let namespace_at = |address| self.compiler.pod_at(DEFAULT_NETWORK, address)?.namespace;
                    self.names.learn(&replies, namespace_at, &self.compiler);
                    return self.held.push(replies);
                }
                Some(Ok(Some((dump, at)))) = self.listing.join_next() => {
                    let zones = self.compiler.pod_zones();
                    return self.names.forget_closed(&self.names.layout().open(&dump, at, |zone| zones.iter().any(|pod| pod.zone == zone)));
                }
                _ = self.seconds.tick() => if self.names.each_second() {
                    self.list_connections();
                },
            }
        }
    }

    fn applied(&mut self) {
        self.held.clear();
        if let Some(saved) = self.saved.take() {
            self.relay.resume(saved);
        }
    }
}
