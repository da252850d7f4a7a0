//! A [`Testbed`] is a switch that holds a compiler's flows, and a [`TestConnection`] makes the
//! frames of one connection. A frame must arrive once, unchanged and at the right port, or nowhere.
//! Anything else fails the test.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU16, Ordering};

use tenantflow::compile::{Change, Compiler, Config};
use tenantflow::model::evaluate::Service;
use tenantflow::model::{Cluster, Family, Mac, Object, Protocol};
use tenantflow_testkit::ovs::{Endpoint, Frame, Segment, Switch};
use tenantflow_testkit::workload::{HOST, UPLINK};

/// What is behind a switch port: a local pod, the node, or something beyond the uplink.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Host {
    pub ofport: u16,
    pub mac: Mac,
    pub addresses: [IpAddr; 2],
}

impl Host {
    pub const fn new(ofport: u16, ipv4: [u8; 4], ipv6: [u16; 8]) -> Self {
        let ipv4 = std::net::Ipv4Addr::from_octets(ipv4);
        let ipv6 = std::net::Ipv6Addr::from_segments(ipv6);
        let mac = Mac([0x0a, 0x58, 0, 0, 0, ofport as u8]);
        Self { ofport, mac, addresses: [IpAddr::V4(ipv4), IpAddr::V6(ipv6)] }
    }

    pub fn end(self, family: Family) -> End {
        End::new(self.ofport, self.mac, self.addresses[usize::from(family == Family::V6)])
    }
}

/// One address of a [`Host`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct End {
    pub ofport: u16,
    pub at: Endpoint,
}

impl End {
    pub fn new(ofport: u16, mac: Mac, address: IpAddr) -> Self {
        Self { ofport, at: Endpoint { mac, address, port: 0 } }
    }

    /// An address beyond the uplink.
    pub fn remote(address: IpAddr) -> Self {
        Self::new(UPLINK, Mac([0x0a, 0x58, 0, 0, 0, UPLINK as u8]), address)
    }

    /// Where a pod or an outsider is, in a cluster whose pods have one attachment at most.
    pub fn find(cluster: &Cluster, address: IpAddr) -> Self {
        let pod = cluster.pods().find(|pod| pod.addresses.contains(&address));
        let port = pod.and_then(|pod| {
            cluster
                .attachments()
                .find(|own| own.namespace == pod.namespace && own.pod == pod.name)?
                .port
        });
        port.map_or(Self::remote(address), |port| Self::new(port.ofport, port.mac, address))
    }

    fn with_port(self, port: u16) -> Self {
        Self { at: self.at.with_port(port), ..self }
    }
}

/// A frame, with the port by which it comes and the one by which it is meant to leave.
#[derive(Debug, Clone)]
pub struct TestPacket {
    pub from: u16,
    pub to: u16,
    pub frame: Frame,
}

impl TestPacket {
    pub fn new(from: End, to: End, frame: impl FnOnce(Endpoint, Endpoint) -> Frame) -> Self {
        Self { from: from.ofport, to: to.ofport, frame: frame(from.at, to.at) }
    }
}

/// One connection, for which a test can make the frames of both ends.
#[derive(Debug, Clone, Copy)]
pub struct TestConnection {
    pub client: End,
    pub server: End,
    pub service: Service,
}

impl TestConnection {
    /// A connection from a client port that no other has lately had.
    pub fn new(client: End, server: End, service: Service) -> Self {
        static NEXT: AtomicU16 = AtomicU16::new(0);
        let client = client.with_port(0x8000 | NEXT.fetch_add(1, Ordering::Relaxed));
        let port = if let Service::Port(_, port) = service { port } else { 0 };
        Self { client, server: server.with_port(port), service }
    }

    pub fn tcp(client: End, server: End, port: u16) -> Self {
        Self::new(client, server, Service::Port(Protocol::Tcp, port))
    }

    pub fn udp(client: End, server: End, port: u16) -> Self {
        Self::new(client, server, Service::Port(Protocol::Udp, port))
    }

    /// The sender and the receiver of a request, and then those of a reply.
    pub fn directions(self) -> [(End, End); 2] {
        [(self.client, self.server), (self.server, self.client)]
    }

    /// The client's first frame, and the server's.
    pub fn handshake(self) -> [TestPacket; 2] {
        [Segment::Syn, Segment::SynAck].map(|segment| self.packet(segment))
    }

    /// A later frame of the client's, and one of the server's.
    pub fn established(self) -> [TestPacket; 2] {
        [Segment::ClientAck, Segment::ServerAck].map(|segment| self.packet(segment))
    }

    fn packet(self, segment: Segment) -> TestPacket {
        let is_reply = matches!(segment, Segment::SynAck | Segment::ServerAck);
        let (from, to) = self.directions()[usize::from(is_reply)];
        let [high, low] = self.client.at.port.to_be_bytes();
        TestPacket::new(from, to, |from, to| match self.service {
            Service::Port(Protocol::Tcp, _) => Frame::tcp(from, to, segment),
            Service::Port(Protocol::Udp, _) => Frame::udp(from, to, b"datagram"),
            Service::Port(Protocol::Sctp, _) => Frame::sctp(from, to),
            Service::Icmp(request) => {
                let message = if is_reply { request.reply() } else { request };
                Frame::icmp(from, to, [message.r#type, message.code], [high, low, 0, 1], b"echo")
            }
            Service::Other(protocol) => Frame::ip(from, to, protocol, &[0; 8]),
        })
    }
}

/// A switch that holds a compiler's flows.
pub struct Testbed {
    pub switch: Switch,
    pub compiler: Compiler,
}

impl Testbed {
    pub fn standalone(cluster: Cluster, node: &str) -> Self {
        Self::new(cluster, Config::standalone(node, UPLINK, HOST), "")
    }

    /// The switch also holds the flows of `host`.
    pub fn new(cluster: Cluster, config: Config, host: &str) -> Self {
        let pods =
            cluster.attachments().filter_map(|attachment| attachment.port).map(|port| port.ofport);
        let mut switch = Switch::new(pods.chain([UPLINK, HOST]));
        let compiler = Compiler::new(cluster, config).unwrap();
        switch.load(format_args!("{host}\n{}", compiler.dump()));
        Self { switch, compiler }
    }

    /// Changes the cluster, and sends the switch only the delta. Returns how many flows changed.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = Change>) -> usize {
        let update = self.compiler.apply(changes);
        assert_eq!(update.refused, []);
        self.switch.apply(&update.delta);
        update.delta.len()
    }

    pub fn put(&mut self, object: impl Into<Object>) {
        self.apply([Change::Put(object.into())]);
    }

    /// Whether the frame arrives. It must arrive once, unchanged and where it should, or nowhere.
    #[track_caller]
    pub fn delivers(&mut self, packet: &TestPacket) -> bool {
        let sent = self.switch.send(packet.from, &packet.frame);
        assert!(
            sent.is_empty() || sent == [(packet.to, packet.frame.clone())],
            "{packet:?}: {sent:?}"
        );
        !sent.is_empty()
    }

    /// Whether the connection opens. Its first reply must fare as its first request does.
    #[track_caller]
    pub fn opens(&mut self, conn: TestConnection) -> bool {
        let [request, reply] = conn.handshake();
        let opened = self.delivers(&request);
        assert_eq!(self.delivers(&reply), opened, "the reply of {conn:?}");
        opened
    }
}
