//! `tenantflow-controller`, which allocates addresses on provider networks.
//!
//! Every replica watches the cluster and serves the admission webhook. The one that holds the Lease also
//! allocates, writes statuses, and keeps the webhook's configuration.

mod certificate;
mod leader;
mod lease;
mod settings;
mod state;
mod status;
mod webhook;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use kube::Client;

use tokio::sync::{RwLock, mpsc};
use tokio::task::JoinSet;

use crate::api::{self, Event, Reporter, Resource, Watcher};
use crate::http;
use crate::process::{self, Signals};
use leader::Leader;
use lease::Election;
use settings::{NAME, Settings};
use state::State;

/// The most events between two rounds of allocation.
const BATCH: usize = 1024;

pub fn main() -> ExitCode {
    let settings = Settings::parse();
    process::exit_code(NAME, process::run(settings.log_level, run(settings)))
}

async fn run(settings: Settings) -> Result<()> {
    let (client, _) = api::connect().await?;
    let certificate = certificate::obtain(&client, &settings).await;
    let certificate = certificate.context("cannot get the webhook's certificate")?;
    let state = Arc::new(RwLock::new(State::default()));
    let listener = http::bind(settings.listen).await?;
    let tls = certificate.acceptor()?;

    let (reports, to_report) = mpsc::unbounded_channel();
    let reporter =
        Reporter { client: client.clone(), manager: NAME, instance: settings.identity() };
    let mut election = Election::new(&client, &settings, &reporter.instance);
    let registration = webhook::Registration::new(&settings, &certificate);
    let leader = Leader::new(reporter.clone(), registration, reports, election.term.clone());
    let mut signals = Signals::new()?;
    tokio::select! {
        () = http::serve(listener, Some(tls), webhook::routes(state.clone())) => {}
        () = election.contend() => {}
        () = reporter.run(to_report) => {}
        () = follow(&client, &state, leader) => {}
        _ = signals.next() => {}
    }
    election.release().await;
    Ok(())
}

async fn follow(client: &Client, state: &RwLock<State>, mut leader: Leader) {
    loop {
        let (inbox, mut events) = mpsc::channel::<(Resource, Event)>(BATCH);
        let mut watches = JoinSet::new();
        for resource in state::resources() {
            watches.spawn(Watcher::new(client.clone(), resource, inbox.clone()).run());
        }
        state.write().await.watched.expect_lists();
        let mut ticks = tokio::time::interval(Duration::from_millis(250));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        // A new leader lists afresh. With a watch that lags, it would free what the last one allocated.
        while !leader.has_taken_over() {
            let mut batch = Vec::new();
            tokio::select! {
                _ = events.recv_many(&mut batch, BATCH) => {}
                _ = ticks.tick() => {}
            }
            let mut changing = state.write().await;
            for (resource, event) in batch {
                leader.is_due |= changing.take(resource, event);
            }
            leader.work(&changing.downgrade()).await;
        }
    }
}
