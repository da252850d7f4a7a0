//! This module turns the flags about flows into a compiler for one node. It reads the manifests,
//! the ports and the layout, gives the node's pods their ports, and compiles. Every command about
//! flows goes through it, so the same flags always mean the same flows.

use std::mem::take;
use std::path::Path;

use tenantflow::compile::flow::{Delta, FlowTable};
use tenantflow::compile::{Compiler, Config, Layout};
use tenantflow::model::read::{Manifests, Snapshot, decode_text};
use tenantflow::model::{Code, Diagnostic, Ports, Wiring};

use crate::Refusal;
use crate::args::NodeFlags;
use crate::diagnostics::{Reporter, failure, json_cause, json_position, unreported};
use crate::input::{self, Kept};
use crate::node_name::choose;
use crate::progress::Progress;

/// Everything that the flags name, read and found good.
pub struct Sources<'a> {
    flags: &'a NodeFlags,
    pub cluster: Kept,
    ports: Ports,
    layout: Layout,
    /// The standalone pipeline's uplink and host ports, or `None` for the stage alone.
    standalone: Option<(u16, u16)>,
    /// The agents' snapshots among the manifests.
    snapshots: Vec<Snapshot>,
}

/// One node's flows, and what keeps them current.
pub struct Node {
    pub compiler: Kept<Compiler>,
    pub config: Config,
    pub wiring: Wiring,
}

impl<'a> Sources<'a> {
    /// Reports the faults of every file before it stops for any.
    pub fn read(flags: &'a NodeFlags, reporter: &mut Reporter) -> Result<Self, Refusal> {
        Self::read_with(flags, reporter, |reporter| input::manifests(&flags.input, reporter))
    }

    /// Like [`Self::read`], but `manifests` reads the cluster.
    pub fn read_with(
        flags: &'a NodeFlags,
        reporter: &mut Reporter,
        manifests: impl FnOnce(&mut Reporter) -> Result<Kept<Manifests>, Refusal>,
    ) -> Result<Self, Refusal> {
        let switch = &flags.switch;
        input::share_stdin(flags.files(), reporter)?;
        let manifests = manifests(reporter);
        let ports = match &switch.ports {
            Some(path) => ports(path, switch.stage_only, reporter),
            None if switch.stage_only => Ok(Ports::default()),
            None => Ok(Ports::automatic()),
        };
        let layout = switch.layout.as_ref().map(|path| layout(path, reporter)).transpose();
        let mut manifests = manifests?;
        let ports = ports?;
        let mut sources = Self {
            flags,
            cluster: Kept::new(take(&mut manifests.cluster)),
            standalone: ports.uplink_and_host().filter(|_| !switch.stage_only),
            ports,
            layout: layout?.unwrap_or_default(),
            snapshots: take(&mut manifests.snapshots),
        };
        if switch.stage_only {
            sources.follow_snapshot(reporter)?;
        }
        Ok(sources)
    }

    /// The snapshot of the node that `--node` names, or else the only snapshot.
    fn snapshot(&self) -> Option<&Snapshot> {
        match (&self.flags.switch.node, &self.snapshots[..]) {
            (Some(node), all) => all.iter().find(|snapshot| snapshot.node == *node),
            (None, [only]) => Some(only),
            (None, _) => None,
        }
    }

    /// If the input is an agent's snapshot, and no flag describes the switch otherwise, makes this the
    /// agent's policy stage. Returns whether the result is a stage alone.
    pub fn follow_snapshot(&mut self, reporter: &mut Reporter) -> Result<bool, Refusal> {
        let switch = &self.flags.switch;
        let Some(snapshot) = self.snapshot().filter(|_| switch.ports.is_none()) else {
            return Ok(switch.stage_only);
        };
        if switch.layout.is_none()
            && let Some(layout) = layout_of(snapshot, reporter)?
        {
            self.layout = layout;
        }
        self.set_ports(Ports::default());
        Ok(true)
    }

    /// Takes the standalone pipeline's ports from elsewhere than a file.
    pub fn set_ports(&mut self, ports: Ports) {
        self.standalone = ports.uplink_and_host();
        self.ports = ports;
    }

    pub fn config(&self, node: &str) -> Config {
        let mut config = match self.standalone {
            Some((uplink, host)) => Config::standalone(node, uplink, host),
            None => Config::stage(node, Layout::default()),
        };
        config.layout = self.layout.clone();
        if let Some(rate) = self.flags.switch.log_denials {
            let meter = config.layout.log.get_or_insert_default();
            meter.rate = rate.unwrap_or(meter.rate);
        }
        if self.standalone.is_some() && self.cluster.provider_networks().next().is_some() {
            config.layout.provider.get_or_insert_default();
        }
        config
    }

