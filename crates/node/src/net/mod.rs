//! Sets up devices, addresses and routes, by netlink.
//!
//! The bridge acts as a router. Pods and the host have their next hop's MAC as a permanent neighbour, so they
//! need no ARP or neighbour discovery.

#![expect(clippy::wildcard_enum_match_arm, reason = "netlink has many attributes, and we read few")]

mod filter;
mod interface;
mod offload;
mod shaping;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags};
use rtnetlink::packet_route::link::{InfoData, InfoVeth, LinkAttribute, LinkFlags, LinkMessage};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteProtocol, RouteScope,
};
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use rtnetlink::{Handle, IpVersion, LinkUnspec, LinkVeth, RouteMessageBuilder};
use rustix::io::Errno;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tenantflow::model::{Cidr, Family, Mac};

pub use shaping::Shaping;

/// The MAC of every pod's gateway, and the source of what the bridge delivers.
pub const ROUTER: Mac = Mac([0x0a, 0x74, 0x66, 0, 0, 1]);
pub const MAIN_TABLE: u32 = 254;

/// A connection to one network namespace.
pub struct Netlink(Handle);

/// A network device.
pub struct Link {
    pub index: u32,
    pub mac: Option<Mac>,
    /// `None` for the loopback device, whose MTU says nothing of any link.
    pub mtu: Option<u32>,
    /// Whether it is up, and so is the link that it is plugged into.
    pub has_carrier: bool,
}

impl From<LinkMessage> for Link {
    fn from(message: LinkMessage) -> Self {
        let has_carrier = message.header.flags.contains(LinkFlags::Up | LinkFlags::LowerUp);
        let mut link = Self { index: message.header.index, mac: None, mtu: None, has_carrier };
        let is_loopback = message.header.flags.contains(LinkFlags::Loopback);
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::Address(mac) => link.mac = mac.try_into().ok().map(Mac),
                LinkAttribute::Mtu(mtu) if !is_loopback => link.mtu = Some(mtu),
                _ => {}
            }
        }
        link
    }
}

/// A veth pair with one end for the bridge.
pub struct Veth<'a> {
    pub outer: &'a str,
    pub inner: &'a str,
    pub mac: Mac,
    pub mtu: u32,
    /// Where the inner end goes, if it does not stay.
    pub namespace: Option<&'a File>,
    pub userspace: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub table: u32,
    pub to: Cidr,
    pub via: IpAddr,
    pub source: Option<IpAddr>,
}

