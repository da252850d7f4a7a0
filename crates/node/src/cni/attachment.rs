//! ADD, DEL and CHECK for one interface of one container.
//!
//! ADD makes the veth first, then takes addresses, and adds the port last. DEL gives the port up first and the
//! addresses last. So no two ports ever have one address, even if the plugin is killed halfway.

use std::fs::{self, File};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::{panic, thread};

use anyhow::{Context, ensure};
use rscni_plugin::error::Error;
use rscni_plugin::types::{CNIResult, Cmd};
use serde_json::json;
use tenantflow::model::{Cidr, Family, Mac};

use super::config::Config;
use super::error::{failed, later, warn};
use super::ipam;
use crate::net::{MAIN_TABLE, Netlink, ROUTER, Route, Veth};
use crate::protocol::{self, Address, Mode, Network, Request};
use crate::sandbox::{Record, Sandbox, network_port, port_of};

pub struct Attachment<'a> {
    pub config: &'a Config<'a>,
    container: &'a str,
    ifname: &'a str,
    pub port: String,
    mac: Mac,
}

impl<'a> Attachment<'a> {
    pub fn new(config: &'a Config<'a>, container: &'a str, ifname: &'a str) -> Self {
        let (port, mac) = port_of(container, ifname);
        Self { config, container, ifname, port, mac }
    }

    /// The one that the runtime names.
    pub fn of(config: &'a Config<'a>) -> Self {
        Self::new(config, config.container, config.ifname)
    }

    /// Adds the pod's interface on the pod network.
    pub async fn add_primary(
        &self,
        sandbox: Sandbox,
        network: &Network,
    ) -> Result<CNIResult, Error> {
        // The agent asks the API server for this, and meanwhile the interface is made.
        let namespace = sandbox.namespace.clone();
        let policy = Request::Policy { namespace, seconds: self.config.seconds };
        let agent = self.config.agent.clone();
        let in_force = thread::spawn(move || protocol::call::<()>(&agent, &policy));
        let finish = async |sandbox: &mut Sandbox, pod: &Netlink, link| {
            sandbox.addresses = ipam::allocate(self.config, self.owner(), network)?;
            let routes = routes(&sandbox.addresses, network)?;
            configure(pod, link, &sandbox.addresses, &routes).await.map_err(failed)?;
            // This comes before the port, which may send as soon as the agent sees it.
            in_force.join().unwrap_or_else(|cause| panic::resume_unwind(cause)).map_err(later)?;
            self.plug(sandbox).await?;
            let addresses = sandbox.addresses.iter().zip(&routes);
            let addresses =
                addresses.map(|(&ip, route)| (ip, Family::of(ip).bits(), Some(route.via)));
            self.result(self.mac, &Vec::from_iter(addresses), &routes)
        };
        self.wire(sandbox, network.mtu, network, finish).await
    }

    /// Makes the veth, has `finish` see to its inner end, and undoes all if that fails.
    pub async fn wire(
        &self,
        mut sandbox: Sandbox,
        mtu: u32,
        network: &Network,
        finish: impl AsyncFnOnce(&mut Sandbox, &Netlink, u32) -> Result<CNIResult, Error>,
    ) -> Result<CNIResult, Error> {
        let namespace = self.namespace()?;
        let host = Netlink::open(None).map_err(failed)?;
        let pod = enter(&namespace)?;
        let record = self.config.records.lock(&self.port).map_err(failed)?;
        let (outer, inner) = (&self.port, self.ifname);
        let Network { userspace, .. } = *network;
        let veth =
            Veth { outer, inner, mac: sandbox.mac, mtu, namespace: Some(&namespace), userspace };
        // Of two calls for one interface, this fails for the second, which then has nothing to undo.
        host.add_veth(&veth).await.map_err(failed)?;
        // A full state folder must keep no pod from starting. The agent writes what is missing later.
        let note = |sandbox: &Sandbox| record.write(sandbox).unwrap_or_else(warn);
        let outcome = async {
            // If this process is killed from here on, the record says what there may be to free.
            note(&Sandbox { addresses: Vec::new(), ..sandbox.clone() });
            let link = host.start_veth(&veth, &pod).await.map_err(failed)?;
            let result = finish(&mut sandbox, &pod, link).await?;
            note(&sandbox);
            Ok(result)
        };
        let outcome = outcome.await;
        if outcome.is_err()
            && let Err(error) = self.remove(Some(&record)).await
        {
            warn(format_args!("cannot undo the failed ADD, which DEL will: {error}"));
        }
        outcome
    }

