//! ADD for a secondary interface, which Multus delegates to this plugin.
//!
//! The controller allocates its addresses, and the agent passes them on. Source routing makes the pod send from
//! each address by the interface that has it.

use rscni_plugin::error::Error;
use rscni_plugin::types::CNIResult;
use tenantflow::model::{Cidr, Family, Mac};

use super::attachment::{Attachment, default_route};
use super::config::Target;
use super::error::{failed, later, warn};
use crate::net::{Link, MAIN_TABLE, Netlink, ROUTER, Route};
use crate::protocol::{Assignment, Interface, Network, Request};
use crate::sandbox::Sandbox;

/// Each interface has a routing table of its own in the pod, from this one up.
const TABLES: u32 = 0x7400;
/// What every runtime calls the interface on the pod network.
const PRIMARY: &str = "eth0";

impl Attachment<'_> {
    /// An error would have Multus take the pod's primary network down too. So an attachment that is
    /// refused succeeds, with an interface that has no address and leads nowhere.
    pub(super) async fn add_secondary(
        &self,
        target: &Target,
        mut sandbox: Sandbox,
        network: &Network,
    ) -> Result<CNIResult, Error> {
        let Sandbox { namespace, pod, ifname, .. } = sandbox.clone();
        let seconds = self.config.seconds;
        let request = Request::Assignment { namespace, pod, interface: ifname.clone(), seconds };
        let interface = match self.config.ask(&request).map_err(later)? {
            Assignment::Granted(interface) => interface,
            Assignment::Refused(reason) => {
                warn(format_args!("{ifname} of {} is refused: {reason}", sandbox.key()));
                let result = self.result(sandbox.mac, &[], &[]);
                return self.wire(sandbox, network.mtu, network, async |_, _, _| result).await;
            }
        };
        let is_meant = match target {
            Target::Network(name) => !interface.is_routed && interface.network == *name,
            Target::Pool => interface.is_routed,
        };
        if !is_meant {
            let cause = format!("the pod's annotation has {ifname} on another network");
            return Err(Error::InvalidNetworkConfig(cause));
        }
        sandbox.mac = Mac(interface.mac);
        sandbox.addresses = interface.addresses.iter().map(|&(address, ..)| address).collect();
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
        let mut own =
            interface.addresses.iter().filter(|(address, ..)| Family::of(*address) == family);
        if own.clone().next().is_none() {
            continue;
        }
        let gateway = own.find_map(|&(.., gateway)| gateway);
        let hop = gateway.filter(|_| interface.is_routed);
        for to in ranges_of(family, &interface.on_link).chain(hop.map(Cidr::from)) {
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
    let own = interface.addresses.iter().map(|(address, ..)| address);
    for &source in own.chain(&interface.pairs) {
        pod.add_source_rule(source, table).await?;
    }
    Ok(())
}

/// Multus' `default-route` deletes the first interface's default routes, in both families. These
/// routes keep its replies, and the way to Services.
async fn keep_primary(pod: &Netlink, network: &Network) -> anyhow::Result<()> {
    let Some(Link { index: link, .. }) = pod.link(PRIMARY).await? else { return Ok(()) };
    for address in pod.addresses(Some(link)).await? {
        let Some(default) = default_route(address, network) else { continue };
        let table = TABLES + link;
        let family = Family::of(address);
        let services = ranges_of(family, &network.services).map(|to| Route { to, ..default });
        let present = pod.routes(link, family).await?;
        let wanted = services.chain([Route { table, ..default }]);
        for route in wanted.filter(|route| !present.contains(route)) {
            pod.add_route(link, route).await?;
        }
        pod.add_source_rule(address, table).await?;
    }
    Ok(())
}

fn ranges_of(family: Family, texts: &[String]) -> impl Iterator<Item = Cidr> {
    let ranges = texts.iter().filter_map(|text| text.parse::<Cidr>().ok());
    ranges.filter(move |range| range.family() == family)
}
