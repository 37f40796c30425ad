//! A whole service: a lifecycle, two scopes, probes, metrics, and a switch for its operator.
//!
//! ```text
//! export OPERATOR_TOKEN=$(openssl rand -hex 16)
//! cargo run --features axum,metrics --example operator
//! curl -H "Authorization: Bearer $OPERATOR_TOKEN" -d '{"grace": 30}' http://127.0.0.1:9000/admin/drain
//! ```

#[path = "../common/mod.rs"]
mod common;
mod switch;

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Sse};
use axum::routing::get;
use clap::Parser;
use futures::StreamExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use stream_shutdown::BoxError;
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::lifecycle::{Lifecycle, LifecycleReport, Phase, Probes};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;

/// Serves a live count at /events, a short one at /export, /healthz and /readyz.
///
/// The admin port has /metrics. With the bearer token in OPERATOR_TOKEN it also has GET
/// /admin/status, POST /admin/resume, and POST /admin/drain with an optional body like
/// {"grace": 30, "hand_over": "https://b.example"}.
#[derive(Parser)]
struct Flags {
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: String,
    /// Where to listen for /metrics and /admin
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9000")]
    listen_admin: String,
    /// How long to keep the admin port open at the end, so that the last counts can be read
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = common::seconds)]
    last_scrape: Duration,
    #[command(flatten)]
    policy: common::Policy,
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    common::log_to_stderr();
    let report = run(Flags::parse()).await.unwrap_or_else(common::fail);
    println!("{report}");
    report.exit_code()
}

async fn run(flags: Flags) -> Result<LifecycleReport, BoxError> {
    // Not a flag, which other users of the machine could read.
    let token = switch::Token::new(&std::env::var("OPERATOR_TOKEN").unwrap_or_default())
        .ok_or("set OPERATOR_TOKEN to the bearer token for /admin, in visible ASCII")?;
    let metrics = PrometheusBuilder::new().install_recorder()?;

    let lifecycle = Lifecycle::new();
    let count = counter(&lifecycle);
    let streams = flags.policy.manager();
    let probes = Probes::new(&streams).health_check("counter", Duration::from_secs(1), {
        let count = count.clone();
        move || std::future::ready(count.has_changed().map(drop).map_err(BoxError::from))
    });

    // A subscription never ends, so waiting for it gains nothing. An export gets the grace period.
    let subscriptions = streams.scope("subscriptions").grace_period(Duration::ZERO).build();
    let exports = streams.scope("exports").build();
    let app = Router::new()
        .route("/events", get(events).layer(ShutdownLayer::new(&subscriptions)))
        .route("/export", get(export).layer(ShutdownLayer::new(&exports)))
        .with_state(count)
        .merge(stream_shutdown::axum::probes(probes));

    // The manager knows nothing of this server, so it answers from before the start until the exit.
    let admin = Router::new()
        .route("/metrics", get(move || std::future::ready(metrics.render())))
        .nest("/admin", switch::routes(&streams, token));
    let admin_listener = common::listen(&flags.listen_admin).await?;
    let admin_address = admin_listener.local_addr()?;
    tokio::spawn(axum::serve(admin_listener, admin).into_future());
    lifecycle.on_stop(Phase::RESOURCES, "last scrape", async move {
        tokio::time::sleep(flags.last_scrape).await;
        Ok(())
    });

    let listener = common::listen(&flags.listen).await?;
    let address = listener.local_addr()?;
    stream_shutdown::axum::serve(listener, app, &streams).register_shutdown(&lifecycle);
    lifecycle.on_ready("address", async move {
        println!("listening on http://{address}");
        println!("admin on http://{admin_address}");
        Ok(())
    });
    Ok(lifecycle.run().await)
}

/// A worker that starts before any stream is admitted, and stops after the last is released.
fn counter(lifecycle: &Lifecycle) -> watch::Receiver<u64> {
    let (count, readers) = watch::channel(0);
    lifecycle.worker(Phase::WORKERS, "counter", |mut stop| async move {
        let mut interval = tokio::time::interval(Duration::from_millis(100));
        loop {
            tokio::select! {
                _ = interval.tick() => count.send_modify(|count| *count += 1),
                () = &mut stop => return Ok(()),
            }
        }
    });
    readers
}

async fn events(State(count): State<watch::Receiver<u64>>) -> impl IntoResponse {
    Sse::new(WatchStream::new(count).map(event))
}

async fn export(State(count): State<watch::Receiver<u64>>) -> impl IntoResponse {
    Sse::new(WatchStream::new(count).take(20).map(event))
}

fn event(count: u64) -> Result<Event, Infallible> {
    Ok(Event::default().data(count.to_string()))
}
