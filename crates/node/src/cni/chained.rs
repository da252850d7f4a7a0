//! ADD in policy-only mode, which puts an interface that another plugin has made through the bridge.
//!
//! ```text
//! before:  pod eth0 ════════════════════════════════ vethX, the other plugin's
//! after:   pod eth0 ══ tf… ─▶ our bridge ◀─ tn… ════ vethX
//! ```
//!
//! The pod's end of the other plugin's veth moves to the host and becomes the *network port*, `tn…`. A new veth takes its
//! place, with the same MAC, addresses and routes. So the other plugin's device keeps its routes, its Linux bridge and its
//! filters, and the pod has no way to it but through policy.

use std::fs::File;

use rscni_plugin::error::Error;
use rscni_plugin::types::CNIResult;

use super::attachment::{Attachment, enter};
use super::error::{failed, later, warn};
use crate::net::{Netlink, Veth};
use crate::protocol::{Network, Request};
use crate::sandbox::{Sandbox, network_port};

impl Attachment<'_> {
    /// If this fails, the pod keeps an interface that leads nowhere. The other plugin's DEL reads its addresses from that.
    pub async fn add_chained(
        &self,
        mut sandbox: Sandbox,
        network: &Network,
    ) -> Result<CNIResult, Error> {
        let invalid =
            |cause: &str| Error::InvalidNetworkConfig(format!("in policy-only mode, {cause}"));
        let result = self
            .config
            .network
            .prev_result
            .clone()
            .ok_or_else(|| invalid("this plugin must follow another"))?;
        let addresses = self.addresses_in(&result);
        if addresses.is_empty() {
            return Err(invalid(&format!(
                "an earlier plugin must give {} an address",
                sandbox.ifname
            )));
        }
        let policy =
            Request::Policy { namespace: sandbox.namespace.clone(), seconds: self.config.seconds };
        self.config.ask::<()>(&policy).map_err(later)?;

        let namespace = self.namespace()?;
        let (host, pod) = (Netlink::open(None).map_err(failed)?, enter(&namespace)?);
        let record = self.config.records.lock(&self.port).map_err(failed)?;
        // The second of two calls for one interface must not undo the first.
        if host.link(&self.port).await.map_err(failed)?.is_some() {
            return Err(failed(anyhow::anyhow!(
                "{} goes through the bridge already",
                sandbox.ifname
            )));
        }
        let interface = pod.read_interface(&namespace, &sandbox.ifname).await.map_err(failed)?;
        (sandbox.mac, sandbox.netns) = (interface.mac, Some(self.config.netns.to_owned()));
        record.write(&sandbox).unwrap_or_else(warn);

        let (ifname, outside, userspace) =
            (sandbox.ifname.clone(), network_port(&self.port), network.userspace);
        let veth = Veth {
            outer: &self.port,
            inner: &ifname,
            mac: interface.mac,
            mtu: interface.mtu,
            namespace: Some(&namespace),
            userspace,
        };
        let wired = async {
            pod.move_link(&ifname, &outside, &File::open("/proc/self/ns/net")?, &host).await?;
            host.add_veth(&veth).await?;
            pod.write_interface(&namespace, &interface).await?;
            host.start_veth(&veth, &pod).await?;
            host.start_network_port(&outside, interface.peer, userspace).await
        };
        sandbox.addresses = addresses;
        let outcome = async {
            wired.await.map_err(failed)?;
            self.plug(&sandbox).await
        }
        .await;
        match &outcome {
            Ok(()) => record.write(&sandbox).unwrap_or_else(warn),
            Err(_) => self.remove(Some(&record)).await.unwrap_or_else(|error| {
                warn(format_args!("cannot undo the failed ADD, which DEL will: {error}"))
            }),
        }
        outcome.map(|()| result)
    }
}