    /// A state folder that cannot be written must not keep a pod from ending.
    pub async fn delete(&self) -> Result<(), Error> {
        let record = self.config.records.lock(&self.port).map_err(warn);
        self.remove(record.ok().as_ref()).await
    }

    /// The address is released last, so that no two ports ever have it.
    pub async fn remove(&self, record: Option<&Record>) -> Result<(), Error> {
        // Otherwise the agent would take the port for one to restore, and say that it is not ready.
        record.map_or(Ok(()), Record::unplug).unwrap_or_else(warn);
        let is_chained = self.config.mode == Mode::PolicyOnly;
        let ports = Vec::from_iter(
            [self.port.clone()].into_iter().chain(is_chained.then(|| network_port(&self.port))),
        );
        let mut unplugged = Ok(());
        for port in &ports {
            match self.config.vswitch().remove_port(&self.config.bridge, port).await {
                // The database has the change, and the switch follows it when it is back.
                Ok(()) | Err(tenantflow::backend::ovsdb::Error::NotApplied { .. }) => {}
                Err(error) => unplugged = Err(later(error.into())),
            }
        }
        // In policy-only mode the pod's interface stays for the other plugin's DEL, which needs its addresses.
        Netlink::open(None)
            .map_err(failed)?
            .delete_link(&ports[ports.len() - 1])
            .await
            .map_err(failed)?;
        unplugged?;
        ipam::call(self.config, Cmd::Del, self.owner())?;
        record.map_or(Ok(()), Record::clear).map_err(failed)
    }

    pub async fn check(&self) -> Result<(), Error> {
        let missing = || Error::InvalidNetworkConfig("CHECK needs prevResult".to_owned());
        let result = self.config.network.prev_result.as_ref().ok_or_else(missing)?;
        let addresses = self.addresses_in(result);
        let pod = enter(&self.namespace()?)?;
        let checked = async {
            let link = pod.link(self.ifname).await?.context("the interface is gone")?;
            let reported = result.interfaces.iter().find(|interface| interface.name == self.ifname);
            let reported = reported.and_then(|interface| interface.mac.parse::<Mac>().ok());
            ensure!(reported.is_none() || reported == link.mac, "the interface has another MAC");
            let present = pod.addresses(Some(link.index)).await?;
            for &address in &addresses {
                ensure!(present.contains(&address), "the interface lacks {address}");
                // A later plugin may have taken the route away, and then the result lacks it too.
                let ip = result.ips.iter().find(|ip| ip.address.addr() == address);
                let gateway = ip.and_then(|ip| ip.gateway);
                let mut listed = result.routes.iter().filter(|_| self.config.has_ipam());
                if listed.any(|route| route.dst.prefix_len() == 0 && route.gw == gateway) {
                    let routes = pod.routes(link.index, Family::of(address)).await?;
                    let is_default =
                        |route: &Route| (route.table, route.to.length()) == (MAIN_TABLE, 0);
                    ensure!(routes.iter().any(is_default), "{address} has no default route");
                }
            }
            // A refused attachment has no port.
            if addresses.is_empty() && self.config.target.is_some() {
                return Ok(());
            }
            self.config.ask(&Request::Check { port: self.port.clone(), addresses })
        };
        checked.await.map_err(failed)?;
        ipam::call(self.config, Cmd::Check, self.owner())
    }

    /// Those that a result gives this interface. In policy-only mode, they include any that it gives to none.
    pub fn addresses_in(&self, result: &CNIResult) -> Vec<IpAddr> {
        let is_ours = |index: Option<u32>| match index {
            Some(index) => result
                .interfaces
                .get(index as usize)
                .is_some_and(|interface| interface.name == self.ifname),
            None => self.config.mode == Mode::PolicyOnly,
        };
        result.ips.iter().filter(|ip| is_ours(ip.interface)).map(|ip| ip.address.addr()).collect()
    }

    fn owner(&self) -> [&str; 2] {
        [self.container, self.ifname]
    }

    /// Adds the port, and returns once its pod's policy is in force.
    pub async fn plug(&self, sandbox: &Sandbox) -> Result<(), Error> {
        let Config { bridge, seconds, .. } = self.config;
        for (_, port) in sandbox.ports() {
            self.config.vswitch().add_port(bridge, &port).await.map_err(failed)?;
        }
        let addresses = sandbox.addresses.clone();
        let admission =
            Request::Admission { port: self.port.clone(), addresses, seconds: *seconds };
        self.config.ask(&admission).map_err(later)
    }

