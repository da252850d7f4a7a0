//! Opens a byte stream to a remote, over a Unix socket, TCP or TLS.
//!
//! The protocols above it see no difference between the three. Each error says what to check.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::{Address, Peer, Remote};

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A connection of any kind. TLS holds back what is written, so flush it.
pub(crate) type Stream = Box<dyn Duplex>;

/// Why a [`Remote`] could not be reached.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The Unix socket does not exist.
    #[error(
        "there is no socket at {0}; check that the daemon is running, \
         and set OVS_RUNDIR if it keeps its sockets elsewhere"
    )]
    NoSocket(Remote),
    /// This process may not connect.
    #[error("no permission to connect to {0}; run as root, or in the group that owns the socket")]
    Permission(Remote),
    /// Nothing listens there.
    #[error("{0} refused the connection; check that the daemon is running and listens there")]
    Refused(Remote),
    /// The remote is `ssl:`, and the feature `tls` is off.
    #[error("{0} needs TLS, which this build lacks; build with the feature `tls`")]
    TlsUnsupported(Remote),
    /// The remote is `ssl:`, and [`Remote::with_tls`] was not called.
    #[error("{0} needs TLS files; give a private key, a certificate and a CA certificate")]
    NoTlsFiles(Remote),
    /// One of the TLS files is of no use.
    #[error("cannot use {} as the {role}: {reason}", path.display())]
    #[non_exhaustive]
    TlsFile {
        /// The file.
        path: PathBuf,
        /// What it should hold.
        role: &'static str,
        /// What is wrong with it.
        reason: String,
    },
    /// The two ends did not agree on TLS.
    #[error(
        "the TLS handshake with {0} failed: {1}; check that it listens with pssl:, \
         and that each end has the CA certificate that signed the other's"
    )]
    Handshake(Remote, io::Error),
    /// Any other failure of the system.
    #[error("cannot connect to {0}: {1}; check the address, and that the daemon is running")]
    Io(Remote, io::Error),
}

impl Remote {
    /// Connects. The caller sets the time limit, since a handshake can stall.
    pub(crate) async fn connect(&self) -> Result<Stream, ConnectError> {
        let explain = |error| self.explain(error);
        match &self.0 {
            Address::Unix(path) => Ok(Box::new(unix(path).await.map_err(explain)?)),
            Address::Tcp(peer) => Ok(Box::new(tcp(peer).await.map_err(explain)?)),
            #[cfg(feature = "tls")]
            Address::Ssl(peer, files) => {
                let files = files.as_ref().ok_or_else(|| ConnectError::NoTlsFiles(self.clone()))?;
                let connector = super::tls::connector(files)?;
                let stream = tcp(peer).await.map_err(explain)?;
                // With an address for a name, no name is sent.
                let name = stream.peer_addr().map_err(explain)?.ip().into();
                match connector.connect(name, stream).await {
                    Ok(stream) => Ok(Box::new(stream)),
                    Err(error) => Err(ConnectError::Handshake(self.clone(), error)),
                }
            }
            #[cfg(not(feature = "tls"))]
            Address::Ssl(..) => Err(ConnectError::TlsUnsupported(self.clone())),
        }
    }

    fn explain(&self, error: io::Error) -> ConnectError {
        let is_unix = matches!(self.0, Address::Unix(_));
        #[expect(clippy::wildcard_enum_match_arm, reason = "the system has many kinds of error")]
        match error.kind() {
            ErrorKind::NotFound if is_unix => ConnectError::NoSocket(self.clone()),
            ErrorKind::PermissionDenied if is_unix => ConnectError::Permission(self.clone()),
            ErrorKind::ConnectionRefused => ConnectError::Refused(self.clone()),
            _ => ConnectError::Io(self.clone(), error),
        }
    }
}

async fn unix(path: &Path) -> io::Result<UnixStream> {
    // An address holds about 100 bytes. Open vSwitch shortens longer ones in the same way.
    if cfg!(target_os = "linux")
        && SocketAddr::from_pathname(path).is_err()
        && let (Some(directory), Some(name)) = (path.parent(), path.file_name())
    {
        // The dot makes this fail for anything but a directory. Opening a pipe would block.
        let directory = File::open(directory.join("."))?;
        let short = PathBuf::from(format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name);
        return UnixStream::connect(short).await;
    }
    UnixStream::connect(path).await
}

async fn tcp(peer: &Peer) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((peer.host.as_str(), peer.port)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tests may run as root, whom no socket refuses.
    #[test]
    fn a_forbidden_socket_says_who_may_use_it() {
        let error = Remote::unix("/db.sock").explain(ErrorKind::PermissionDenied.into());
        assert!(error.to_string().contains("unix:/db.sock; run as root"), "{error}");
    }
}
