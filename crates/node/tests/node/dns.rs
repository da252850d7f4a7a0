//! `domainNames`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use hickory_proto::op::{Message, OpCode, Query};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use tenantflow_testkit::lab::{AGENT, serve};

use super::*;

const RESOLVER: [&str; 2] = ["10.96.0.10", "fd96::a"];

/// `TTL.N.anything` has the addresses `203.0.113.N` and `2001:db8::N`.
fn addresses(number: u8) -> [IpAddr; 2] {
    [[203, 0, 113, number].into(), [0x2001, 0xdb8, 0, 0, 0, 0, 0, number.into()].into()]
}

fn respond(query: &[u8]) -> Vec<u8> {
    let query = Message::from_vec(query).unwrap();
    let name = query.queries[0].name().clone();
    let numbers = Vec::from_iter(name.to_ascii().split('.').map_while(|it| it.parse::<u8>().ok()));
    let mut response = Message::response(query.metadata.id, OpCode::Query);
    let record =
        |address: IpAddr| Record::from_rdata(name.clone(), numbers[0].into(), RData::from(address));
    response.add_queries(query.queries).add_answers(addresses(numbers[1]).map(record));
    response.to_vec().unwrap()
}

fn framed(message: Vec<u8>) -> Vec<u8> {
    [(message.len() as u16).to_be_bytes().to_vec(), message].concat()
}

fn unframe(stream: &mut TcpStream) -> Vec<u8> {
    let mut length = [0; 2];
    stream.read_exact(&mut length).unwrap();
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message).unwrap();
    message
}

fn run_resolver(pod: &Pod) {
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
            let response = framed(respond(&unframe(&mut stream)));
            response.chunks(20).for_each(|chunk| stream.write_all(chunk).unwrap());
        }
    });
}

fn query(name: &str) -> Vec<u8> {
    let mut message = Message::query();
    message.add_query(Query::query(Name::from_ascii(name).unwrap(), RecordType::A));
    message.to_vec().unwrap()
}

fn resolve(pod: &Pod, server: IpAddr, name: &str) {
    let socket = udp(&pod.netns, 0);
    until(&format!("{name} resolves"), || {
        socket.send_to(&query(name), (server, 53)).unwrap();
        receive(&socket).is_some()
    });
}

#[test]
fn an_address_counts_from_before_its_answer_until_its_ttl_and_for_its_connections() {
    let mut lab = start("--dns-grace 0 --resolver shop/service-10-96-0-10", false);
    lab.define_kinds();
    let (web, dns) = (lab.run(0, "shop/web"), lab.run(1, "shop/dns"));
    run_resolver(&dns);
    lab.expose_at(RESOLVER.map(ip), [53, 53], &dns.addresses);
    lab.api.netns.sh("ip route add local 203.0.113.0/24 dev lo
        for n in 1 2 3 4 5 6; do ip address add 2001:db8::$n dev lo nodad; done");
    serve(&lab.api.netns, "outside");
    opens(&web, &addresses(1), 80);
    let policy = |names: &[&str]| {
        let resolver = json!({"pods": {"namespaceSelector": {}, "podSelector": app("dns")}});
        let rules = [
            json!({"action": "Allow", "to": [resolver, {"domainNames": names}]}),
            json!({"action": "Deny", "to": [{"networks": ["0.0.0.0/0", "::/0"]}]}),
        ];
        let subject = json!({"pods": {"namespaceSelector": {}, "podSelector": app("web")}});
        admin_policy("names", json!({"priority": 1, "subject": subject, "egress": rules}))
    };
    lab.api.apply(policy(&["*.example.com"]));
    closes(&web, &addresses(1), 80);

    // The very first datagram after the answer arrives.
    let (receiver, sender) = (udp(&lab.api.netns, 7000), udp(&web.netns, 0));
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
    let mut stream = web.netns.enter(|| TcpStream::connect((ip(RESOLVER[0]), 53))).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(&framed(query("200.3.example.com"))).unwrap();
    unframe(&mut stream);
    first_arrives(3);

    // Another name counts for nothing, and nor does another server's word.
    resolve(&web, ip(RESOLVER[0]), "200.4.example.org");
    resolve(&web, dns.addresses[0], "200.4.example.com");
    let impostor = ["10.96.0.11", "fd96::b"].map(ip);
    lab.expose_at(impostor, [53, 53], &dns.addresses);
    resolve(&web, impostor[1], "200.4.example.com");
    assert!(is_closed(&web.netns, &addresses(4), 80));

    let mut talks = None;
    until("both open within the TTL", || {
        resolve(&web, ip(RESOLVER[0]), "2.5.example.com");
        resolve(&web, ip(RESOLVER[0]), "1.6.example.com");
        first_arrives(5);
        talks = addresses(5)
            .into_iter()
            .map(|it| Talk::open(&web.netns, (it, 80)))
            .collect::<Option<Vec<_>>>();
        talks.is_some()
    });
    let mut talks = talks.unwrap();
    closes(&web, &addresses(5), 80);
    until("the unused addresses are forgotten", || metric(&lab, 0, "dns_addresses") == 8);
    lab.nodes[0].restart(AGENT);
    lab.nodes[0].await_ready();
    assert!(is_closed(&web.netns, &addresses(5), 80));
    opens(&web, &addresses(1), 80);
    talks
        .iter_mut()
        .for_each(|talk| assert!(talk.ask(1, PATIENCE).unwrap().starts_with("outside")));
    first_arrives(5);

    // Policy still cuts them.
    lab.api.apply(policy(&["200.1.example.com"]));
    closes(&web, &addresses(2), 80);
    talks.iter_mut().for_each(|talk| assert!(talk.ask(1, SILENCE).is_err()));
    opens(&web, &addresses(1), 80);
}
