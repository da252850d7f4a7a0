//! The controller's command line. These doc comments are its help text.

use std::net::SocketAddr;

use clap::Parser;
use hyper::Uri;

/// Allocates on provider networks, and serves the webhook for attachment isolation
#[derive(Parser)]
#[command(name = super::NAME, version)]
pub struct Settings {
    /// The namespace of its Lease, its Secret and its Service
    #[arg(long, env = "POD_NAMESPACE", value_name = "NAME", default_value = "tenantflow-system")]
    pub namespace: String,
    /// This replica's name
    #[arg(long, env = "POD_NAME", value_name = "NAME", default_value = super::NAME)]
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
    let is_whole = |it: &Uri| it.scheme_str() == Some("https") && it.host().is_some();
    text.parse()
        .ok()
        .filter(is_whole)
        .ok_or("expected a URL such as https://192.0.2.1:9747/validate")
}

impl Settings {
    /// Two processes never have the same, whatever their names.
    pub fn identity(&self) -> String {
        static START: std::sync::LazyLock<i128> =
            std::sync::LazyLock::new(|| jiff::Timestamp::now().as_nanosecond());
        format!("{}_{:x}", self.name, *START)
    }

    /// The name that the webhook's certificate must have.
    pub fn host(&self) -> String {
        match self.webhook_url.as_ref().and_then(Uri::host) {
            Some(host) => host.trim_matches(['[', ']']).to_owned(),
            None => format!("{}.{}.svc", super::NAME, self.namespace),
        }
    }
}
