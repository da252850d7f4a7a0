//! The program in the pods of `tests/real-node`, and its outside client.
//!
//! ```text
//! peer pause             does nothing, for good
//! peer serve             answers each line on ports 80 and 5432 with the client's address
//! peer connect TARGET…   prints for each HOST:PORT the address that it saw, or `closed`
//! peer traffic TARGET…   talks to each until its input ends, and fails at the first loss
//! ```

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

/// How long a connection gets before it counts as refused by policy.
const SILENCE: Duration = Duration::from_secs(3);
/// Only a loss comes near this.
const PATIENCE: Duration = Duration::from_secs(60);

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match arguments.split_first().map(|(verb, targets)| (verb.as_str(), targets)) {
        Some(("pause", [])) => sleep(Duration::MAX),
        Some(("serve", [])) => thread::scope(|scope| {
            for port in [80, 5432] {
                scope.spawn(move || serve(port));
            }
        }),
        Some(("connect", targets)) => connect(targets),
        Some(("traffic", targets)) => traffic(targets),
        _ => panic!("usage: peer pause | serve | connect TARGET... | traffic TARGET..."),
    }
}

fn serve(port: u16) {
    let listener = TcpListener::bind(("::", port)).expect("cannot listen");
    while let Ok((stream, client)) = listener.accept() {
        thread::spawn(move || {
            for line in BufReader::new(&stream).lines() {
                let answer = if line?.starts_with("GET ") {
                    println!("probed");
                    "HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n".to_owned()
                } else {
                    format!("{}\n", client.ip().to_canonical())
                };
                (&stream).write_all(answer.as_bytes())?;
            }
            io::Result::Ok(())
        });
    }
}

fn connect(targets: &[String]) {
    thread::scope(|scope| {
        let attempt =
            |target| scope.spawn(move || open(target, SILENCE).and_then(|stream| ask(&stream)));
        for attempt in Vec::from_iter(targets.iter().map(|target| attempt(target.as_str()))) {
            match attempt.join().expect("it does not panic") {
                Ok(client) => println!("{client}"),
                Err(error) if error.kind() == io::ErrorKind::TimedOut => println!("closed"),
                // A name that is not found, or a reset, is not the work of policy.
                Err(error) => println!("({error})"),
            }
        }
    });
}

/// Each round uses a connection that stays open, asks DNS, and opens another.
fn traffic(targets: &[String]) {
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        for target in targets {
            scope.spawn(move || {
                let held = open(target, PATIENCE).expect(target);
                println!("{target} is open");
                let mut rounds = 0;
                while !is_over.load(Relaxed) {
                    ask(&held).expect(target);
                    open(target, PATIENCE).and_then(|stream| ask(&stream)).expect(target);
                    rounds += 1;
                    sleep(Duration::from_millis(20));
                }
                println!("{target} lost nothing in {rounds} rounds");
            });
        }
        io::stdin().lines().for_each(drop);
        is_over.store(true, Relaxed);
    });
}

fn open(target: &str, patience: Duration) -> io::Result<TcpStream> {
    let address = target.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
    let stream = TcpStream::connect_timeout(&address, patience)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

fn ask(mut stream: &TcpStream) -> io::Result<String> {
    stream.write_all(b"?\n")?;
    BufReader::new(stream).lines().next().ok_or(io::ErrorKind::UnexpectedEof)?
}
