//! Reads and restores the qdiscs by which the `bandwidth` plugin shapes a pod, on its veth's outer end.
//!
//! Open vSwitch deletes them when it takes a device on, and it does that again after each restart.

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use rtnetlink::packet_core::{DefaultNla, NLM_F_CREATE, NLM_F_EXCL, Nla};
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::packet_route::tc::{
    TcActionAttribute, TcActionMirrorOption, TcActionOption, TcAttribute, TcFilterU32Option,
    TcHandle, TcMessage, TcOption,
};
use serde::{Deserialize, Serialize};

use super::Netlink;

const TCA_OPTIONS: u16 = 2;
const ETH_P_ALL: u16 = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shaping {
    /// The options of the `tbf` that limits what goes to the pod, as the kernel gives them.
    tbf: Option<Vec<u8>>,
    /// The index of the `ifb` device to which all from the pod is redirected. Its own `tbf` stays.
    ifb: Option<u32>,
}

/// The qdiscs of all devices.
pub struct Qdiscs(Vec<TcMessage>);

impl Qdiscs {
    fn find(&self, link: u32, parent: TcHandle, kind: &str) -> Option<&TcMessage> {
        let kind = TcAttribute::Kind(kind.to_owned());
        self.0.iter().find(|TcMessage { header, attributes, .. }| {
            (header.index, header.parent) == (link as i32, parent) && attributes.contains(&kind)
        })
    }
}

fn options(message: &TcMessage) -> impl Iterator<Item = &TcOption> {
    message.attributes.iter().flat_map(|attribute| match attribute {
        TcAttribute::Options(options) => &options[..],
        _ => &[],
    })
}

fn redirects_to(filter: &TcMessage) -> Option<u32> {
    let action = options(filter).find_map(|option| match option {
        TcOption::U32(TcFilterU32Option::Action(actions)) => actions.first(),
        _ => None,
    })?;
    let mut options = action.attributes.iter().flat_map(|attribute| match attribute {
        TcActionAttribute::Options(options) => &options[..],
        _ => &[],
    });
    options.find_map(|option| match option {
        TcActionOption::Mirror(TcActionMirrorOption::Parms(mirror)) => Some(mirror.ifindex),
        _ => None,
    })
}

impl Netlink {
    pub async fn qdiscs(&self) -> Result<Qdiscs> {
        let qdiscs = self.0.qdisc().get().execute().try_collect().await;
        qdiscs.map(Qdiscs).context("cannot list qdiscs")
    }

    /// Adds to `known` what the device has, and to the device what it lacks of `known`.
    pub async fn keep_shaping(
        &self,
        link: u32,
        qdiscs: &Qdiscs,
        known: &mut Shaping,
    ) -> Result<()> {
        if let Some(tbf) = qdiscs.find(link, TcHandle::ROOT, "tbf") {
            known.tbf = options(tbf).next().map(|options| {
                let mut bytes = vec![0; options.value_len()];
                options.emit_value(&mut bytes);
                bytes
            });
        } else if let Some(options) = known.tbf.clone() {
            let options = TcAttribute::Other(DefaultNla::new(TCA_OPTIONS, options));
            self.add_qdisc(link, TcHandle::ROOT, 1, "tbf", Some(options)).await?;
        }

        // With a redirect ahead of it, the userspace datapath's filter would keep nothing from the host.
        if qdiscs.find(link, TcHandle::INGRESS, "clsact").is_some() {
            return Ok(());
        }
        if qdiscs.find(link, TcHandle::INGRESS, "ingress").is_some() {
            let filters = self.0.traffic_filter(link as i32).get().ingress().execute();
            if let Some(ifb) = filters.try_collect::<Vec<_>>().await?.iter().find_map(redirects_to)
            {
                known.ifb = Some(ifb);
                return Ok(());
            }
        } else if known.ifb.is_some() {
            self.add_qdisc(link, TcHandle::INGRESS, 0xffff, "ingress", None).await?;
        }
        // The plugin's DEL comes before ours, and deletes that device.
        let Some(ifb) = known.ifb.filter(|&ifb| qdiscs.find(ifb, TcHandle::ROOT, "tbf").is_some())
        else {
            return Ok(());
        };
        let filter = self.0.traffic_filter(link as i32).add().ingress().priority(1);
        let added = filter.protocol(ETH_P_ALL.to_be()).redirect(ifb)?.execute().await;
        added.context("cannot add a redirect")
    }

    async fn add_qdisc(
        &self,
        link: u32,
        parent: TcHandle,
        major: u16,
        kind: &str,
        options: Option<TcAttribute>,
    ) -> Result<()> {
        let mut qdisc = TcMessage::with_index(link as i32);
        qdisc.header.parent = parent;
        qdisc.header.handle = TcHandle { major, minor: 0 };
        qdisc.attributes.extend([TcAttribute::Kind(kind.to_owned())].into_iter().chain(options));
        let added =
            self.ask(RouteNetlinkMessage::NewQueueDiscipline(qdisc), NLM_F_CREATE | NLM_F_EXCL);
        added.await.with_context(|| format!("cannot add the qdisc {kind}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tenantflow_testkit::lab::Netns;

    use super::*;

    /// The plugin cannot shape what a pod sends on the userspace datapath, so this has no switch.
    #[test]
    fn what_the_bandwidth_plugin_set_up_comes_back() {
        let host = Netns::default();
        let pod = Netns::default();
        let interfaces = json!([{"name": "outer"}, {"name": "eth0", "sandbox": pod.path()}]);
        let network = json!({
            "cniVersion": "1.0.0", "name": "pods", "type": "bandwidth",
            "ingressRate": 8_000_000, "ingressBurst": 800_000, "egressRate": 4_000_000, "egressBurst": 400_000,
            "prevResult": {"cniVersion": "1.0.0", "interfaces": interfaces},
        });
        host.sh(&format!(
            "ip link add name outer up type veth peer name eth0 netns {}
             export CNI_COMMAND=ADD CNI_CONTAINERID=web CNI_IFNAME=eth0 CNI_PATH=/usr/lib/cni CNI_NETNS={}
             echo '{network}' | /usr/lib/cni/bandwidth",
            pod.process(),
            pod.path().display()
        ));
        let show = || {
            host.sh(r"tc qdisc show dev outer | sed 's/refcnt [0-9]*//'
                tc filter show dev outer ingress | grep -Eo 'protocol all|match [0/]+|mirred.*stolen'")
        };
        let mut known = Shaping::default();
        let mut keep = || {
            host.enter(|| {
                crate::process::runtime().unwrap().block_on(async {
                    let netlink = Netlink::open(None).unwrap();
                    let link = netlink.link("outer").await.unwrap().unwrap().index;
                    netlink
                        .keep_shaping(link, &netlink.qdiscs().await.unwrap(), &mut known)
                        .await
                        .unwrap();
                });
            });
        };
        let before = show();
        assert!(
            before.contains("rate 8Mbit") && before.contains("Redirect to device bwp"),
            "{before}"
        );
        keep();
        host.sh("tc qdisc del dev outer root; tc qdisc del dev outer ingress");
        for _ in 0..2 {
            keep();
            assert_eq!(show(), before);
        }
    }
}
