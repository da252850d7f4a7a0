//! The controller's command line.
//!
//! The doc comments of [`Settings`] are its help text.

use std::net::SocketAddr;

use clap::Parser;
use hyper::Uri;

/// The name of the program, and of its Lease, Secret and Service.
pub const NAME: &str = "tenantflow-controller";

/// Allocates on provider networks, and serves the webhook for attachment isolation
#[derive(Parser)]
#[command(name = NAME, version)]
pub struct Settings {
    /// The namespace of its Lease, its Secret and its Service
    #[arg(long, env = "POD_NAMESPACE", value_name = "NAME", default_value = "tenantflow-system")]
    pub namespace: String,
    /// This replica's name
    #[arg(long, env = "POD_NAME", value_name = "NAME", default_value = NAME)]
    name: String,
    /// Where to serve the webhook, /healthz and /readyz, over TLS
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "0.0.0.0:9747")]
    pub listen: SocketAddr,
    /// Where the API server reaches that, if not by the Service
    #[arg(long, value_name = "URL", value_parser = url)]
    pub webhook_url: Option<Uri>,
    /// How long a leader that has gone silent keeps the lease
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..=3600))]
    pub lease_seconds: u32,
    /// The least severe messages to log: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
}

fn url(text: &str) -> Result<Uri, &'static str> {
    let is_whole = |url: &Uri| url.scheme_str() == Some("https") && url.host().is_some();
    let url = text.parse().ok().filter(is_whole);
    url.ok_or("expected a URL such as https://192.0.2.1:9747/validate")
}

impl Settings {
    /// Makes up an identity for this process that no other has, whatever their names.
    pub fn identity(&self) -> String {
        format!("{}_{:x}", self.name, jiff::Timestamp::now().as_nanosecond())
    }

    /// The name that the webhook's certificate must have.
    pub fn host(&self) -> String {
        match self.webhook_url.as_ref().and_then(Uri::host) {
            Some(host) => host.trim_matches(['[', ']']).to_owned(),
            None => format!("{NAME}.{}.svc", self.namespace),
        }
    }
}
