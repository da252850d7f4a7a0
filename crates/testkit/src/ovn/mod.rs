//! A private OVN with one chassis, over a private [`Switch`].
//!
//! Programs are found as in [`crate::ovs`], and here too everything panics when it fails.

mod northbound;

use std::fs::File;
use std::process::{Child, Stdio};

pub use northbound::{Northbound, insert, references};

use crate::ovs::{BRIDGE, Switch};

const CHASSIS: &str = "chassis";

/// Both databases, ovn-northd, and an ovn-controller that owns the switch's bridge.
#[derive(Debug)]
pub struct Ovn {
    // First, so that it ends before its switch does.
    controller: Controller,
    northbound: Northbound,
    remote: String,
    switch: Switch,
}

impl Ovn {
    /// Hands the bridge to OVN, and returns once the chassis has registered.
    ///
    /// The daemons' names in the switch's sandbox are `nb`, `sb` and `northd`.
    pub fn new(mut switch: Switch) -> Self {
        let sandbox = switch.sandbox();
        let remote = sandbox.start_database("nb", "ovn/ovn-nb.ovsschema");
        let south = sandbox.start_database("sb", "ovn/ovn-sb.ovsschema");
        let databases = [format!("--ovnnb-db={remote}"), format!("--ovnsb-db={south}")];
        sandbox.start("northd", "ovn-northd", &[&databases[0], &databases[1]]);

        let settings = [
            ("system-id", CHASSIS),
            ("ovn-remote", &south),
            ("ovn-bridge", BRIDGE),
            ("ovn-bridge-datapath-type", "dummy"),
            ("ovn-encap-type", "geneve"),
            ("ovn-encap-ip", "127.0.0.1"),
        ];
        let settings = settings.map(|(key, value)| format!("external_ids:{key}={value:?}"));
        switch.vsctl(["set", "Open_vSwitch", "."].into_iter().chain(settings.iter().map(|s| &**s)));
        let controller = Controller::start(&mut switch);

        // With no chassis, every change would count as installed at once.
        let database = format!("--db={south}");
        let wait = [&database, "--timeout=300", "wait-until", "Chassis_Private", CHASSIS];
        switch.sandbox().run("ovn-sbctl", wait);
        Self { controller, northbound: Northbound::connect(&remote), remote, switch }
    }

    /// The switch.
    pub fn switch(&mut self) -> &mut Switch {
        &mut self.switch
    }

    /// A connection to the northbound database.
    pub fn northbound(&mut self) -> &mut Northbound {
        &mut self.northbound
    }

    /// Where other clients find the northbound database.
    pub fn remote(&self) -> &str {
        &self.remote
    }

    /// The process id of ovn-controller.
    pub fn controller_id(&self) -> u32 {
        self.controller.0.id()
    }

    /// Plugs these OpenFlow ports into the logical ports of these names, and waits until they are up.
    pub fn bind(&mut self, ports: &[(u16, String)]) {
        let mut commands = Vec::new();
        for (ofport, name) in ports {
            let id = format!("external_ids:iface-id={name:?}");
            commands
                .extend(["--", "set", "Interface", &format!("p{ofport}"), &id].map(String::from));
        }
        self.switch.vsctl(commands.iter().map(String::as_str));
        let mut wait = vec![format!("--db={}", self.remote), "--timeout=300".into()];
        for (_, name) in ports {
            wait.extend(
                ["--", "wait-until", "Logical_Switch_Port", name, "up=true"].map(String::from),
            );
        }
        self.switch.sandbox().run("ovn-nbctl", wait);
        self.northbound.realize(Vec::new());
    }

    /// Ends ovn-controller. The switch keeps the flows that it has.
    pub fn into_switch(self) -> Switch {
        self.switch
    }
}

/// Not one of the sandbox's daemons: 23.03 has no `--unixctl`, and it may end before they do.
#[derive(Debug)]
struct Controller(Child);

impl Controller {
    fn start(switch: &mut Switch) -> Self {
        let sandbox = switch.sandbox();
        let log = File::create(sandbox.directory().join("controller.log"));
        let mut command = sandbox.command("ovn-controller");
        command.stdout(Stdio::null()).stderr(log.expect("cannot create a log"));
        Self(command.spawn().expect("cannot start ovn-controller"))
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        // These fail only if it is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tenantflow_model::Mac;

    use super::*;
    use crate::ovs::{Endpoint, Frame};

    #[test]
    fn a_realized_acl_is_in_force() {
        let [a, b] = [1, 2].map(|host| Endpoint {
            mac: Mac([2, 0, 0, 0, 0, host]),
            address: [10, 0, 0, host].into(),
            port: 7,
        });
        let port = |name, end: Endpoint| {
            let row = json!({"name": name, "addresses": format!("{} {}", end.mac, end.address)});
            insert("Logical_Switch_Port", name, row)
        };
        let mut ovn = Ovn::new(Switch::new([1, 2]));
        let node = insert("Logical_Switch", "node", json!({"ports": references(["a", "b"])}));
        ovn.northbound().transact(vec![port("a", a), port("b", b), node]);
        ovn.bind(&[(1, "a".into()), (2, "b".into())]);
        let frame = Frame::udp(a, b, b"");
        assert_eq!(ovn.switch().send(1, &frame), [(2, frame.clone())]);

        let acl = json!({"direction": "to-lport", "priority": 1, "match": "udp", "action": "drop"});
        let row = json!({"acls": references(["acl"])});
        let attach = json!({"op": "update", "table": "Logical_Switch", "where": [], "row": row});
        ovn.northbound().realize(vec![insert("ACL", "acl", acl), attach]);
        let mut switch = ovn.into_switch();
        switch.revalidate();
        assert_eq!(switch.send(1, &frame), []);
        assert_eq!(switch.send(1, &Frame::echo_request(a, b)).len(), 1);
    }

    #[test]
    #[should_panic(expected = "No_Such_Table")]
    fn a_failed_transaction_says_why() {
        let operation = insert("No_Such_Table", "row", json!({}));
        Ovn::new(Switch::new([])).northbound().transact(vec![operation]);
    }
}
