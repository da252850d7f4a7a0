//! Keeps a [`Plan`] in OVN's northbound database.
//!
//! ```no_run
//! use tenantflow_compile::ovn::{Planner, Settings};
//! use tenantflow_model::Cluster;
//! use tenantflow_ovs_backend::Backend;
//! use tenantflow_ovs_backend::ovn::{Northbound, Options};
//!
//! # async fn run(cluster: Cluster) -> Result<(), Box<dyn std::error::Error>> {
//! let mut settings = Settings::default();
//! let mut northbound = Northbound::new(Options::new(["tcp:10.0.0.1:6641".parse()?], &settings));
//! northbound.describe().await?.fit(&mut settings);
//! northbound.sync(Planner::new(cluster, settings)?.plan()).await?;
//! # Ok(())
//! # }
//! ```

mod difference;
mod error;
mod hazard;
mod keeper;
mod replica;
mod session;
mod state;
mod switches;
mod wire;

use std::collections::BTreeSet;
use std::time::Duration;

use tenantflow_compile::ovn::{Delta, Plan, Settings};
use tenantflow_model::Diagnostic;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

pub use difference::{Edit, Verb};
pub use error::Error;

use crate::{Applied, Backend, Remote};
use keeper::{Keeper, Reply, Request};

/// Which database, whose rows, and how long to wait.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The server, or the members of a cluster. Of several, only the leader or the active one is used.
    pub remotes: Vec<Remote>,
    /// That of the plan's [`Settings`]. Rows with another owner, or none, are left alone.
    pub owner: String,
    /// How long a server may stay silent, and then how long a call goes on trying.
    pub timeout: Duration,
    /// How long a call waits for every chassis to have the change, if at all.
    pub wait: Option<Duration>,
    /// Whether a call succeeds although the database lets traffic by the plan, as
    /// [`Error::Bypassed`] would say. This is for an OVN that has been patched, for example.
    pub accepts_bypasses: bool,
}

impl Options {
    /// A timeout of 15 seconds, and no waiting for chassis.
    pub fn new(remotes: impl IntoIterator<Item = Remote>, settings: &Settings) -> Self {
        let (remotes, owner) = (remotes.into_iter().collect(), settings.owner.clone());
        Self {
            remotes,
            owner,
            timeout: Duration::from_secs(15),
            wait: None,
            accepts_bypasses: false,
        }
    }
}

/// What a planner needs to know of a database.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// Whether its schema has ACL tiers, as from OVN 23.06 on.
    pub has_tiers: bool,
    /// A warning for each kind of option or row there that defeats policy.
    pub hazards: Vec<Diagnostic>,
    /// The names of the workloads' logical ports, other than ours.
    pub ports: BTreeSet<String>,
    drops_by_default: bool,
    /// Whether an ACL of the integrator's drops at priority 0 or 1.
    drops_at_lowest_priority: bool,
}

impl Description {
    /// Leaves the settings no tiers if the database has none, and keeps our ACLs off the
    /// integrator's switches if they would change what those drop.
    pub fn fit(&self, settings: &mut Settings) {
        if !self.has_tiers {
            settings.tiers = 0..=0;
        }
        // OVN drops by default only on a switch that has an ACL.
        if self.drops_by_default || settings.tiers.len() == 1 && self.drops_at_lowest_priority {
            settings.closes_new_ports = false;
        }
    }
}

/// The backend for OVN.
///
/// From the first [`sync`](Backend::sync) until it is dropped, it keeps the plan in force unasked:
/// it puts new logical ports into their groups, repairs our rows, and follows a cluster's leader.
#[derive(Debug)]
pub struct Northbound {
    options: Options,
    keeper: Option<(mpsc::UnboundedSender<Request>, AbortHandle)>,
}

impl Northbound {
    /// It does not connect yet.
    pub fn new(options: Options) -> Self {
        Self { options, keeper: None }
    }

    /// Reads the database.
    pub async fn describe(&mut self) -> Result<Description, Error> {
        self.ask(Request::Describe).await
    }

    /// What [`sync`](Backend::sync) would change.
    pub async fn difference(&mut self, plan: &Plan) -> Result<Vec<Edit>, Error> {
        self.ask(|reply| Request::Compare(plan.clone(), reply)).await
    }

    /// The request is on its way on return, so that a dropped future loses no delta.
    fn ask<T>(
        &mut self,
        request: impl FnOnce(Reply<T>) -> Request,
    ) -> impl Future<Output = Result<T, Error>> {
        let (requests, _) = self.keeper.get_or_insert_with(|| {
            let (requests, queue) = mpsc::unbounded_channel();
            (requests, tokio::spawn(Keeper::new(self.options.clone()).run(queue)).abort_handle())
        });
        let (reply, answer) = oneshot::channel();
        // If the task is gone, so is `reply`.
        let _ = requests.send(request(reply));
        async { answer.await.unwrap_or(Err(Error::Stopped)) }
    }
}

impl Backend for Northbound {
    type State = Plan;
    type Delta = Delta;
    type Error = Error;

    async fn sync(&mut self, plan: &Plan) -> Result<Applied, Error> {
        self.ask(|reply| Request::Sync(plan.clone(), reply)).await
    }

    async fn update(&mut self, delta: &Delta) -> Result<Applied, Error> {
        self.ask(|reply| Request::Update(delta.clone(), reply)).await
    }
}

impl Drop for Northbound {
    fn drop(&mut self) {
        self.keeper.iter().for_each(|(_, task)| task.abort());
    }
}
