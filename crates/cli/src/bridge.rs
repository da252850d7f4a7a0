//! This module connects to the bridge that the flags name, and finds the pods' ports on it. It
//! turns each failure of the backend into a diagnostic that names the flag, command or rule to
//! change.

use std::fmt::Display;

use tenantflow::backend::ovsdb::{self, Client, Vswitch};
use tenantflow::backend::{ConnectError, Error, Options, Remote, TlsFiles};
use tenantflow::compile::{Compiler, Config};
use tenantflow::model::{Cluster, Code, Diagnostic, Ports};
use tokio::runtime::{Builder, Runtime};

use crate::Refusal;
use crate::args::Target;
use crate::diagnostics::Reporter;

pub fn runtime(reporter: &mut Reporter) -> Result<Runtime, Refusal> {
    let runtime = Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| reporter.fail(diagnostic(format_args!("cannot start: {error}"))))
}

pub fn diagnostic(error: impl Display) -> Diagnostic {
    Diagnostic::error(Code::Backend, error.to_string())
}

impl Target {
    pub fn secured(&self, remote: Remote) -> Remote {
        match (&self.private_key, &self.certificate, &self.ca_cert) {
            (Some(key), Some(certificate), Some(ca)) => {
                remote.with_tls(TlsFiles::new(key, certificate, ca))
            }
            _ => remote,
        }
    }

    pub fn options(&self, config: &Config) -> Options {
        let remote = self.openflow.clone().unwrap_or_else(|| Remote::management(self.bridge()));
        let mut options = Options::new(self.secured(remote), config);
        options.timeout = self.timeout;
        options.database = self.db.clone().map(|remote| self.secured(remote));
        options
    }

    async fn read(&self) -> Result<ovsdb::Bridge, ovsdb::Error> {
        let remote = self.secured(self.db.clone().unwrap_or_else(Remote::database));
        Vswitch::new(Client::new(remote).with_timeout(self.timeout)).bridge(self.bridge()).await
    }

    pub fn need_database(&self, reporter: &mut Reporter) -> Result<(), Refusal> {
        if self.openflow.is_some() && self.db.is_none() {
            let message = "--openflow needs --db, to find the same switch's ports";
            return Err(reporter.usage(message));
        }
        Ok(())
    }

    /// What the database says of the bridge.
    pub async fn describe(&self, reporter: &mut Reporter) -> Result<ovsdb::Bridge, Refusal> {
        self.read().await.map_err(|error| reporter.fail(diagnostic(error)))
    }

    /// Reports a failure, in the terms of the command line.
    pub async fn fail(
        &self,
        error: Error,
        compiler: Option<&Compiler>,
        reporter: &mut Reporter,
    ) -> Refusal {
        if matches!(&error, Error::Connect(cause) if matches!(**cause, ConnectError::NoSocket(_)))
            && self.openflow.is_none()
            && let Err(missing @ ovsdb::Error::NoSuchBridge { .. }) = self.read().await
        {
            return reporter.fail(diagnostic(missing));
        }
        let mut found = diagnostic(&error);
        if matches!(error, Error::Version(_)) {
            let command = format!("ovs-vsctl clear Bridge {} protocols", self.bridge());
            found = found.with_help(format!("`{command}` allows every version"));
        }
        if let Some(rule) = error.flow().and_then(|flow| compiler?.rule(flow.cookie())) {
            found.message =
                format!("{} {} ({}): {}", rule.side, rule.rule, rule.owner(), found.message);
            found = found.about(rule.policy, &rule.source);
        }
        if matches!(error, Error::Foreign(_)) {
            let help = "--take-over replaces what is in the way; --dry-run with it shows what";
            found = found.with_help(help);
        }
        reporter.fail(found)
    }
}

/// The ports, as the bridge's interfaces give them.
pub fn discover(
    [uplink, host]: [&str; 2],
    bridge: &ovsdb::Bridge,
    cluster: &Cluster,
    reporter: &mut Reporter,
) -> Result<Ports, Refusal> {
    let [uplink, host] = [("--uplink", uplink), ("--host-port", host)].map(|(flag, port)| {
        bridge.ofport(port).ok_or_else(|| {
            let name = &bridge.name;
            let found = bridge.interfaces.iter().find(|interface| interface.name == port);
            let message = match found.and_then(|found| found.error.as_ref()) {
                Some(cause) => format!("{flag}: the port {port:?} does not work: {cause}"),
                None => format!("{flag}: bridge {name} has no interface {port:?}"),
            };
            let help = format!("`ovs-vsctl list-ifaces {name}` lists them; a bond is not one");
            reporter.refuse(Diagnostic::error(Code::UnknownPort, message).with_help(help))
        })
    });
    let (uplink, host) = (uplink?, host?);
    let (pods, warnings) = bridge.attachments(cluster, &[uplink, host]);
    reporter.report(warnings);
    Ok(Ports::listed(uplink, host, pods))
}
