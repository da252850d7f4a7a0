//! The backends, against the real daemons. `ovs-ofctl` judges what they installed.

mod faults;
mod groups;
mod observing;
mod owners;
mod preparing;
mod reconciling;
mod repair;
mod routing;
mod sharing;
mod text;
mod traffic;

use std::fmt::Debug;
use std::time::{Duration, Instant};

use tenantflow::compile::{Change, Compiler, Config};
use tenantflow::model::{Cluster, Family, Object, Pod};
use tenantflow_ovs_backend::{Applied, Backend, Bridge, Error, Options, Remote, Status};
use tenantflow_testkit::ovs::{BRIDGE, Switch, VSWITCHD};
use tenantflow_testkit::workload::{self, HOST, Shape, UPLINK, Workload};

use crate::loading::assert_holds_the_dump;
use crate::shop::{self, CLIENT, LOCAL_PODS, NODE_NAME, PolicyStyle, SERVER};
use crate::testbed::{TestConnection, Testbed};

/// Only a hang comes near this, however loaded the machine is.
const TIMEOUT: Duration = Duration::from_secs(120);

/// A compiler whose flows a [`Bridge`] keeps on a switch.
struct Live {
    testbed: Testbed,
    bridge: Bridge,
}

impl Live {
    /// The id of a meter that the flows use.
    fn a_meter(&self) -> u32 {
        self.testbed.compiler.flows().iter().flat_map(|flow| flow.meters()).next().unwrap().id
    }

    /// The shop behind [`PolicyStyle::AllowList`], on an empty bridge.
    async fn shop() -> Self {
        Self::start(shop_switch(), shop_cluster(), standalone()).await
    }

    async fn start(switch: Switch, cluster: Cluster, config: Config) -> Self {
        let mut live = Self::new(switch, cluster, config, |_| {});
        live.sync().await.unwrap();
        live
    }

    /// Nothing is sent yet.
    fn new(
        switch: Switch,
        cluster: Cluster,
        config: Config,
        adjust: impl FnOnce(&mut Options),
    ) -> Self {
        let mut options = options(&switch, &config);
        adjust(&mut options);
        let compiler = Compiler::new(cluster, config).unwrap();
        Self { testbed: Testbed { switch, compiler }, bridge: Bridge::new(options) }
    }

    /// Ends the backend, as the end of its process would.
    fn into_switch(self) -> Switch {
        self.testbed.switch
    }

    async fn sync(&mut self) -> Result<Applied, Error> {
        self.bridge.sync(self.testbed.compiler.flows()).await
    }

    async fn apply(
        &mut self,
        changes: impl IntoIterator<Item = impl Into<Change>>,
    ) -> Result<Applied, Error> {
        let update = self.testbed.compiler.apply(changes);
        assert_eq!(update.refused, []);
        self.bridge.update(&update.delta).await
    }

    fn ofctl(&self, command: &str, flow: &str) {
        self.testbed.switch.ofctl(&[command, BRIDGE, flow]);
    }

    #[track_caller]
    fn assert_in_force(&self) {
        assert_holds_the_dump(&self.testbed);
    }

    /// Waits until the backend has brought the bridge to the compiler's table, unasked.
    async fn heals(&self) {
        let dump = self.testbed.compiler.dump().to_string();
        let is_in_force = || matches!(self.bridge.status().get(), Status::InForce);
        until(|| is_in_force() && self.testbed.switch.diff(&dump).is_empty()).await;
        self.assert_in_force();
    }
}

fn options(switch: &Switch, config: &Config) -> Options {
    let socket = |name: String| Remote::unix(switch.directory().join(name));
    let mut options = Options::new(socket(format!("{BRIDGE}.mgmt")), config);
    (options.timeout, options.control) = (TIMEOUT, Some(socket(format!("{VSWITCHD}.ctl"))));
    options
}

fn standalone() -> Config {
    Config::standalone(NODE_NAME, UPLINK, HOST)
}

fn shop_ports() -> impl Iterator<Item = u16> {
    LOCAL_PODS.into_iter().map(|(_, host)| host.ofport).chain([UPLINK, HOST])
}

fn shop_switch() -> Switch {
    Switch::new(shop_ports())
}

fn shop_cluster() -> Cluster {
    let mut cluster = shop::cluster();
    cluster.insert(PolicyStyle::AllowList.initial());
    cluster
}

/// A cluster whose table is sent in several batches. Its node is `node-0`.
fn large_cluster() -> Cluster {
    let mut cluster = Workload::new(Shape::Tenants).cluster();
    workload::attach(&mut cluster, "node-0");
    cluster
}

fn remote_pod(number: u8) -> Object {
    let pod = Pod::new("shop", format!("remote-{number}"));
    pod.running("node-2", [[10, 0, 3, number].into()]).into()
}

/// From the shop's client to its server.
fn conn(port: u16) -> TestConnection {
    TestConnection::tcp(CLIENT.end(Family::V4), SERVER.end(Family::V4), port)
}

/// Lets the backend's task run until the condition holds.
async fn until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "the condition never held");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Checks that a call failed with this in its message.
#[track_caller]
fn fails<T: Debug>(outcome: Result<T, Error>, message: &str) -> Error {
    let error = outcome.unwrap_err();
    assert!(error.to_string().contains(message), "no {message:?} in: {error}");
    error
}
