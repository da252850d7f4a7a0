//! Reads how another plugin has set a pod's interface up, and sets another device up in the same way.
//!
//! A device loses all of this when it moves to another network namespace.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use futures_util::TryStreamExt;
use rtnetlink::packet_core::NLM_F_CREATE;
use rtnetlink::packet_route::RouteNetlinkMessage::{NewAddress, NewNeighbour, NewRoute};
use rtnetlink::packet_route::address::{AddressAttribute, AddressFlags, AddressMessage};
use rtnetlink::packet_route::link::{InfoKind, LinkAttribute, LinkInfo};
use rtnetlink::packet_route::neighbour::{NeighbourMessage, NeighbourState};
use rtnetlink::packet_route::route::{RouteAttribute, RouteFlags, RouteMessage, RouteType};
use rtnetlink::{LinkUnspec, RouteMessageBuilder};
use rustix::io::Errno;
use tenantflow::model::Mac;

use super::{Link, Netlink, ignore_incoming, is_link_local, offload, unless, within};

/// One end of a veth pair in a pod, with all that has been set on it.
#[derive(Clone)]
pub struct Interface {
    name: String,
    index: u32,
    pub mac: Mac,
    pub mtu: u32,
    /// The index of the other end, in its own namespace.
    pub peer: u32,
    addresses: Vec<AddressMessage>,
    routes: Vec<RouteMessage>,
    neighbours: Vec<NeighbourMessage>,
    sysctls: Vec<(PathBuf, Vec<u8>)>,
}

impl Netlink {
    /// `namespace` is the one that this is connected to.
    pub async fn read_interface(&self, namespace: &File, name: &str) -> Result<Interface> {
        let found = self.0.link().get().match_name(name).execute().try_next().await;
        let message = unless(Errno::NODEV, found)?
            .flatten()
            .with_context(|| format!("the pod has no interface {name}"))?;
        let (mut is_veth, mut peer) = (false, None);
        for attribute in &message.attributes {
            match attribute {
                LinkAttribute::LinkInfo(infos) => {
                    is_veth = infos.contains(&LinkInfo::Kind(InfoKind::Veth))
                }
                LinkAttribute::Link(index) => peer = Some(*index),
                _ => {}
            }
        }
        let (Link { index, mac: Some(mac), mtu: Some(mtu), .. }, Some(peer), true) =
            (Link::from(message), peer, is_veth)
        else {
            bail!("the pod's {name} is no veth, so it cannot be put through the bridge");
        };

        let mut addresses: Vec<_> =
            self.0.address().get().set_link_index_filter(index).execute().try_collect().await?;
        // The kernel makes that one by itself.
        let is_automatic = |attribute: &_| matches!(attribute, AddressAttribute::Address(address) if is_link_local(address));
        addresses.retain(|address| !address.attributes.iter().any(is_automatic));

        let all = self.0.route().get(RouteMessageBuilder::<std::net::IpAddr>::new().build());
        let mut routes: Vec<_> = all.execute().try_collect().await?;
        routes.retain(|route| {
            route.header.kind == RouteType::Unicast
                && route.attributes.iter().any(|attribute| match attribute {
                    RouteAttribute::MultiPath(hops) => {
                        hops.iter().any(|hop| hop.interface_index == index)
                    }
                    other => *other == RouteAttribute::Oif(index),
                })
        });
        // A gateway must be reachable before a route can name it.
        routes.sort_by_key(|route| {
            route.attributes.iter().any(|attribute| {
                matches!(
                    attribute,
                    RouteAttribute::Gateway(_)
                        | RouteAttribute::Via(_)
                        | RouteAttribute::MultiPath(_)
                )
            })
        });

        let mut neighbours: Vec<_> = self.0.neighbours().get().execute().try_collect().await?;
        neighbours.retain(|neighbour| {
            (neighbour.header.ifindex, neighbour.header.state) == (index, NeighbourState::Permanent)
        });

        let folders = ["ipv4", "ipv6"].map(|family| format!("/proc/sys/net/{family}/conf/{name}"));
        let files =
            || folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let sysctls = within(Some(namespace), || {
            Ok(files().filter_map(|path| Some((path.clone(), fs::read(path).ok()?))).collect())
        })?;
        Ok(Interface {
            name: name.to_owned(),
            index,
            mac,
            mtu,
            peer,
            addresses,
            routes,
            neighbours,
            sysctls,
        })
    }

