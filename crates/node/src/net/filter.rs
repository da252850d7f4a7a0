//! A traffic control filter that drops all that a device receives, before the host's stack sees it.
//!
//! The userspace datapath reads a device through a packet socket, which gets each frame before any
//! filter does. The kernel's datapath comes after the filters, so its devices must not have this one.

use anyhow::{Context, Result};
use futures_util::StreamExt;
use rtnetlink::packet_core::{
    DefaultNla, NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::packet_route::tc::{
    TcAttribute, TcBpfFlags, TcFilterBpfOption, TcHandle, TcMessage, TcOption,
};
use rustix::io::Errno;

use super::{Link, Netlink, unless};

const PRIORITY: u32 = 0x7466;
const ETH_P_ALL: u16 = 3;
const TCA_BPF_OPS_LEN: u16 = 4;
const TCA_BPF_OPS: u16 = 5;
const BPF_RET: u16 = 6;
const TC_ACT_SHOT: u32 = 2;

impl Netlink {
    /// Gives a port's device the filter if the datapath is the userspace one, and otherwise takes
    /// it away. It is no error if the device is gone.
    pub async fn filter_port(&self, name: &str, userspace: bool) -> Result<()> {
        let Some(Link { index, .. }) = self.link(name).await? else { return Ok(()) };
        let mut filter = TcMessage::with_index(index as i32);
        filter.header.parent = TcHandle { major: 0xffff, minor: TcHandle::MIN_INGRESS };
        filter.header.handle = 1.into();
        filter.header.info = PRIORITY << 16 | u32::from(ETH_P_ALL.to_be());
        filter.attributes.push(TcAttribute::Kind("bpf".to_owned()));
        if !userspace {
            // This fails in several ways where there is no filter, as is usual.
            let _ = self.ask(RouteNetlinkMessage::DelTrafficFilter(filter), 0).await;
            return Ok(());
        }

        // Open vSwitch deletes a port's `ingress` qdisc, but not this kind.
        let mut qdisc = TcMessage::with_index(index as i32);
        qdisc.header.parent = TcHandle::INGRESS;
        qdisc.header.handle = TcHandle { major: 0xffff, minor: 0 };
        qdisc.attributes.push(TcAttribute::Kind("clsact".to_owned()));

        // One instruction of classic BPF, which needs no module for an action.
        let program = [&BPF_RET.to_ne_bytes()[..], &[0, 0], &TC_ACT_SHOT.to_ne_bytes()].concat();
        let options = [
            TcFilterBpfOption::Other(DefaultNla::new(TCA_BPF_OPS_LEN, 1_u16.to_ne_bytes().into())),
            TcFilterBpfOption::Other(DefaultNla::new(TCA_BPF_OPS, program)),
            TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
        ];
        filter.attributes.push(TcAttribute::Options(options.map(TcOption::Bpf).into()));
        for message in [
            RouteNetlinkMessage::NewQueueDiscipline(qdisc),
            RouteNetlinkMessage::NewTrafficFilter(filter),
        ] {
            unless(Errno::EXIST, self.ask(message, NLM_F_CREATE | NLM_F_EXCL).await).with_context(
                || format!("cannot add a filter to {name}, which needs sch_ingress and cls_bpf"),
            )?;
        }
        Ok(())
    }

    /// Sends a request that `rtnetlink` cannot build.
    pub(super) async fn ask(
        &self,
        message: RouteNetlinkMessage,
        flags: u16,
    ) -> Result<(), rtnetlink::Error> {
        let mut request = NetlinkMessage::from(message);
        request.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
        let mut replies = self.0.clone().request(request)?;
        while let Some(reply) = replies.next().await {
            if let NetlinkPayload::Error(error) = reply.payload
                && error.code.is_some()
            {
                return Err(rtnetlink::Error::NetlinkError(error));
            }
        }
        Ok(())
    }
}
