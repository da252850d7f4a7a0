//! This module runs a property on generated cases, and shrinks the first that fails. A property
//! also counts the situations that it met, so that it cannot pass without having tested them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::fmt;

use proptest::prelude::{Strategy, TestCaseError, any};
use proptest::test_runner::{self, RngSeed, TestRunner};
use tenantflow::compile::Config;
use tenantflow::model::Cluster;
use tenantflow::model::evaluate::Connection;
use tenantflow_testkit::generate::{self, Boundaries, Random};

pub type Outcome = Result<(), TestCaseError>;

/// How often each situation has occurred.
#[derive(Default)]
pub struct Tally(RefCell<BTreeMap<String, usize>>);

impl Tally {
    pub fn note(&self, situation: impl Into<String>) {
        *self.0.borrow_mut().entry(situation.into()).or_default() += 1;
    }

    pub fn note_if(&self, holds: bool, situation: &str) {
        if holds {
            self.note(situation);
        }
    }

    #[track_caller]
    pub fn require(&self, least: usize, situations: &[&str]) {
        let counts = self.0.borrow();
        let is_rare =
            |situation: &&&str| counts.get(**situation).is_none_or(|&count| count < least);
        let rare: Vec<_> = situations.iter().filter(is_rare).collect();
        assert!(rare.is_empty(), "{rare:?} occurred fewer than {least} times in {counts:#?}");
    }
}

/// A cluster, how to compile it, and the seed of the property's further choices.
pub struct Case {
    pub cluster: Cluster,
    pub config: Config,
    seed: u64,
}

impl Case {
    pub fn rng(&self) -> Random<'static> {
        Random::seeded(self.seed)
    }

    pub fn connections(&self, count: usize) -> Vec<Connection> {
        self.connections_of(&self.cluster, count)
    }

    pub fn connections_of(&self, cluster: &Cluster, count: usize) -> Vec<Connection> {
        let mut rng = Random::seeded(!self.seed);
        Boundaries::new(cluster, &self.config.node).sample(&mut rng, count)
    }

    /// Whether the flows for `cluster` accept each connection, if it fits the layout. They are
    /// held against the evaluator on the way.
    pub fn accepted(
        &self,
        cluster: &Cluster,
        connections: &[Connection],
    ) -> Result<Option<Vec<Option<bool>>>, TestCaseError> {
        let Some(compiler) = generate::compile(cluster, &self.config) else { return Ok(None) };
        Ok(Some(generate::check(&compiler, &self.config, connections)?))
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "seed {}, pod CIDRs {:?}, now {:?}",
            self.seed,
            self.cluster.given_pod_cidrs(),
            self.cluster.now()
        )?;
        writeln!(f, "{:?}", self.config)?;
        self.cluster.objects().try_for_each(|object| writeln!(f, "{object:?}"))
    }
}

/// Holds `property` to `cases` cases, and shrinks the first that fails.
#[track_caller]
pub fn for_all(cases: u32, property: impl Fn(&Case, &Tally) -> Outcome) -> Tally {
    let strategy =
        (generate::clusters(), generate::drawn(generate::config), any::<u64>().no_shrink())
            .prop_map(|(cluster, config, seed)| Case { cluster, config, seed });
    let mut runner = TestRunner::new(test_runner::Config {
        cases: cases.saturating_mul(setting("TENANTFLOW_CASES")),
        rng_seed: RngSeed::Fixed(setting("TENANTFLOW_SEED").into()),
        failure_persistence: None,
        ..test_runner::Config::default()
    });
    let tally = Tally::default();
    if let Err(failure) = runner.run(&strategy, |case| property(&case, &tally)) {
        panic!("{failure}");
    }
    println!("{:#?}", tally.0.borrow());
    tally
}

/// The seeds of `cases` cases, for a property that draws its own.
pub fn seeds(cases: u32) -> impl Iterator<Item = u64> {
    let first = u64::from(setting("TENANTFLOW_SEED")) << 32;
    first..first + u64::from(cases) * u64::from(setting("TENANTFLOW_CASES"))
}

fn setting(name: &str) -> u32 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    env::var(name).map_or(1, parse)
}
