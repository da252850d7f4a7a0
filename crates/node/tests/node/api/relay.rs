//! A proxy between an agent and the real API server, which misbehaves on demand.
//!
//! It can hold watch events back, answer 429, and cut connections. It records each request for the test to count.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use tenantflow_testkit::lab::{AGENT, HUB, Lab};

pub const RETRY_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct State {
    /// Whether the watches of all but pods bring nothing.
    pub delays_watches: bool,
    /// Requests that contain this get 429.
    pub throttled: Option<&'static str>,
    /// The first line of each request, and when it came.
    pub requests: Vec<(String, Instant)>,
    clients: Vec<TcpStream>,
}

#[derive(Clone, Default)]
pub struct Relay(Arc<Mutex<State>>);

impl Relay {
    /// Restarts the first node's agent behind it. It speaks HTTP/1.1 without TLS.
    pub fn insert(lab: &mut Lab) -> Self {
        let relay = Self::default();
        let upstream = lab.api.proxy(AGENT);
        let accepting = relay.clone();
        let address = lab.api.netns.enter(|| {
            let listener = TcpListener::bind((HUB[0], 0)).unwrap();
            let address = listener.local_addr().unwrap();
            thread::spawn(move || {
                for client in listener.incoming().flatten() {
                    let relay = accepting.clone();
                    thread::spawn(move || relay.serve(client, TcpStream::connect(upstream)?));
                }
            });
            address
        });
        lab.api.redirect(AGENT, &format!("http://{address}"));
        lab.nodes[0].restart(AGENT);
        lab.nodes[0].await_ready();
        relay
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Closes every connection, and forgets the requests so far.
    pub fn cut(&self) {
        let mut state = self.state();
        state.requests.clear();
        for client in state.clients.drain(..) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    /// When each request came whose first line has this.
    pub fn times(&self, part: &str) -> Vec<Instant> {
        let state = self.state();
        state.requests.iter().filter(|(line, _)| line.contains(part)).map(|&(_, at)| at).collect()
    }

    fn serve(&self, mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
        self.state().clients.push(client.try_clone()?);
        let current = Arc::new(Mutex::new(String::new()));
        let relay = self.clone();
        let request = current.clone();
        let from = server.try_clone()?;
        let to = client.try_clone()?;
        thread::spawn(move || relay.respond(from, to, &request));
        let mut bytes = [0; 1 << 16];
        while let length @ 1.. = client.read(&mut bytes)? {
            let text = String::from_utf8_lossy(&bytes[..length]);
            if let Some(line) = text.lines().next().filter(|line| line.ends_with("HTTP/1.1")) {
                line.clone_into(&mut current.lock().unwrap());
                let mut state = self.state();
                state.requests.push((line.to_owned(), Instant::now()));
                if state.throttled.is_some_and(|part| line.contains(part)) {
                    let headers =
                        format!("Retry-After: {}\r\nContent-Length: 0", RETRY_AFTER.as_secs());
                    write!(client, "HTTP/1.1 429 Too Many Requests\r\n{headers}\r\n\r\n")?;
                    continue;
                }
            }
            server.write_all(&bytes[..length])?;
        }
        server.shutdown(Shutdown::Both)
    }

    fn respond(
        &self,
        mut server: TcpStream,
        mut client: TcpStream,
        request: &Mutex<String>,
    ) -> io::Result<()> {
        let mut bytes = [0; 1 << 16];
        while let length @ 1.. = server.read(&mut bytes)? {
            let request = request.lock().unwrap().clone();
            let is_event = request.contains("watch=true") && !bytes.starts_with(b"HTTP/");
            while is_event && !request.contains("/pods?") && self.state().delays_watches {
                thread::sleep(Duration::from_millis(20));
            }
            client.write_all(&bytes[..length])?;
        }
        client.shutdown(Shutdown::Both)
    }
}
