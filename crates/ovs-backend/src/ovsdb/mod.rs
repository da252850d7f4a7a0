//! A client for OVSDB (RFC 7047).
//!
//! [`Client`] serves any database, and [`Vswitch`] reads and changes a switch's bridges through it.
//! Both need a tokio runtime with I/O and time enabled.
//!
//! ```no_run
//! use tenantflow_ovs_backend::Remote;
//! use tenantflow_ovs_backend::ovsdb::{Client, PortSpec, Vswitch};
//!
//! # async fn attach() -> Result<(), tenantflow_ovs_backend::ovsdb::Error> {
//! let vswitch = Vswitch::new(Client::new(Remote::database()));
//! let port = PortSpec::new("veth1a2b").with_external_id("iface-id", "shop_web-0");
//! let interface = vswitch.add_port("br-int", &port).await?;
//! println!("the pod is on port {:?}", interface.ofport);
//! # Ok(())
//! # }
//! ```

mod client;
mod connection;
pub(crate) mod datum;
mod error;
mod frame;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod monitor;
mod pump;
pub(crate) mod transaction;
mod vswitch;
mod wire;

pub use client::Client;
pub use error::{Error, ServerError};
pub(crate) use frame::Framer;
pub use monitor::{Monitor, RowChange, Update};
pub(crate) use vswitch::Settings;
pub use vswitch::{Bridge, FailMode, Interface, PortSpec, Vswitch, Watch};