/// Runs `work` in a network namespace. A socket stays in the one where it was made.
fn within<T: Send>(
    namespace: Option<&File>,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let Some(namespace) = namespace else { return work() };
    let runtime = tokio::runtime::Handle::current();
    let enter = || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        let _runtime = runtime.enter();
        work()
    };
    std::thread::scope(|scope| scope.spawn(enter).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Turns one error of the kernel into `None`, as when a thing to add is there already.
fn unless<T>(errno: Errno, result: Result<T, rtnetlink::Error>) -> Result<Option<T>> {
    match result {
        Err(rtnetlink::Error::NetlinkError(error)) if -error.raw_code() == errno.raw_os_error() => {
            Ok(None)
        }
        result => Ok(Some(result?)),
    }
}

/// Has the host's network stack ignore the frames that arrive on a port's device.
///
/// The userspace datapath only listens on the device, so the stack would get each frame too, past all
/// policy. With no address and a reverse path check, it takes none but broadcasts from `0.0.0.0`. A veth
/// also gets a [filter] against those. An uplink cannot, as that would cut off the host's own VLANs.
fn ignore_incoming(device: &str) -> Result<()> {
    for (family, setting, value) in
        [("ipv4", "rp_filter", "1"), ("ipv4", "arp_ignore", "8"), ("ipv6", "disable_ipv6", "1")]
    {
        let folder = format!("/proc/sys/net/{family}");
        if fs::exists(&folder)? {
            let path = format!("{folder}/conf/{device}/{setting}");
            fs::write(&path, value).with_context(|| format!("cannot write {path}"))?;
        }
    }
    Ok(())
}

fn is_link_local(address: &IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

impl Netlink {
    pub fn open(namespace: Option<&File>) -> Result<Self> {
        let opened = within(namespace, rtnetlink::new_connection);
        let (connection, handle, _) = opened.context("cannot enter the network namespace")?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    pub async fn link(&self, name: &str) -> Result<Option<Link>> {
        let found = self.0.link().get().match_name(name).execute().try_next().await;
        Ok(unless(Errno::NODEV, found)?.flatten().map(Link::from))
    }

    pub async fn add_veth(&self, veth: &Veth<'_>) -> Result<()> {
        let mut inner =
            LinkUnspec::new_with_name(veth.inner).address(veth.mac.0.into()).mtu(veth.mtu);
        if let Some(namespace) = veth.namespace {
            inner = inner.setns_by_fd(namespace.as_raw_fd());
        }
        let pair = LinkVeth::new(veth.outer, veth.inner).mtu(veth.mtu);
        let pair = pair.set_info_data(InfoData::Veth(InfoVeth::Peer(inner.build())));
        let added = self.0.link().add(pair.build()).execute().await;
        added.with_context(|| format!("cannot add the interface {}", veth.inner))
    }

    /// Brings both ends up, and returns the inner one's index. `inside` is that end's namespace.
    pub async fn start_veth(&self, veth: &Veth<'_>, inside: &Self) -> Result<u32> {
        ignore_incoming(veth.outer)?;
        self.filter_port(veth.outer, veth.userspace).await?;
        if veth.userspace {
            let disabled = within(veth.namespace, || offload::disable_checksums(veth.inner));
            disabled.context("cannot turn checksum offload off")?;
        }
        for (side, name) in [(self, veth.outer), (inside, veth.inner)] {
            let up = LinkUnspec::new_with_name(name).mtu(veth.mtu).up().build();
            let started = side.0.link().set(up).execute().await;
            started.with_context(|| format!("cannot start {name}"))?;
        }
        Ok(inside.link(veth.inner).await?.context("the interface has gone")?.index)
    }

    /// Readies a device that is to be the bridge's alone.
    pub async fn start_uplink(&self, name: &str) -> Result<()> {
        let index = self.link(name).await?.context("there is no such device")?.index;
        let addresses = self.addresses(Some(index)).await?;
        if let Some(address) = addresses.iter().find(|address| !is_link_local(address)) {
            anyhow::bail!("the host would lose its address there, {address}");
        }
        ignore_incoming(name)?;
        Ok(self.0.link().set(LinkUnspec::new_with_index(index).up().build()).execute().await?)
    }

    /// It is no error if the device is gone already.
    pub async fn delete_link(&self, name: &str) -> Result<()> {
        if let Some(Link { index, .. }) = self.link(name).await? {
            unless(Errno::NODEV, self.0.link().del(index).execute().await)?;
        }
        Ok(())
    }

    /// Adds an address that can be used at once.
    pub async fn add_address(&self, link: u32, address: IpAddr, length: u8) -> Result<()> {
        let mut request = self.0.address().add(link, address, length).replace();
        request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
        request.execute().await.with_context(|| format!("cannot add the address {address}"))
    }

    /// Deletes all of a device's addresses but these and its link-local ones.
    pub async fn keep_addresses(&self, link: u32, kept: &[IpAddr]) -> Result<()> {
        let request = self.0.address().get().set_link_index_filter(link);
        for message in request.execute().try_collect::<Vec<_>>().await? {
            let is_stale = |attribute: &AddressAttribute| {
                matches!(attribute, AddressAttribute::Address(address)
                    if !kept.contains(address) && !is_link_local(address))
            };
            if message.attributes.iter().any(is_stale) {
                unless(Errno::ADDRNOTAVAIL, self.0.address().del(message).execute().await)?;
            }
        }
        Ok(())
    }

    /// The device that has this address, if one has it.
    pub async fn link_at(&self, address: IpAddr) -> Result<Option<Link>> {
        let request = self.0.address().get().set_address_filter(address);
        let found: Vec<_> = request.execute().try_collect().await?;
        let Some(index) = found.first().map(|message| message.header.index) else {
            return Ok(None);
        };
        Ok(self.0.link().get().match_index(index).execute().try_next().await?.map(Link::from))
    }

    /// Those of one device, or of all.
    pub async fn addresses(&self, link: Option<u32>) -> Result<Vec<IpAddr>> {
        let mut request = self.0.address().get();
        if let Some(link) = link {
            request = request.set_link_index_filter(link);
        }
        let messages: Vec<_> = request.execute().try_collect().await?;
        let attributes = messages.into_iter().flat_map(|message| message.attributes);
        Ok(Vec::from_iter(attributes.filter_map(|attribute| match attribute {
            AddressAttribute::Address(address) => Some(address),
            _ => None,
        })))
    }

    pub async fn add_neighbour(&self, link: u32, address: IpAddr, mac: Mac) -> Result<()> {
        let request = self.0.neighbours().add(link, address).link_layer_address(&mac.0).replace();
        request.execute().await.with_context(|| format!("cannot add the neighbour {address}"))
    }

    /// Fails if another route to the same place is there.
    pub async fn add_route(&self, link: u32, route: Route) -> Result<()> {
        let added = self.0.route().add(route.message(link)?).execute().await;
        added.with_context(|| format!("cannot add a route to {}", route.to))
    }

    /// Takes the place of the route to the same place, with no moment between them.
    pub async fn replace_route(&self, link: u32, route: Route) -> Result<()> {
        let added = self.0.route().add(route.message(link)?).replace().execute().await;
        added.with_context(|| format!("cannot change the route to {}", route.to))
    }

    /// A route with no gateway. One that is there already stays.
    pub async fn add_link_route(&self, link: u32, table: u32, to: Cidr) -> Result<()> {
        let route =
            RouteMessageBuilder::<IpAddr>::new().destination_prefix(to.first(), to.length())?;
        let route = route.output_interface(link).table_id(table).scope(RouteScope::Link).build();
        let added = unless(Errno::EXIST, self.0.route().add(route).execute().await);
        added.map(drop).with_context(|| format!("cannot add a route to {to}"))
    }

    /// Has what is sent from this address look in this table first.
    pub async fn add_source_rule(&self, source: IpAddr, table: u32) -> Result<()> {
        let rule = self.0.rule().add().table_id(table).priority(100).action(RuleAction::ToTable);
        let added = match source {
            IpAddr::V4(source) => rule.v4().source_prefix(source, 32).execute().await,
            IpAddr::V6(source) => rule.v6().source_prefix(source, 128).execute().await,
        };
        unless(Errno::EXIST, added).map(drop).context("cannot add a routing rule")
    }

    pub async fn delete_route(&self, link: u32, route: Route) -> Result<()> {
        unless(Errno::SRCH, self.0.route().del(route.message(link)?).execute().await).map(drop)
    }

    /// The static routes with a gateway that lead by a device.
    pub async fn routes(&self, link: u32, family: Family) -> Result<BTreeSet<Route>> {
        let all = RouteMessageBuilder::<IpAddr>::new()
            .destination_prefix(Cidr::all(family).first(), 0)?;
        let mut request = self.0.route().get(all.build());
        request.message_mut().attributes.clear();
        let messages: Vec<_> = request.execute().try_collect().await?;
        Ok(messages.iter().filter_map(|message| Route::read(message, link, family)).collect())
    }

    /// Has the packets that the host sends with this mark under this mask look in the table first.
    /// No other rule may lead there, and with `None` none does.
    pub async fn set_mark_rule(
        &self,
        family: Family,
        table: u32,
        mark: Option<(u32, u32)>,
    ) -> Result<()> {
        let version = if family == Family::V4 { IpVersion::V4 } else { IpVersion::V6 };
        let rules: Vec<RuleMessage> = self.0.rule().get(version).execute().try_collect().await?;
        let is_wanted = |rule: &RuleMessage| {
            mark.is_some_and(|(mark, _)| rule.attributes.contains(&RuleAttribute::FwMark(mark)))
        };
        let ours =
            rules.into_iter().filter(|rule| rule.attributes.contains(&RuleAttribute::Table(table)));
        let (wanted, stale): (Vec<_>, Vec<_>) = ours.partition(is_wanted);
        if let Some((mark, mask)) = mark.filter(|_| wanted.is_empty()) {
            let rule = self.0.rule().add().input_interface("lo").table_id(table).priority(101);
            let mut rule = rule.fw_mark(mark).action(RuleAction::ToTable);
            rule.message_mut().attributes.push(RuleAttribute::FwMask(mask));
            let added = match family {
                Family::V4 => rule.v4().execute().await,
                Family::V6 => rule.v6().execute().await,
            };
            added.context("cannot add a routing rule")?;
        }
        for rule in stale {
            let deleted = unless(Errno::NOENT, self.0.rule().del(rule).execute().await);
            deleted.context("cannot delete a routing rule")?;
        }
        Ok(())
    }
}

impl Route {
    fn message(self, link: u32) -> Result<RouteMessage> {
        let route = RouteMessageBuilder::<IpAddr>::new()
            .destination_prefix(self.to.first(), self.to.length())?;
        let route = route.gateway(self.via)?.onlink().output_interface(link).table_id(self.table);
        Ok(match self.source {
            Some(source) => route.pref_source(source)?.build(),
            None => route.build(),
        })
    }

    fn read(message: &RouteMessage, link: u32, family: Family) -> Option<Self> {
        let ip = |address: &RouteAddress| match *address {
            RouteAddress::Inet(address) => Some(IpAddr::from(address)),
            RouteAddress::Inet6(address) => Some(IpAddr::from(address)),
            _ => None,
        };
        let mut table = message.header.table.into();
        let mut to = Cidr::all(family).first();
        let (mut via, mut source) = (None, None);
        let mut is_ours = false;
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Table(id) => table = *id,
                RouteAttribute::Destination(address) => to = ip(address)?,
                RouteAttribute::Gateway(address) => via = ip(address),
                RouteAttribute::PrefSource(address) => source = ip(address),
                RouteAttribute::Oif(index) => is_ours = *index == link,
                _ => {}
            }
        }
        let to = Cidr::new(to, message.header.destination_prefix_length).ok()?;
        let is_ours = is_ours && message.header.protocol == RouteProtocol::Static;
        is_ours.then_some(Self { table, to, via: via?, source })
    }
}