    /// Gives the pods of the node that `--node` names, or else of the snapshot or the only node, their ports.
    pub fn wire(mut self, reporter: &mut Reporter) -> Result<(Kept, Config, Wiring), Refusal> {
        let of_snapshot = self.snapshot().map(|snapshot| snapshot.node.as_str());
        let wanted = self.flags.switch.node.as_deref().or(of_snapshot);
        let node = choose(&self.cluster, wanted).map_err(|error| reporter.refuse(*error))?;
        let config = self.config(&node);
        let (wiring, warnings) = Wiring::new(self.ports, &node, &mut self.cluster);
        reporter.report(warnings);
        Ok((self.cluster, config, wiring))
    }

    /// Compiles for that node.
    pub fn compile(self, reporter: &mut Reporter) -> Result<Node, Refusal> {
        let keep_going = self.flags.input.reading.keep_going;
        let (cluster, config, wiring) = self.wire(reporter)?;
        let compiler = Progress::during("compiling", || {
            Compiler::new(Kept::into_inner(cluster), config.clone())
        });
        let compiler = Kept::new(compiler.map_err(|error| reporter.refuse(failure(&error)))?);
        reporter.admit(unreported(compiler.diagnostics()), keep_going)?;
        Ok(Node { compiler, config, wiring })
    }
}

impl Node {
    pub fn load(flags: &NodeFlags, reporter: &mut Reporter) -> Result<Self, Refusal> {
        Sources::read(flags, reporter)?.compile(reporter)
    }

    /// The node as its bridge has it, which for a snapshot is as the agent made it.
    pub fn on_bridge(flags: &NodeFlags, reporter: &mut Reporter) -> Result<Self, Refusal> {
        let mut sources = Sources::read(flags, reporter)?;
        sources.follow_snapshot(reporter)?;
        sources.compile(reporter)
    }

    /// The whole table, in the order in which a switch loads it fastest.
    pub fn table(&self) -> Delta {
        FlowTable::default().delta_to(self.compiler.flows())
    }
}

/// The layout of the agent that wrote a snapshot, if it says.
pub fn layout_of(snapshot: &Snapshot, reporter: &mut Reporter) -> Result<Option<Layout>, Refusal> {
    snapshot.layout.as_deref().map(serde_json::from_str).transpose().map_err(|cause| {
        let message = format!("the snapshot's layout cannot be read: {cause}");
        let help = "use a tenantflow that is at least as new as the agent";
        reporter.refuse(Diagnostic::error(Code::BadLayout, message).with_help(help))
    })
}

/// Refuses flows that another layout made, because any answer about them would be wrong.
pub fn check_layout(
    config: &Config,
    flows: &FlowTable,
    reporter: &mut Reporter,
) -> Result<(), Refusal> {
    if !config.layout.is_contradicted_by(flows) {
        return Ok(());
    }
    let message = "the flows keep a rule's number in another register than this layout does";
    let help =
        "give the --layout that made them, or for an agent's bridge a snapshot from that agent";
    Err(reporter.refuse(Diagnostic::error(Code::BadLayout, message).with_help(help)))
}

fn ports(path: &Path, stage_only: bool, reporter: &mut Reporter) -> Result<Ports, Refusal> {
    let (name, bytes) = input::file(path, reporter)?;
    let ports = Ports::read(&name, &bytes).map_err(|errors| reporter.refuse_all(errors))?;
    if !stage_only && ports.uplink_and_host().is_none() {
        let error = Diagnostic::error(Code::BadPorts, format!("{name} lacks `uplink` and `host`"));
        return Err(reporter.refuse(error.with_help("only --stage-only does without them")));
    }
    Ok(ports)
}

fn layout(path: &Path, reporter: &mut Reporter) -> Result<Layout, Refusal> {
    let (name, bytes) = input::file(path, reporter)?;
    let text = decode_text(&bytes);
    serde_json::from_str(&text).map_err(|cause| {
        let position = json_position(&name, 1, &text, &cause);
        let file = if position.is_none() { format!("{name}: ") } else { String::new() };
        let mut error = Diagnostic::error(Code::BadLayout, file + &json_cause(&cause));
        error.position = position;
        reporter.refuse(error)
    })
}