    /// Sets up the device that has the interface's name now, and starts it.
    pub async fn write_interface(&self, namespace: &File, interface: &Interface) -> Result<()> {
        let Interface { name, addresses, routes, neighbours, sysctls, .. } = interface.clone();
        let changed = |(path, value): &&(PathBuf, Vec<u8>)| {
            fs::read(path).is_ok_and(|present| present != *value)
        };
        within(Some(namespace), || {
            sysctls.iter().filter(changed).try_for_each(|(path, value)| fs::write(path, value))
        })
        .with_context(|| format!("cannot set the sysctls of {name}"))?;
        self.0.link().set(LinkUnspec::new_with_name(&name).up().build()).execute().await?;
        let index = self.link(&name).await?.context("the interface has gone")?.index;

        let addresses = addresses.into_iter().map(|mut address| {
            address.header.index = index;
            address.attributes.retain(|attribute| !matches!(attribute, AddressAttribute::Flags(_)));
            // The routes follow as they were, and `ptp` has deleted that of the prefix.
            address
                .attributes
                .push(AddressAttribute::Flags(AddressFlags::Nodad | AddressFlags::Noprefixroute));
            NewAddress(address)
        });
        let routes = routes.into_iter().map(|mut route| {
            route.header.flags &= RouteFlags::Onlink;
            route.attributes.retain(|attribute| !matches!(attribute, RouteAttribute::CacheInfo(_)));
            for attribute in &mut route.attributes {
                if let RouteAttribute::Oif(device) = attribute {
                    *device = index;
                } else if let RouteAttribute::MultiPath(hops) = attribute {
                    for hop in hops.iter_mut().filter(|hop| hop.interface_index == interface.index)
                    {
                        hop.interface_index = index;
                    }
                }
            }
            NewRoute(route)
        });
        let neighbours = neighbours.into_iter().map(|mut neighbour| {
            neighbour.header.ifindex = index;
            NewNeighbour(neighbour)
        });
        for message in addresses.chain(routes).chain(neighbours) {
            let added = unless(Errno::EXIST, self.ask(message, NLM_F_CREATE).await);
            added.with_context(|| format!("cannot give {name} its addresses and routes again"))?;
        }
        Ok(())
    }

    /// Stops a device, renames it and moves it to another namespace.
    pub async fn move_link(
        &self,
        name: &str,
        new_name: &str,
        namespace: &File,
        there: &Self,
    ) -> Result<()> {
        let moved = async {
            // On the way it has a name that neither namespace uses, as both may have an `eth0`.
            let index = self.link(name).await?.context("there is no such device")?.index;
            let passing = if name.len() > new_name.len() { name } else { new_name };
            self.0.link().set(LinkUnspec::new_with_index(index).down().build()).execute().await?;
            self.0
                .link()
                .set(LinkUnspec::new_with_index(index).name(passing.to_owned()).build())
                .execute()
                .await?;
            self.0
                .link()
                .set(LinkUnspec::new_with_index(index).setns_by_fd(namespace.as_raw_fd()).build())
                .execute()
                .await?;
            let index = there.link(passing).await?.context("it has gone")?.index;
            anyhow::Ok(
                there
                    .0
                    .link()
                    .set(LinkUnspec::new_with_index(index).name(new_name.to_owned()).build())
                    .execute()
                    .await?,
            )
        };
        moved.await.with_context(|| format!("cannot move the device {name}"))
    }

    /// Readies one end of another plugin's veth to be the bridge's alone. `peer` is the index of the other end.
    pub async fn start_network_port(&self, name: &str, peer: u32, userspace: bool) -> Result<()> {
        ignore_incoming(name)?;
        self.filter_port(name, userspace).await?;
        if userspace {
            let peer = self.0.link().get().match_index(peer).execute().try_next().await?;
            for attribute in peer.iter().flat_map(|peer| &peer.attributes) {
                if let LinkAttribute::IfName(peer) = attribute {
                    offload::disable_checksums(peer).context("cannot turn checksum offload off")?;
                }
            }
        }
        Ok(self.0.link().set(LinkUnspec::new_with_name(name).up().build()).execute().await?)
    }
}
