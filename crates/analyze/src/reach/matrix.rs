//! The matrix says what each side of each class allows with every other, in `V` versions of a cluster.
//!
//! It stores a value for each of a class's [representatives](super::coarse), and not for each pair.
//! It also finds the pairs that a report wants without going through the others.

use std::array;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;
use tenantflow_cluster::Side;

use super::{CoarseClasses, Decisions, SideRules};
use crate::services::{ALL, Id, NONE, ServiceSets};

/// How many namespaces one thread judges at a time, and how many all do before their rows are stored.
const BATCH: usize = 8;
const ROUND: usize = 32 * BATCH;

/// What the egress side allows and what the ingress side does, in each version.
pub(crate) type Sides<const V: usize> = [[Id; V]; 2];

/// One side of one class.
#[derive(Clone)]
struct Row<const V: usize> {
    /// The index of what it allows with each coarse class. Many rows agree in that.
    coarse: usize,
    /// The classes that it singles out, in order, and what it allows with each.
    singled_out: Arc<[usize]>,
    allowed: Box<[[Id; V]]>,
}

type CoarseRows<const V: usize> = IndexSet<Box<[[Id; V]]>, RandomState>;

#[derive(Default)]
struct Rows<const V: usize> {
    /// By side and class.
    sides: [Vec<Row<V>>; 2],
    coarse: CoarseRows<V>,
    sets: ServiceSets,
}

pub(crate) struct Matrix<'m, const V: usize> {
    classes: &'m CoarseClasses<'m, 'm>,
    rows: [Vec<Row<V>>; 2],
    coarse_rows: CoarseRows<V>,
    /// For each class, the namespaces that single it out.
    singled_out_by: Vec<Vec<usize>>,
    /// The classes that are alike as servers, by their coarse class and their coarse row.
    servers: IndexMap<(usize, usize), Vec<usize>, RandomState>,
    /// The same for clients, with the indices of the servers that are wanted with them.
    wanted: HashMap<(usize, usize), Vec<usize>>,
    /// For each class, the last client with which one of the two singles the other out.
    marks: Vec<usize>,
}

impl<'m, const V: usize> Matrix<'m, V> {
    /// It leaves exemptions aside.
    pub fn new(classes: &'m CoarseClasses<'m, 'm>, sets: &mut ServiceSets) -> Self {
        let count = classes.of.len();
        let (mut rows, mut coarse_rows) = ([Vec::new(), Vec::new()], CoarseRows::default());
        for round in Vec::from_iter(0..classes.namespaces.len()).chunks(ROUND) {
            let batches = round.par_chunks(BATCH).map(|batch| Rows::<V>::new(classes, batch));
            for batch in batches.collect::<Vec<_>>() {
                batch.append_to(&mut rows, &mut coarse_rows, sets);
            }
        }
        // Only a pod's sides are judged.
        let coarse = coarse_rows.insert_full(vec![[ALL; V]; classes.members.len()].into()).0;
        for rows in &mut rows {
            rows.resize(
                count,
                Row { coarse, singled_out: Arc::default(), allowed: Box::default() },
            );
        }
        let mut singled_out_by = vec![Vec::new(); count];
        for (namespace, own) in classes.namespaces.iter().enumerate() {
            for &class in rows[0][own.start].singled_out.iter() {
                singled_out_by[class].push(namespace);
            }
        }
        let mut servers = IndexMap::<_, Vec<_>, _>::default();
        for (class, row) in rows[Side::Ingress as usize].iter().enumerate() {
            servers.entry((classes.of[class], row.coarse)).or_default().push(class);
        }
        let (wanted, marks) = (HashMap::default(), vec![usize::MAX; count]);
        Self { classes, rows, coarse_rows, singled_out_by, servers, wanted, marks }
    }

    fn allowed(&self, side: Side, subject: usize, peer: usize) -> [Id; V] {
        let row = &self.rows[side as usize][subject];
        match row.singled_out.binary_search(&peer) {
            Ok(index) => row.allowed[index],
            Err(_) => self.coarse_rows[row.coarse][self.classes.of[peer]],
        }
    }

