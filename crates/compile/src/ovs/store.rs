//! Holds the flow table, and records what changes in it. Passes may remove a flow and put it back
//! freely, because the delta has only the net change.

use foldhash::HashMap;

use crate::flow::{Delta, Flow, FlowKey, FlowTable};

#[derive(Default)]
pub(crate) struct Store {
    table: FlowTable,
    /// What stood at each touched key when recording began. A first compile records nothing.
    before: Option<HashMap<FlowKey, Option<Flow>>>,
}

impl Store {
    pub fn table(&self) -> &FlowTable {
        &self.table
    }

    pub fn reserve(&mut self, more: usize) {
        self.table.reserve(more);
    }

    pub fn put(&mut self, flow: Flow) {
        let key = self.before.is_some().then(|| flow.key().clone());
        let old = self.table.replace(flow);
        if let Some((before, key)) = self.before.as_mut().zip(key) {
            before.entry(key).or_insert(old);
        }
    }

    pub fn remove(&mut self, key: &FlowKey) {
        if let Some((old, before)) = self.table.remove(key).zip(self.before.as_mut()) {
            before.entry(key.clone()).or_insert(Some(old));
        }
    }

    /// Takes out all of `old`, then puts in all of `new`.
    pub fn swap(
        &mut self,
        old: impl IntoIterator<Item = Flow>,
        new: impl IntoIterator<Item = Flow>,
    ) {
        for flow in old {
            self.remove(flow.key());
        }
        for flow in new {
            self.put(flow);
        }
    }

    pub fn record(&mut self) {
        self.before = Some(HashMap::default());
    }

    /// The net change since [`Self::record`].
    pub fn take_delta(&mut self) -> Delta {
        let mut add = Vec::new();
        let mut delete = Vec::new();
        for (key, old) in self.before.take().into_iter().flatten() {
            match (old, self.table.get(&key)) {
                (Some(_), None) => delete.push(key),
                (old, Some(new)) if old.as_ref() != Some(new) => add.push(new.clone()),
                _ => {}
            }
        }
        Delta::new(add, delete)
    }
}
