//! Tests `domainNames` rules, with a resolver that runs in a pod.
//!
//! The resolver reads each answer's TTL and addresses from the name, so a test chooses both by what it asks for.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};

use hickory_proto::op::{Message, OpCode, Query};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{Name, RData, Record, RecordType};
use tenantflow_testkit::lab::{AGENT, serve};

use super::*;

pub const RESOLVER: [&str; 2] = ["10.96.0.10", "fd96::a"];

pub const FLAGS: &str = "--dns-grace 0 --resolver shop/service-10-96-0-10";

/// Each alias with its target, and whether the answer goes on to say what that has.
const ALIASES: [(&str, &str, bool); 9] = [
    ("split.example.com", "twice.example.net", false),
    ("twice.example.net", "200.11.example.net", false),
    ("known.example.com", "200.14.example.net", false),
    ("200.12.example.com.shop.svc.cluster.local", "200.12.example.com", true),
    ("200.13.example.com.example.org", "200.13.example.com", true),
    ("external.shop.svc.cluster.local", "200.13.example.com.example.org", true),
    ("example.org.shop.svc.cluster.local", "200.13.example.org.example.com", true),
    ("partner.shop.svc.cluster.local", "200.10.example.com", true),
    ("bare.example.org", "200.13.example.com", false),
];

/// `TTL.N.anything` has the addresses `198.18.0.0 + N` and `2001:db8::N`.
pub fn addresses(number: u16) -> [IpAddr; 2] {
    let [high, low] = number.to_be_bytes();
    [[198, 18, high, low].into(), [0x2001, 0xdb8, 0, 0, 0, 0, 0, number].into()]
}

/// A name with the label `big` has 300 more addresses, which take four fragments.
fn respond(query: &[u8]) -> Vec<u8> {
    let query = Message::from_vec(query).unwrap();
    let mut name = query.queries[0].name().clone();
    let mut response = Message::response(query.metadata.id, OpCode::Query);
    response.add_queries(query.queries);
    while let Some(&(_, target, goes_on)) =
        ALIASES.iter().find(|(alias, ..)| name.to_ascii() == format!("{alias}."))
    {
        let target = Name::from_ascii(format!("{target}.")).unwrap();
        response.add_answer(Record::from_rdata(name, 200, RData::CNAME(CNAME(target.clone()))));
        if !goes_on {
            return response.to_vec().unwrap();
        }
        name = target;
    }
    let text = name.to_ascii();
    let numbers = Vec::from_iter(text.split('.').map_while(|label| label.parse::<u16>().ok()));
    let more =
        (60_000..60_300).filter(|_| text.contains(".big.")).map(|number| addresses(number)[0]);
    let record =
        |address: IpAddr| Record::from_rdata(name.clone(), numbers[0].into(), RData::from(address));
    response.add_answers(more.chain(addresses(numbers[1])).map(record));
    response.to_vec().unwrap()
}

fn framed(message: Vec<u8>) -> Vec<u8> {
    [(message.len() as u16).to_be_bytes().to_vec(), message].concat()
}

fn unframe(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message)?;
    Ok(message)
}

pub fn run_resolver(pod: &Pod) {
    let (socket, listener) = pod
        .netns
        .enter(|| (UdpSocket::bind("[::]:53").unwrap(), TcpListener::bind("[::]:53").unwrap()));
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            socket.send_to(&respond(&query[..length]), client).unwrap();
        }
    });
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            stream.set_nodelay(true).unwrap();
            thread::spawn(move || {
                while let Ok(query) = unframe(&mut stream) {
                    let response = framed(respond(&query));
                    for chunk in response.chunks(20) {
                        let _ = stream.write_all(chunk);
                    }
                }
            });
        }
    });
}

