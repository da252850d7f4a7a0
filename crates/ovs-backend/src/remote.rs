//! The address of a daemon, in Open vSwitch's own spelling.
//!
//! A [`Remote`] prints as text that parses to the same address. A mistake in the text is an error
//! that says what to write instead.

mod connect;
#[cfg(feature = "tls")]
mod tls;

use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fmt};

pub use connect::ConnectError;
pub(crate) use connect::Stream;

const DEFAULT_RUN_DIRECTORY: &str = "/var/run/openvswitch";

/// The address of a database or a bridge: `unix:PATH`, `tcp:HOST:PORT` or `ssl:HOST:PORT`.
///
/// An IPv6 address goes in brackets. A relative path starts at the run directory, which is
/// `$OVS_RUNDIR` or else `/var/run/openvswitch`.
///
/// ```
/// use tenantflow_ovs_backend::{Remote, TlsFiles};
///
/// let files = TlsFiles::new("node-privkey.pem", "node-cert.pem", "cacert.pem");
/// let remote = "ssl:[fd00::1]:6640".parse::<Remote>()?.with_tls(files);
/// assert_eq!(remote.to_string(), "ssl:[fd00::1]:6640");
/// # Ok::<(), tenantflow_ovs_backend::ParseRemoteError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Remote(Address);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Address {
    Unix(PathBuf),
    Tcp(Peer),
    Ssl(Peer, Option<Box<TlsFiles>>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Peer {
    host: String,
    port: u16,
}

/// The PEM files for an `ssl:` remote. Each connection reads them anew, so they can be renewed.
///
/// As in Open vSwitch, any certificate that the authority signed is accepted, whatever its names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TlsFiles {
    private_key: PathBuf,
    certificate: PathBuf,
    ca_cert: PathBuf,
}

impl TlsFiles {
    /// The files that Open vSwitch's tools take as `--private-key`, `--certificate` and `--ca-cert`.
    pub fn new(
        private_key: impl Into<PathBuf>,
        certificate: impl Into<PathBuf>,
        ca_cert: impl Into<PathBuf>,
    ) -> Self {
        Self {
            private_key: private_key.into(),
            certificate: certificate.into(),
            ca_cert: ca_cert.into(),
        }
    }
}

impl Remote {
    /// The local switch's database: `db.sock` in the run directory.
    pub fn database() -> Self {
        Self::unix("db.sock")
    }

    /// A local bridge's OpenFlow socket: `BRIDGE.mgmt` in the run directory.
    pub fn management(bridge: &str) -> Self {
        Self::unix(format!("{bridge}.mgmt"))
    }

    /// A Unix socket. A relative path starts at the run directory.
    pub fn unix(path: impl AsRef<Path>) -> Self {
        Self(Address::Unix(run_directory().join(path)))
    }

    /// The path of a Unix socket.
    pub(crate) fn path(&self) -> Option<&Path> {
        if let Address::Unix(path) = &self.0 { Some(path) } else { None }
    }

    /// Sets the files that an `ssl:` remote needs. Other remotes ignore them.
    #[must_use]
    pub fn with_tls(mut self, files: TlsFiles) -> Self {
        if let Address::Ssl(_, slot) = &mut self.0 {
            *slot = Some(Box::new(files));
        }
        self
    }
}

fn run_directory() -> PathBuf {
    let directory = env::var_os("OVS_RUNDIR").filter(|directory| !directory.is_empty());
    let directory = directory.map_or_else(|| DEFAULT_RUN_DIRECTORY.into(), PathBuf::from);
    // Otherwise a remote's text would gain the directory again each time it is parsed.
    std::path::absolute(&directory).unwrap_or(directory)
}

/// Text that is not a [`Remote`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a remote: {advice}")]
pub struct ParseRemoteError {
    text: String,
    advice: &'static str,
}

impl FromStr for Remote {
    type Err = ParseRemoteError;

    fn from_str(text: &str) -> Result<Self, ParseRemoteError> {
        let remote = match text.split_once(':') {
            Some(("unix", "")) => Err("a path must follow unix:"),
            Some(("unix", path)) => Ok(Self::unix(path)),
            Some(("tcp", peer)) => Peer::parse(peer).map(|peer| Self(Address::Tcp(peer))),
            Some(("ssl", peer)) => Peer::parse(peer).map(|peer| Self(Address::Ssl(peer, None))),
            Some(("punix" | "ptcp" | "pssl", _)) => Err(
                "that is the listener's spelling; write unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT",
            ),
            _ => Err("write unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT"),
        };
        remote.map_err(|advice| ParseRemoteError { text: text.to_owned(), advice })
    }
}

impl Peer {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let parts = text.rsplit_once(':').filter(|_| !text.ends_with(']'));
        let (host, port) = parts.ok_or("a port must follow the host, as in HOST:6640")?;
        let port = port.parse().ok().filter(|&port| port != 0);
        let port = port.ok_or("the port must be a number from 1 to 65535")?;
        let is_name = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inner) => {
                let address = inner.split_once('%').map_or(inner, |(address, _zone)| address);
                address.parse::<Ipv6Addr>().map_err(|_| "brackets must hold an IPv6 address")?;
                inner
            }
            None if !host.is_empty() && host.chars().all(is_name) => host,
            None => return Err("give one host: a name, an IPv4 address, or IPv6 in brackets"),
        };
        Ok(Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, Peer { host, port }) = match &self.0 {
            Address::Unix(path) => return write!(f, "unix:{}", path.display()),
            Address::Tcp(peer) => ("tcp", peer),
            Address::Ssl(peer, _) => ("ssl", peer),
        };
        if host.contains(':') {
            write!(f, "{scheme}:[{host}]:{port}")
        } else {
            write!(f, "{scheme}:{host}:{port}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_prints_as_it_was_written() {
        for text in [
            "unix:/a/b:c",
            "tcp:10.0.0.1:6640",
            "ssl:db-0.ovn:1",
            "tcp:[::1]:1",
            "ssl:[fe80::1%e0]:1",
        ] {
            assert_eq!(text.parse::<Remote>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_relative_path_starts_at_the_run_directory() {
        assert_eq!("unix:db.sock".parse(), Ok(Remote::database()));
        let expected = format!("unix:{}", run_directory().join("br0.mgmt").display());
        assert_eq!(Remote::management("br0").to_string(), expected);
    }

    #[test]
    fn each_mistake_has_its_advice() {
        for (text, advice) in [
            ("/run/db.sock", "write unix:PATH"),
            ("unix:", "a path must"),
            ("ptcp:6640", "listener"),
            ("tcp:host", "a port must"),
            ("tcp:[::1]", "a port must"),
            ("tcp:host:0", "from 1 to 65535"),
            ("tcp:host:65536", "from 1 to 65535"),
            ("tcp::1", "one host"),
            ("tcp:::1:6640", "in brackets"),
            ("tcp:a:1,tcp:b:1", "one host"),
            ("ssl:[host]:1", "IPv6 address"),
        ] {
            let error = text.parse::<Remote>().unwrap_err().to_string();
            assert!(error.contains(advice), "{error}");
        }
    }
}
