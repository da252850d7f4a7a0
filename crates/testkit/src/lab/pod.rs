//! A pod's sandbox, and the servers that tests connect to.
//!
//! A server answers with its name and the client's address, so a test sees who was reached and by whom.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketType, sockopt};
use serde_json::Value;

use super::Netns;

/// The ports on which [`serve`] listens, for TCP and for UDP.
pub const PORTS: [u16; 2] = [80, 5432];

/// How long a connection gets before it counts as denied. It is less than TCP's first retry.
pub const SILENCE: Duration = Duration::from_millis(700);

/// What a runtime makes for a pod.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub container: String,
    pub netns: Netns,
    /// IPv4 and then IPv6, once it has them.
    pub addresses: Vec<IpAddr>,
}

impl Pod {
    /// A sandbox for `namespace/name`, with no interface yet.
    pub fn new(pod: &str, uid: &str) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let (namespace, name) = pod.split_once('/').expect("a pod is namespace/name");
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            uid: uid.to_owned(),
            container: format!("container-{}", NEXT.fetch_add(1, Ordering::Relaxed)),
            netns: Netns::default(),
            addresses: Vec::new(),
        }
    }

    /// Takes the addresses from the result of ADD.
    pub fn take(&mut self, result: &Value) {
        self.addresses = Self::addresses_in(result);
    }

    /// Those in such a result.
    pub fn addresses_in(result: &Value) -> Vec<IpAddr> {
        let address = |ip: &Value| ip["address"].as_str()?.split('/').next()?.parse().ok();
        result["ips"].as_array().into_iter().flatten().filter_map(address).collect()
    }
}

/// Answers each line and each datagram with `NAME CLIENT-ADDRESS`, for as long as this process runs.
pub fn serve(netns: &Netns, name: &str) {
    for port in PORTS {
        serve_on(netns, name, port);
    }
}

/// The same on any one port.
pub fn serve_on(netns: &Netns, name: &str, port: u16) {
    let (tcp, udp) =
        netns.enter(|| (TcpListener::bind(("::", port)), UdpSocket::bind(("::", port))));
    let tcp = tcp.expect("cannot listen");
    let udp = udp.expect("cannot listen");
    let name = name.to_owned();
    let greeting = move |client: SocketAddr| format!("{name} {}\n", client.ip().to_canonical());
    let greet = greeting.clone();
    thread::spawn(move || {
        while let Ok((_, client)) = udp.recv_from(&mut [0; 64]) {
            let _ = udp.send_to(greet(client).as_bytes(), client);
        }
    });
    thread::spawn(move || {
        while let Ok((stream, client)) = tcp.accept() {
            let greeting = greeting(client);
            thread::spawn(move || {
                let mut lines = BufReader::new(&stream).lines();
                lines.try_for_each(|line| {
                    line.and_then(|_| (&stream).write_all(greeting.as_bytes()))
                })
            });
        }
    });
}

/// A TCP connection to such a server.
#[derive(Debug)]
pub struct Connection(BufReader<TcpStream>);

impl Connection {
    /// `None` if it does not open within [`SILENCE`].
    pub fn open(from: &Netns, to: impl Into<SocketAddr>) -> Option<Self> {
        let to = to.into();
        from.enter(|| TcpStream::connect_timeout(&to, SILENCE))
            .ok()
            .map(|stream| Self(BufReader::new(stream)))
    }

    /// Opens one from a port that other connections may have too.
    pub fn from_port(from: &Netns, port: u16, to: SocketAddr) -> Self {
        let (family, any): (_, IpAddr) = match to {
            SocketAddr::V4(_) => (AddressFamily::INET, [0; 4].into()),
            SocketAddr::V6(_) => (AddressFamily::INET6, [0_u8; 16].into()),
        };
        let socket = from.enter(|| net::socket(family, SocketType::STREAM, None));
        let connected = socket.and_then(|socket| {
            sockopt::set_socket_reuseaddr(&socket, true)?;
            sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(SILENCE * 10))?;
            net::bind(&socket, &SocketAddr::new(any, port))?;
            net::connect(&socket, &to).map(|()| socket)
        });
        let socket = connected.unwrap_or_else(|error| panic!("from {port} to {to}: {error}"));
        Self(BufReader::new(socket.into()))
    }

    /// Sends a line of this many bytes, and returns the answer without its end.
    pub fn ask(&mut self, bytes: usize, patience: Duration) -> io::Result<String> {
        let stream = self.0.get_mut();
        let mut answer = String::new();
        stream.set_read_timeout(Some(patience))?;
        stream.set_write_timeout(Some(patience))?;
        stream.write_all(("?".repeat(bytes) + "\n").as_bytes())?;
        self.0.read_line(&mut answer)?;
        Ok(answer.trim_end().to_owned())
    }
}
