//! `tenantflow-controller`.
//!
//! Every replica watches the cluster and serves the webhook. The one that holds the lease also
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
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{RwLock, mpsc};
use tokio::task::JoinSet;

use crate::api::{self, Event, Resource};
use crate::log::{self, Log};
use leader::Leader;
use lease::Lease;
use settings::Settings;
use state::State;

const NAME: &str = "tenantflow-controller";
/// The most events between two rounds of allocation.
const BATCH: usize = 1024;

pub fn main() -> ExitCode {
    let settings = Settings::parse();
    let log = Log::start(settings.log_level);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|it| it.block_on(run(settings)));
    drop(log);
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::say(format_args!("{NAME}: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(settings: Settings) -> Result<()> {
    let client = api::client().await.context("cannot find the API server")?;
    let certificate = certificate::obtain(&client, &settings)
        .await
        .context("cannot get the webhook's certificate")?;
    let state = Arc::new(RwLock::new(State::default()));
    let listener = crate::http::bind(settings.listen).await?;
    let webhook = webhook::serve(listener, certificate.acceptor()?, state.clone());

    let (reports, to_report) = mpsc::unbounded_channel();
    let (lease, term) = Lease::new(&client, &settings);
    let leader = Leader::new(
        client.clone(),
        webhook::Registration::new(&settings, &certificate),
        reports,
        term,
    );
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        () = webhook => {}
        () = lease.contend() => {}
        () = api::report(client.clone(), NAME, settings.identity(), to_report) => {}
        () = follow(&client, &state, leader) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    lease.release().await;
    Ok(())
}

async fn follow(client: &Client, state: &RwLock<State>, mut leader: Leader) {
    loop {
        let (inbox, mut events) = mpsc::channel::<(Resource, Event)>(BATCH);
        let mut watches = JoinSet::new();
        for resource in state::RESOURCES {
            watches.spawn(api::watch(client.clone(), resource, inbox.clone()));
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
            batch
                .into_iter()
                .for_each(|(resource, event)| leader.is_due |= changing.take(resource, event));
            leader.work(&changing.downgrade()).await;
        }
    }
}
