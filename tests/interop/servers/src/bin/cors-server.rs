//! Events for a page on another origin, behind tower-http's `CorsLayer`. The server is in the given
//! situation from its first request on, and prints each request that reaches the router.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response, Sse};
use axum::routing::get;
use clap::{Parser, ValueEnum};
use futures::{FutureExt, StreamExt, stream};
use stock_servers::socket::{Socket, Transport};
use stream_shutdown::http::{ShutdownLayer, Verdict};
use stream_shutdown::lifecycle::{Lifecycle, Phase};
use stream_shutdown::{BoxError, ShutdownInProgress, ShutdownManager};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use tower_http::cors::CorsLayer;

/// No test lasts this long.
const AN_HOUR: Duration = Duration::from_secs(3600);

/// Serves /events on an inherited socket until SIGTERM. At SIGHUP a drain or a start is over.
#[derive(Parser)]
struct Flags {
    #[arg(long, default_value = "tcp")]
    transport: Transport,
    #[arg(long)]
    situation: Situation,
    /// Has browsers come back this soon, which keeps a test short. Without it, the events have no
    /// `retry:`, and the crate's hints are its defaults.
    #[arg(long)]
    retry_ms: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Situation {
    Running,
    /// Only here is the answer endless. Elsewhere its fifth event says `last`.
    Endless,
    /// A reversible drain is closing its streams.
    Closing,
    /// A reversible drain has finished.
    Drained,
    /// A lifecycle's start hook is still running.
    Starting,
    /// It is draining, and a predicate refuses every request.
    Predicate,
    /// The handler is refused by a stopped scope, and returns that error with `?`.
    QuestionMark,
    /// The handler is refused by a stopped scope, and answers 500.
    Status500,
    /// The handler answers only once a shutdown has closed its request.
    Late,
    /// The handler never answers.
    Silent,
    /// What the crate avoids: a refusal with status 200 that lacks the CORS headers.
    BareRefusal,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let Flags { transport, situation, retry_ms } = Flags::parse();
    let retry = retry_ms.map(Duration::from_millis);
    let socket = Socket::inherit(transport)?;
    let streams = manager(situation, retry);
    let mut layer = ShutdownLayer::new(&streams);
    let lifecycle = Lifecycle::new();

    let feeds = streams.scope("feeds").build();
    let mut hangup = signal(SignalKind::hangup())?;
    let cue = async move { hangup.recv().await };

    // These keep a drain in its stage. A spread closes at least 200 streams a second.
    let count = match situation {
        Situation::Closing => 100_000,
        Situation::Predicate => 1,
        _ => 0,
    };
    let _held: Vec<_> = (0..count).map(|_| streams.track(stream::pending::<()>())).collect();
    match situation {
        Situation::Closing | Situation::Drained => drain_until(cue, &streams),
        Situation::Predicate => {
            layer = layer.while_draining(|_| Verdict::Refuse);
            drain_until(cue, &streams);
        }
        Situation::QuestionMark | Situation::Status500 => drain_until(cue, &feeds),
        Situation::Starting => _ = lifecycle.on_start(Phase::RESOURCES, "cue", cue.map(|_| Ok(()))),
        _ => {}
    }

    let stage = streams.clone();
    let app = Router::new()
        .route("/events", get(move |headers| events(situation, retry, feeds, headers)))
        .layer(CorsLayer::permissive())
        .layer(from_fn(move |request, next| outside_cors(situation, stage.clone(), request, next)));
    if situation == Situation::Starting {
        socket.announce()?;
        socket.serve(app, layer).register_shutdown(&lifecycle);
        println!("{}", lifecycle.run().await);
    } else {
        streams.shutdown_on_signal()?;
        socket.announce()?;
        println!("{}", socket.serve(app, layer).await?);
    }
    Ok(())
}

fn manager(situation: Situation, retry: Option<Duration>) -> ShutdownManager {
    let mut builder = ShutdownManager::builder().flush_timeout(Duration::from_secs(1));
    if let Some(retry) = retry {
        builder = builder.retry_after(retry..=retry);
    }
    match situation {
        Situation::Closing => builder.spread(AN_HOUR).build(),
        Situation::Predicate => builder.grace_period(AN_HOUR).build(),
        _ => builder.build(),
    }
}

fn drain_until(cue: impl Future + Send + 'static, scope: &ShutdownManager) {
    scope.drain();
    let scope = scope.clone();
    tokio::spawn(async move {
        cue.await;
        println!("resumed: {:?}", scope.resume());
    });
}

async fn events(
    situation: Situation,
    retry: Option<Duration>,
    feeds: ShutdownManager,
    headers: HeaderMap,
) -> Result<Response, ShutdownInProgress> {
    match situation {
        Situation::QuestionMark => drop(feeds.admit()?),
        Situation::Status500 if feeds.admit().is_err() => {
            return Ok(StatusCode::INTERNAL_SERVER_ERROR.into_response());
        }
        Situation::Late => drop(feeds.closed().await),
        Situation::Silent => pending().await,
        _ => {}
    }
    let last_id = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let first: u64 = last_id.unwrap_or(0) + 1;
    let last = if situation == Situation::Endless { u64::MAX } else { first + 4 };
    let events = stream::iter(first..=last).then(move |id| async move {
        sleep(Duration::from_millis(50)).await;
        let text = if id == last { "last".to_owned() } else { id.to_string() };
        let event = Event::default().id(id.to_string()).data(text);
        Ok::<_, Infallible>(retry.into_iter().fold(event, Event::retry))
    });
    Ok(Sse::new(events).into_response())
}

async fn outside_cors(
    situation: Situation,
    streams: ShutdownManager,
    request: Request,
    next: Next,
) -> Response {
    println!("{} {:?} while {}", request.method(), request.version(), streams.stage());
    if situation == Situation::BareRefusal {
        let ending = Event::default().event("shutdown").data("{}");
        return Sse::new(stream::iter([Ok::<_, Infallible>(ending)])).into_response();
    }
    next.run(request).await
}