    /// The interface's record, as far as the runtime's arguments give it.
    pub fn sandbox(&self) -> Result<Sandbox, Error> {
        let [namespace, pod] = ["K8S_POD_NAMESPACE", "K8S_POD_NAME"].map(|key| {
            let missing = || Error::InvalidEnvValue(format!("CNI_ARGS lacks {key}"));
            self.config.argument(key).map(str::to_owned).ok_or_else(missing)
        });
        Ok(Sandbox {
            network: self.config.network.name.clone(),
            container: self.container.to_owned(),
            ifname: self.ifname.to_owned(),
            namespace: namespace?,
            pod: pod?,
            uid: self.config.argument("K8S_POD_UID").unwrap_or_default().to_owned(),
            mac: self.mac,
            addresses: Vec::new(),
            provider: None,
            host_local: self.config.host_local(),
            netns: None,
        })
    }

    /// Opens the pod's network namespace.
    pub fn namespace(&self) -> Result<File, Error> {
        let path = self.config.netns;
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::InvalidNetNS(format!("{}: {cause}", path.display()))
        };
        let file = File::open(path).map_err(|cause| invalid(&cause))?;
        let [given, own] = [file.metadata(), fs::metadata("/proc/self/ns/net")]
            .map(|found| found.ok().map(|file| (file.dev(), file.ino())));
        if given == own { Err(invalid(&"this is the host's own")) } else { Ok(file) }
    }

    /// The result of ADD, which keeps what earlier plugins of a chain made.
    pub fn result(
        &self,
        mac: Mac,
        addresses: &[Address],
        routes: &[Route],
    ) -> Result<CNIResult, Error> {
        let own = self.config.network;
        let mut result = own.prev_result.clone().unwrap_or_default();
        let inner = result.interfaces.len() + 1;
        let ip = |(address, length, gateway): &Address| json!({"address": format!("{address}/{length}"), "gateway": gateway, "interface": inner});
        let route =
            |route: &Route| json!({"dst": format!("{}/0", route.to.first()), "gw": route.via});
        let ours: CNIResult = serde_json::from_value(json!({
            "interfaces": [
                {"name": self.port},
                {"name": self.ifname, "mac": mac.to_string(), "sandbox": self.config.netns},
            ],
            "ips": Vec::from_iter(addresses.iter().map(ip)),
            "routes": Vec::from_iter(routes.iter().map(route)),
        }))
        .map_err(failed)?;
        result.interfaces.extend(ours.interfaces);
        result.ips.extend(ours.ips);
        result.routes.extend(ours.routes);
        result.dns = result.dns.or(own.dns.clone());
        Ok(result)
    }
}

pub fn enter(namespace: &File) -> Result<Netlink, Error> {
    Netlink::open(Some(namespace)).map_err(|cause| Error::InvalidNetNS(format!("{cause:#}")))
}

/// The default route for an address of the node's own ranges.
pub fn default_route(address: IpAddr, network: &Network) -> Option<Route> {
    let holds = |(range, gateway): &&(String, IpAddr)| {
        address != *gateway && range.parse::<Cidr>().is_ok_and(|range| range.contains(address))
    };
    let &(_, via) = network.ranges.iter().find(holds)?;
    Some(Route { table: MAIN_TABLE, to: Cidr::all(Family::of(address)), via, source: None })
}

/// Other nodes accept only addresses of the node's own ranges.
fn routes(addresses: &[IpAddr], network: &Network) -> Result<Vec<Route>, Error> {
    let route = |&address: &IpAddr| {
        let outside = || format!("IPAM gave {address}, which is no pod address of this node");
        default_route(address, network).ok_or_else(|| Error::InvalidNetworkConfig(outside()))
    };
    addresses.iter().map(route).collect()
}

async fn configure(
    pod: &Netlink,
    link: u32,
    addresses: &[IpAddr],
    routes: &[Route],
) -> anyhow::Result<()> {
    for (&address, &route) in addresses.iter().zip(routes) {
        pod.add_address(link, address, Family::of(address).bits()).await?;
        pod.add_neighbour(link, route.via, ROUTER).await?;
        pod.add_route(link, route).await?;
    }
    Ok(())
}