    /// The servers that a client can connect to and that are wanted, in no order. Ask once for each client.
    ///
    /// `is_wanted` gets a client, a server and what they allow. It must answer alike at every call, and
    /// for all members of a coarse class.
    pub fn servers_of(
        &mut self,
        client: usize,
        mut is_wanted: impl FnMut([usize; 2], Sides<V>) -> bool,
    ) -> Vec<(usize, Sides<V>)> {
        let CoarseClasses { space, namespaces, of, .. } = self.classes;
        let row = &self.rows[Side::Egress as usize][client];
        let mut found = Vec::new();
        let others =
            self.singled_out_by[client].iter().flat_map(|&index| namespaces[index].clone());
        for server in row.singled_out.iter().copied().chain(others) {
            if std::mem::replace(&mut self.marks[server], client) != client {
                let sides = [
                    self.allowed(Side::Egress, client, server),
                    self.allowed(Side::Ingress, server, client),
                ];
                found.extend(is_wanted([client, server], sides).then_some((server, sides)));
            }
        }
        let sides = |&(coarse, ingress): &(usize, usize)| {
            [self.coarse_rows[row.coarse][coarse], self.coarse_rows[ingress][of[client]]]
        };
        let wanted = self.wanted.entry((of[client], row.coarse)).or_insert_with(|| {
            let alike = self.servers.iter().enumerate();
            let alike =
                alike.filter(|(_, (key, servers))| is_wanted([client, servers[0]], sides(key)));
            alike.map(|(index, _)| index).collect()
        });
        for (key, servers) in wanted.iter().filter_map(|&index| self.servers.get_index(index)) {
            let servers = servers.iter().filter(|&&server| self.marks[server] != client);
            let sides = sides(key);
            found.extend(servers.map(|&server| (server, sides)));
        }
        found.retain(|&(server, _)| space.classes[client].is_client_of(&space.classes[server]));
        found
    }
}

impl<const V: usize> Rows<V> {
    fn new(classes: &CoarseClasses, namespaces: &[usize]) -> Self {
        let mut rows = Self::default();
        for &namespace in namespaces {
            let representatives = classes.representatives(namespace);
            let endpoint = |&class: &usize| classes.endpoint(&representatives, class);
            let singled_out = Arc::<[_]>::from(&*representatives.singled_out);
            let of_singled_out = Vec::from_iter(singled_out.iter().map(endpoint));
            let of_coarse =
                representatives.of_coarse.iter().map(|class| class.as_ref().map(endpoint));
            let of_coarse = Vec::from_iter(of_coarse);
            let mut versions: [_; V] =
                array::from_fn(|version| classes.endpoints(&representatives, version));
            let present = versions.each_ref().map(|endpoints| endpoints.all());
            for side in Side::ALL {
                // A change mostly leaves a pod's rules as they were, and its neighbours' are often the same.
                let mut last = (SideRules::default(), None, Arc::<[Id]>::default());
                for class in classes.namespaces[namespace].clone() {
                    let allowed: [_; V] = array::from_fn(|version| {
                        let rules = versions[version].rules(endpoint(&class), side, &mut rows.sets);
                        let peers = &present[version];
                        if last.1 != Some(peers) || !rules.decide_like(&last.0) {
                            let decisions = Decisions::new(&rules, peers, &mut rows.sets);
                            last = (rules, Some(peers), decisions.allowed(&mut rows.sets).into());
                        }
                        last.2.clone()
                    });
                    let with =
                        |endpoint: usize| allowed.each_ref().map(|allowed| allowed[endpoint]);
                    let coarse = of_coarse.iter().map(|endpoint| endpoint.map_or([NONE; V], with));
                    rows.sides[side as usize].push(Row {
                        coarse: rows.coarse.insert_full(coarse.collect()).0,
                        singled_out: singled_out.clone(),
                        allowed: of_singled_out.iter().copied().map(with).collect(),
                    });
                }
            }
        }
        rows
    }

    /// Its sets of services get the numbers that they have in `sets`.
    fn append_to(
        self,
        rows: &mut [Vec<Row<V>>; 2],
        coarse: &mut CoarseRows<V>,
        sets: &mut ServiceSets,
    ) {
        let mut numbers = HashMap::default();
        let mut renumber = |ids: &mut [[Id; V]]| {
            for id in ids.as_flattened_mut() {
                let own = *id;
                *id = *numbers.entry(own).or_insert_with(|| sets.id(self.sets.get(own).clone()));
            }
        };
        let indices = Vec::from_iter(self.coarse.into_iter().map(|mut row| {
            renumber(&mut row);
            coarse.insert_full(row).0
        }));
        for (rows, own) in rows.iter_mut().zip(self.sides) {
            rows.extend(own.into_iter().map(|mut row| {
                renumber(&mut row.allowed);
                Row { coarse: indices[row.coarse], ..row }
            }));
        }
    }
}