/// Runs the resolver on the second node, and an outside that has the names' addresses.
pub fn set_up(lab: &Lab) -> Pod {
    let dns = lab.run(1, "shop/dns");
    run_resolver(&dns);
    lab.expose_at(RESOLVER.map(ip), [53, 53], &dns.addresses);
    lab.api.netns.sh("ip route add local 198.18.0.0/16 dev lo
        for n in $(seq 20); do ip address add 2001:db8::$(printf %x $n) dev lo nodad; done");
    serve(&lab.api.netns, "outside");
    dns
}

/// Lets the pods `web` reach the resolver and these names, and nothing else.
pub fn policy(names: &[&str]) -> Value {
    let resolver = json!({"pods": {"namespaceSelector": {}, "podSelector": app("dns")}});
    let rules = [
        json!({"action": "Allow", "to": [resolver, {"domainNames": names}]}),
        json!({"action": "Deny", "to": [{"networks": ["0.0.0.0/0", "::/0"]}]}),
    ];
    let subject = json!({"pods": {"namespaceSelector": {}, "podSelector": app("web")}});
    admin_policy("names", json!({"priority": 1, "subject": subject, "egress": rules}))
}

pub fn open_connection(from: &Pod, to: IpAddr) -> Connection {
    let mut connection = None;
    until(&format!("a connection to {to} opens"), || {
        connection = Connection::open(&from.netns, (to, 80));
        connection.is_some()
    });
    connection.unwrap()
}

pub fn goes_on(connection: &mut Connection) {
    assert!(connection.ask(1, PATIENCE).unwrap().starts_with("outside"));
}

/// A connection to the resolver.
pub fn connect(pod: &Pod) -> TcpStream {
    let stream = pod.netns.enter(|| TcpStream::connect((ip(RESOLVER[0]), 53))).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

pub fn ask_by_tcp(stream: &mut TcpStream, name: &str) -> io::Result<()> {
    stream.write_all(&framed(query(name)))?;
    unframe(stream).map(drop)
}

/// Sends one query, which must be answered.
#[track_caller]
pub fn ask_once(pod: &Pod, server: &str, name: &str) {
    let socket = udp(&pod.netns, 0);
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.send_to(&query(name), (ip(server), 53)).unwrap();
    assert!(receive(&socket).is_some(), "the answer for {name} is lost");
}

/// Sends one datagram to the outside, which must arrive. Each thread needs a port of its own.
#[track_caller]
pub fn first_arrives(from: &Pod, outside: &Netns, to: IpAddr, port: u16) {
    let receiver = udp(outside, port);
    receiver.set_read_timeout(Some(PATIENCE)).unwrap();
    udp(&from.netns, 0).send_to(b"first", (to, port)).unwrap();
    assert!(receive(&receiver).is_some(), "the first datagram to {to} is lost");
}

fn query(name: &str) -> Vec<u8> {
    let mut message = Message::query();
    message.add_query(Query::query(Name::from_ascii(name).unwrap(), RecordType::A));
    message.to_vec().unwrap()
}

pub fn resolve(pod: &Pod, server: IpAddr, name: &str) {
    let socket = udp(&pod.netns, 0);
    until(&format!("{name} resolves"), || {
        socket.send_to(&query(name), (server, 53)).unwrap();
        receive(&socket).is_some()
    });
}

#[test]
fn an_address_counts_from_before_its_answer_until_its_ttl_and_for_its_connections() {
    let mut lab = start(FLAGS, false);
    lab.define_kinds();
    let web = lab.run(0, "shop/web");
    let dns = set_up(&lab);
    opens(&web, &addresses(1), 80);
    lab.api.apply(policy(&["*.example.com"]));
    closes(&web, &addresses(1), 80);

    // The very first datagram after the answer arrives.
    let receiver = udp(&lab.api.netns, 7000);
    let sender = udp(&web.netns, 0);
    receiver.set_read_timeout(Some(PATIENCE)).unwrap();
    let first_arrives = |number| {
        for address in addresses(number) {
            sender.send_to(b"first", (address, 7000)).unwrap();
            assert!(receive(&receiver).is_some(), "{address}");
        }
    };
    for (number, resolver) in (1..).zip(RESOLVER) {
        resolve(&web, ip(resolver), &format!("200.{number}.Example.com"));
        first_arrives(number);
    }
    ask_by_tcp(&mut connect(&web), "200.3.example.com").unwrap();
    first_arrives(3);

    // Another name counts for nothing, and nor does another server's answer.
    resolve(&web, ip(RESOLVER[0]), "200.4.example.org");
    resolve(&web, dns.addresses[0], "200.4.example.com");
    let impostor = ["10.96.0.11", "fd96::b"].map(ip);
    lab.expose_at(impostor, [53, 53], &dns.addresses);
    resolve(&web, impostor[1], "200.4.example.com");
    assert!(is_closed(&web.netns, &addresses(4), 80));

    let mut connections = None;
    until("both open within the TTL", || {
        resolve(&web, ip(RESOLVER[0]), "2.5.example.com");
        resolve(&web, ip(RESOLVER[0]), "1.6.example.com");
        first_arrives(5);
        connections = addresses(5)
            .into_iter()
            .map(|address| Connection::open(&web.netns, (address, 80)))
            .collect::<Option<Vec<_>>>();
        connections.is_some()
    });
    let mut connections = connections.unwrap();
    closes(&web, &addresses(5), 80);
    until("the unused addresses are forgotten", || metric(&lab, 0, "dns_addresses") == 8);
    lab.nodes[0].restart(AGENT);
    lab.nodes[0].await_ready();
    assert!(is_closed(&web.netns, &addresses(5), 80));
    opens(&web, &addresses(1), 80);
    for connection in &mut connections {
        assert!(connection.ask(1, PATIENCE).unwrap().starts_with("outside"));
    }
    first_arrives(5);

    // Policy still cuts them.
    lab.api.apply(policy(&["200.1.example.com"]));
    closes(&web, &addresses(2), 80);
    for connection in &mut connections {
        assert!(connection.ask(1, SILENCE).is_err());
    }
    opens(&web, &addresses(1), 80);
}

#[test]
fn an_answer_in_fragments_arrives_and_counts() {
    let lab = start(FLAGS, false);
    lab.define_kinds();
    let [web, other] = ["shop/web", "shop/other"].map(|name| lab.run(0, name));
    let _dns = set_up(&lab);
    lab.api.apply(policy(&["*.example.com"]));
    closes(&web, &addresses(1), 80);
    for (number, resolver) in (1..).zip(RESOLVER) {
        resolve(&other, ip(resolver), "200.9.example.org");
        ask_once(&other, resolver, "200.9.big.example.org");
        ask_once(&web, resolver, &format!("200.{number}.big.example.com"));
        for address in addresses(number) {
            first_arrives(&web, &lab.api.netns, address, 7000);
        }
    }
}

#[test]
fn aliases_and_earlier_answers_count_and_no_tenant_plants_or_crowds_out_anothers() {
    let lab = start(&format!("{FLAGS} --dns-rate 200"), false);
    lab.define_kinds();
    let [web, blog] = ["shop/web", "blog/web"].map(|name| lab.run(0, name));
    lab.api.apply(policy(&["*.example.com"]));
    until("the missing resolver is reported", || {
        let events = lab.api.kubectl("get events -A --field-selector reason=NoResolver", "");
        events.contains("adminnetworkpolicy/names") && events.contains("shop/service-10-96-0-10")
    });
    lab.api.kubectl("delete adminnetworkpolicy names", "");
    let _dns = set_up(&lab);
    let ask = |pod, name: &str| resolve(pod, ip(RESOLVER[0]), name);
    let is_open = |pod, number| {
        for address in addresses(number) {
            first_arrives(pod, &lab.api.netns, address, 7000);
        }
    };

    // What a pod was told before it had a rule counts, and its connection to the resolver goes on.
    opens(&web, &addresses(1), 80);
    ask(&web, "200.1.example.com");
    let mut stream = connect(&web);
    ask_by_tcp(&mut stream, "200.2.example.com").unwrap();
    let mut connections = addresses(4).map(|address| open_connection(&web, address));
    lab.api.apply(policy(&["*.example.com"]));
    closes(&web, &addresses(3), 80);
    for connection in &mut connections {
        ask(&web, "10.4.example.com");
        goes_on(connection);
    }
    ask_by_tcp(&mut stream, "200.3.example.com").unwrap();
    for number in 1..=3 {
        is_open(&web, number);
    }

    // A target counts after its alias or before it, and so does the target of a search path's alias.
    for name in ["split.example.com", "twice.example.net", "200.11.example.net"] {
        ask(&web, name);
    }
    ask(&web, "200.14.example.net");
    assert!(is_closed(&web.netns, &addresses(14), 80));
    ask(&web, "known.example.com");
    ask(&web, "200.12.example.com.shop.svc.cluster.local");
    ask(&web, "partner.shop.svc.cluster.local");
    for number in [10, 11, 12, 14] {
        is_open(&web, number);
    }

    // A zone that claims to lead to an allowed name speaks only for itself, also behind a Service.
    for name in ["200.13.example.com.example.org", "external.shop.svc.cluster.local"] {
        ask(&web, name);
        ask(&blog, name);
    }
    ask(&web, "bare.example.org");
    ask(&web, "example.org.shop.svc.cluster.local");
    // Neither an address nor an alias counts for another namespace.
    ask(&blog, "200.13.planted.example.com");
    ask(&blog, "200.11.example.net");
    is_open(&blog, 13);
    assert!(is_closed(&web.netns, &addresses(13), 80));
    assert!(is_closed(&blog.netns, &[addresses(1), addresses(11)].concat(), 80));

    // A connection from before the rule outlasts its answer, like any other.
    closes(&web, &addresses(4), 80);
    for connection in &mut connections {
        goes_on(connection);
    }

    // The other tenant fills the room with answers that outlast these, and floods the way to the agent.
    for count in 0..56 {
        ask(&blog, &format!("60000.13.{count}.big.example.com"));
    }
    assert!(metric(&lab, 0, "dns_addresses") < 56 * 302);
    let flood = udp(&blog.netns, 0);
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for count in (0..20_000).take_while(|_| !is_done.load(Relaxed)) {
                let query = query(&format!("200.13.{count}.example.org"));
                flood.send_to(&query, (ip(RESOLVER[0]), 53)).unwrap();
                thread::sleep(Duration::from_millis(1));
            }
        });
        until("the flood is over its tenant's rate", || {
            let meters = lab.nodes[0].ovs("ovs-ofctl -OOpenFlow15 meter-stats br-tenantflow");
            let mut bands = meters.lines().filter(|line| line.starts_with("0: packet_count:"));
            bands.any(|band| !band.starts_with("0: packet_count:0 "))
        });
        for number in 15..=20 {
            ask_once(&web, RESOLVER[0], &format!("200.{number}.example.com"));
        }
        is_done.store(true, Relaxed);
    });
    for number in (1..=3).chain(15..=20) {
        is_open(&web, number);
    }
}
