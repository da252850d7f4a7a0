//! The backend for OVN, which keeps a [`Plan`] in the northbound database.
//!
//! [`Northbound`] is a handle. It sends each change to a reconciler task, which holds the wanted
//! plan and outlives connections. The reconciler compares the plan with a replica of the database,
//! and writes the difference in one transaction.
//!
//! ```no_run
//! use tenantflow_compile::ovn::{Planner, Settings};
//! use tenantflow_cluster::Cluster;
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

mod chassis;
mod difference;
mod error;
mod hazard;
mod in_step;
mod options;
mod reconciler;
mod replica;
mod server;
mod session;
mod state;
mod switches;
mod table_watch;
mod wire;

use tenantflow_compile::ovn::{Delta, Plan};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::AbortHandle;

pub use chassis::{Chassis, await_chassis};
pub use difference::{Edit, Verb};
pub use error::Error;
pub use options::Options;
pub use replica::Description;
pub use table_watch::{LogicalPorts, watch_chassis, watch_ports};

use crate::{Applied, Backend};
use reconciler::{Reconciler, Reply, Request};

/// The backend for OVN.
///
/// From the first [`sync`](Backend::sync) until it is dropped, it keeps the plan in force unasked:
/// it puts new logical ports into their groups, repairs our rows, and follows a cluster's leader.
#[derive(Debug)]
pub struct Northbound {
    options: Options,
    reconciler: Option<(mpsc::UnboundedSender<Request>, AbortHandle)>,
    fault: watch::Sender<Option<String>>,
}

impl Northbound {
    /// It does not connect yet.
    pub fn new(options: Options) -> Self {
        Self { options, reconciler: None, fault: watch::Sender::default() }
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
        let (requests, _) = self.reconciler.get_or_insert_with(|| {
            let (requests, queue) = mpsc::unbounded_channel();
            let task =
                tokio::spawn(Reconciler::new(self.options.clone(), self.fault.clone()).run(queue));
            (requests, task.abort_handle())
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

    fn fault(&self) -> Option<String> {
        self.fault.borrow().clone()
    }
}

impl Drop for Northbound {
    fn drop(&mut self) {
        if let Some((_, task)) = &self.reconciler {
            task.abort();
        }
    }
}
