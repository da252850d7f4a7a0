//! `tenantflow stream` prints a node's flows, and then a delta for each watch event on standard
//! input. Every event gets exactly one line, even if that changes nothing, so an integrator can
//! wait for it.

use std::collections::HashSet;
use std::io::{self, BufReader};

use tenantflow::compile::flow::Delta;
use tenantflow::compile::{Change, Compiler};
use tenantflow::model::read::WatchChange;
use tenantflow::model::{
    Attachment, Cluster, DEFAULT_NETWORK, Diagnostic, Kind, Object, ObjectKey, SwitchPort,
};

use crate::args::{Input, NodeFlags};
use crate::diagnostics::Reporter;
use crate::events::{Events, Frame};
use crate::input::{self, STDIN};
use crate::node::Node;
use crate::output::{self, Pipe};
use crate::{Answer, Refusal};

pub fn run(flags: &NodeFlags, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    if flags.files().any(|path| input::is_stdin(path)) {
        let message = "`stream` reads events from standard input, so no file can be `-`";
        return Err(reporter.usage(message));
    }
    let node = Node::load(flags, reporter)?;
    announce(node.wiring.numbered(), reporter);
    let mut delta = node.table();
    let mut errors = Vec::new();
    let mut session =
        Session { reported: all_diagnostics(&node.compiler), node, input: &flags.input };
    let mut events = Events::new(BufReader::with_capacity(1 << 16, io::stdin().lock()));
    loop {
        let next = session.node.compiler.next_change();
        let pipe = output::print(reporter, |out| output::write_delta(out, &delta, next, &errors))?;
        let Some(frame) = (pipe == Pipe::Open).then(|| events.next()).flatten() else {
            return Ok(Answer::Yes);
        };
        (delta, errors) = session.handle(frame, reporter)?;
    }
}

/// A node's compiler between two events.
struct Session<'a> {
    node: Node,
    /// The diagnostics of the node that still hold, so that each is reported only once.
    reported: Vec<Diagnostic>,
    input: &'a Input,
}

impl Session<'_> {
    /// The event's delta, and the errors that were contained.
    fn handle(
        &mut self,
        frame: Frame,
        reporter: &mut Reporter,
    ) -> Result<(Delta, Vec<String>), Refusal> {
        let Frame { line, bytes, event, broken } = frame;
        reporter.remember(STDIN, line, bytes);
        reporter.admit(Vec::from_iter(broken), false)?;

        let Node { compiler, wiring, .. } = &mut self.node;
        let mut found = event.diagnostics;
        let mut changes = vec![Change::Now(Some(input::now(self.input)))];
        let mut numbered = Vec::new();
        let mut keys = Vec::new();
        // Gathering the node's diagnostics is slow, and an event about a remote pod changes none.
        let mut concerns_node = compiler.next_change().is_some();
        for change in event.changes {
            found.extend(broken_references(&change, compiler.cluster()));
            found.extend(clashes(&change, compiler));
            let key = match &change {
                WatchChange::Put(object) => object.key(),
                WatchChange::Delete(key) => key.clone(),
            };
            concerns_node |= key.kind != Kind::Pod;
            keys.push(key);
            let rewiring = wiring.follow(change, compiler.cluster());
            changes.extend(rewiring.changes.into_iter().map(|change| match change {
                WatchChange::Put(object) => Change::Put(object),
                WatchChange::Delete(key) => Change::Remove(key),
            }));
            numbered.extend(rewiring.numbered);
            concerns_node |= rewiring.local;
        }
        let mut errors = Vec::new();
        let mut admit = |found: Vec<Diagnostic>| {
            errors.extend(found.iter().filter(|error| error.is_error()).map(Diagnostic::to_string));
            reporter.admit(found, self.input.reading.keep_going)
        };
        admit(found)?;

        let update = compiler.apply(changes);
        let mut found = update.refused;
        let cluster = compiler.cluster();
        for object in keys.iter().filter_map(|key| cluster.get(key)) {
            cluster.validate_references(object, &mut found);
        }
        let has_provider = !compiler.topology().diagnostics.is_empty()
            || cluster.provider_networks().next().is_some();
        if concerns_node || has_provider {
            let before = std::mem::replace(&mut self.reported, all_diagnostics(compiler));
            found.extend(new_since(&before, &self.reported));
        }
        admit(found)?;
        announce(&numbered, reporter);
        Ok((update.delta, errors))
    }
}

fn all_diagnostics(compiler: &Compiler) -> Vec<Diagnostic> {
    [compiler.diagnostics(), compiler.topology().diagnostics.clone()].concat()
}

/// The diagnostics of `after` that `before` lacks. Positions do not count, because an object that
/// is sent again has a new one.
fn new_since(before: &[Diagnostic], after: &[Diagnostic]) -> Vec<Diagnostic> {
    let known = HashSet::<_>::from_iter(before.iter().map(|old| (&old.object, &old.message)));
    after.iter().filter(|new| !known.contains(&(&new.object, &new.message))).cloned().collect()
}

/// The policies that `change` leaves without their TenantDefinition. No pod is looked at.
fn broken_references(change: &WatchChange, cluster: &Cluster) -> Vec<Diagnostic> {
    let is_definition = match change {
        WatchChange::Put(object) => object.kind() == Kind::TenantDefinition,
        WatchChange::Delete(key) => key.kind == Kind::TenantDefinition,
    };
    if !is_definition && !matches!(change, WatchChange::Put(Object::ClusterPolicy(_))) {
        return Vec::new();
    }
    let mut part = Cluster::from_iter(cluster.tenant_definitions().cloned());
    part.extend(cluster.cluster_policies().filter(|_| is_definition).cloned());
    let before = part.validate_tenancy();
    match change {
        WatchChange::Put(object) => part.insert(object.clone()),
        WatchChange::Delete(key) => part.remove(key),
    };
    new_since(&before, &part.validate_tenancy())
}

/// Warns of a new pod whose namespace is not defined, or that shares an address with another.
fn clashes(change: &WatchChange, compiler: &Compiler) -> Vec<Diagnostic> {
    let WatchChange::Put(object @ Object::Pod(pod)) = change else { return Vec::new() };
    let cluster = compiler.cluster();
    let key = object.key();
    if matches!(cluster.get(&key), Some(Object::Pod(old)) if old.addresses == pod.addresses) {
        return Vec::new();
    }
    let holders = pod.addresses.iter().filter_map(|&ip| compiler.pod_at(DEFAULT_NETWORK, ip));
    let namespace =
        |key: &ObjectKey| Some(ObjectKey::new(Kind::Namespace, key.namespace.as_ref()?));
    let keys = holders.chain([key]).flat_map(|key| namespace(&key).into_iter().chain([key]));
    let related = keys.filter_map(|key| cluster.get(&key));
    Cluster::from_iter(related.chain([object]).cloned()).validate()
}

/// Says which port number each attachment was given.
fn announce<'a>(attachments: impl IntoIterator<Item = &'a Attachment>, reporter: &Reporter) {
    for Attachment { namespace, pod, network, port, .. } in attachments {
        let Some(SwitchPort { ofport, mac }) = port else { continue };
        let on = if network == DEFAULT_NETWORK { "" } else { &format!(", network {network:?}") };
        reporter.note(format_args!("port {ofport}: Pod {namespace}/{pod}, {mac}{on}"));
    }
}
