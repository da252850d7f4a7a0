//! ADD for a further interface, as Multus' delegate. The platform allocates its addresses.

use std::net::IpAddr;

use rscni_plugin::error::Error;
use rscni_plugin::types::CNIResult;
use tenantflow::model::{Cidr, Family, Mac};

use super::attachment::{Attachment, default_route, later};
use super::config::Target;
use super::failed;
use crate::net::{MAIN_TABLE, Netlink, ROUTER, Route};
use crate::protocol::{self, Assignment, Interface, Network, Request};
use crate::sandbox::Sandbox;

/// Each interface has a routing table of its own in the pod, from this one up.
const TABLES: u32 = 0x7400;
/// What every runtime calls the interface on the pod network.
const PRIMARY: &str = "eth0";

impl Attachment<'_> {
    /// An error would have Multus take the pod's primary network down too. So an attachment that is
    /// refused succeeds, with an interface that has no address and leads nowhere.
    pub(super) async fn add_further(
        &self,
        target: &Target,
        mut sandbox: Sandbox,
        network: &Network,
    ) -> Result<CNIResult, Error> {
        let (namespace, pod, interface) =
            (sandbox.namespace.clone(), sandbox.pod.clone(), sandbox.ifname.clone());
        let request =
            Request::Assignment { namespace, pod, interface, seconds: self.config.seconds };
        let interface = match protocol::call(&self.config.agent, &request).map_err(later)? {
            Assignment::Granted(interface) => interface,
            Assignment::Refused(reason) => {
                crate::log::say(format_args!(
                    "tenantflow-cni: {} of {} is refused: {reason}",
                    sandbox.ifname,
                    sandbox.key()
                ));
                return self
                    .wire(sandbox, network.mtu, network, async |sandbox, _, _| {
                        self.result(sandbox.mac, &[], &[])
                    })
                    .await;
            }
        };
        let is_meant = match target {
            Target::Network(name) => !interface.is_routed && interface.network == *name,
            Target::Pool => interface.is_routed,
        };
        if !is_meant {
            return Err(Error::InvalidNetworkConfig(format!(
                "the pod's annotation has {} on another network",
                sandbox.ifname
            )));
        }
        sandbox.mac = Mac(interface.mac);
        sandbox.addresses = interface.addresses.iter().map(|it| it.0).collect();
        sandbox.provider = Some((interface.network.clone(), interface.is_routed));
        let finish = async |sandbox: &mut Sandbox, pod: &Netlink, link| {
            configure(pod, link, &interface).await.map_err(failed)?;
            keep_primary(pod, network).await.map_err(failed)?;
            self.plug(sandbox).await?;
            self.result(sandbox.mac, &interface.addresses, &[])
        };
        self.wire(sandbox, interface.mtu, network, finish).await
    }
}

/// What the pod sends from these addresses leaves by this interface, as port security asks.
async fn configure(pod: &Netlink, link: u32, interface: &Interface) -> anyhow::Result<()> {
    let table = TABLES + link;
    for &(address, length, _) in &interface.addresses {
        pod.add_address(link, address, length).await?;
    }
    for family in Family::ALL {
        let own = || interface.addresses.iter().filter(|it| Family::of(it.0) == family);
        let (Some(_), gateway) = (own().next(), own().find_map(|it| it.2)) else { continue };
        let subnets = interface.on_link.iter().filter_map(|it| it.parse::<Cidr>().ok());
        let hop = gateway.filter(|_| interface.is_routed);
        for to in subnets.filter(|it| it.family() == family).chain(hop.map(Cidr::from)) {
            for table in [MAIN_TABLE, table] {
                pod.add_link_route(link, table, to).await?;
            }
        }
        if let Some(hop) = hop {
            pod.add_neighbour(link, hop, ROUTER).await?;
        }
        if let Some(via) = gateway {
            pod.add_route(link, Route { table, to: Cidr::all(family), via, source: None }).await?;
        }
    }
    let sources: Vec<IpAddr> =
        interface.addresses.iter().map(|it| it.0).chain(interface.pairs.iter().copied()).collect();
    for source in sources {
        pod.add_source_rule(source, table).await?;
    }
    Ok(())
}

/// Multus' `default-route` deletes the first interface's default routes, in both families. These
/// routes keep its replies, and the way to Services.
async fn keep_primary(pod: &Netlink, network: &Network) -> anyhow::Result<()> {
    let Some((link, _)) = pod.link(PRIMARY).await? else { return Ok(()) };
    for address in pod.addresses(link).await? {
        let Some(default) = default_route(address, network) else { continue };
        let (table, family) = (TABLES + link, Family::of(address));
        let services = network.services.iter().filter_map(|it| it.parse::<Cidr>().ok());
        let services =
            services.filter(|it| it.family() == family).map(|to| Route { to, ..default });
        let present = pod.routes(link, family).await?;
        for route in services.chain([Route { table, ..default }]).filter(|it| !present.contains(it))
        {
            pod.add_route(link, route).await?;
        }
        pod.add_source_rule(address, table).await?;
    }
    Ok(())
}
