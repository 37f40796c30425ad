//! The programs that these tests send signals to. The first argument picks one.
//!
//! Each prints `ready` when it is time for the first signal, and logs to standard output.

use std::future::pending;
use std::io::{self, Write};
use std::process::{ExitCode, Termination};
use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use axum::routing::{get, post};
use futures::{StreamExt, stream};
use stream_shutdown::lifecycle::{Lifecycle, Phase};
use stream_shutdown::{BoxError, ShutdownManager};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
#[cfg(unix)]
use tokio::signal::unix::SignalKind;
use tokio::time::sleep;

fn main() -> Result<ExitCode, BoxError> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let seconds = arguments.get(1).map(|text| text.parse()).transpose()?;
    let time = seconds.map(Duration::from_secs_f64);
    let name = arguments.first().ok_or("name a program")?;
    let log = tracing_subscriber::fmt().with_ansi(false).without_time();
    if name == "server-with-slow-log" {
        log.with_writer(|| SlowLog).init()
    } else {
        log.init()
    }

    let runtime = tokio::runtime::Runtime::new()?;
    let code = runtime.block_on(run(name, time));
    println!("main returns");
    if name == "input-with-bounded-exit" {
        runtime.shutdown_timeout(secs(1));
    }
    code
}

/// Keeps the caller waiting after each line can be read, while the other tasks go on.
struct SlowLog;

impl Write for SlowLog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stdout().write_all(line)?;
        tokio::task::block_in_place(|| std::thread::sleep(Duration::from_millis(200)));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

async fn run(name: &str, time: Option<Duration>) -> Result<ExitCode, BoxError> {
    let lifecycle = Lifecycle::with_deadline(secs(7));
    lifecycle.on_ready("say so", say("ready", Duration::ZERO));
    match name {
        "server" | "server-with-slow-log" => return server(time, None).await,
        "server-with-deadline" => return server(None, time).await,
        "long-answers" => {
            let lifecycle = Lifecycle::new();
            lifecycle.on_ready("say so", say("ready", Duration::ZERO));
            ShutdownManager::with_grace_period(secs(60)).register_shutdown(&lifecycle);
            return Ok(lifecycle.run().await.report());
        }
        "sample" => sample(&lifecycle).await?,
        "sample-with-short-phase" => {
            sample(lifecycle.phase_timeout(Phase::STREAMS, secs(5))).await?;
        }
        "sample-with-hanging-hook" => {
            lifecycle.on_stop(Phase::ANNOUNCE, "registry", pending());
            lifecycle.on_stop(Phase::RESOURCES, "state", say("saved", secs(1)));
            sample(&lifecycle).await?;
        }
        "migration" => {
            migration(&lifecycle, time.ok_or("say how long it takes")?);
            ShutdownManager::builder().flush_timeout(secs(1)).build().register_shutdown(&lifecycle);
        }
        "input" | "input-with-bounded-exit" => read_input(),
        #[cfg(unix)]
        "hangup" => {
            return Ok(lifecycle.run_until_signal_or([SignalKind::hangup()]).await.report());
        }
        "manager-with-input" => {
            read_input();
            let streams = ShutdownManager::close_immediately();
            streams.shutdown_on_signal()?;
            println!("ready");
            streams.closed().await;
            return Ok(ExitCode::SUCCESS);
        }
        #[cfg(unix)]
        "manager-with-hangup" => {
            let streams = ShutdownManager::with_grace_period(Duration::MAX);
            streams.shutdown_on_signal_or([SignalKind::hangup()])?;
            let permit = streams.admit()?;
            println!("ready");
            println!("{}", streams.draining().await.stage());
            println!("{:?}", permit.closed().await.reason());
            return Ok(ExitCode::SUCCESS);
        }
        "resubscribing" => return tokio::task::block_in_place(resubscribing),
        "manager-without-io" => return tokio::task::block_in_place(manager_without_io),
        other => return Err(format!("no such program: {other:?}").into()),
    }
    Ok(lifecycle.run().await.report())
}

/// The README's three lines, with a readiness delay or a deadline only if one is given.
async fn server(delay: Option<Duration>, deadline: Option<Duration>) -> Result<ExitCode, BoxError> {
    let mut builder = ShutdownManager::builder().grace_period(secs(3));
    if let Some(delay) = delay {
        builder = builder.readiness_delay(delay);
    }
    if let Some(deadline) = deadline {
        builder = builder.deadline(deadline);
    }
    let streams = builder.build();
    streams.shutdown_on_signal()?;
    let server = stream_shutdown::axum::serve(listen().await?, routes(&streams), &streams);
    println!("ready");
    server.await?;
    Ok(ExitCode::SUCCESS)
}

/// The server of docs/lifecycle.md. It needs 5 s of the lifecycle's 7 s.
async fn sample(lifecycle: &Lifecycle) -> Result<(), BoxError> {
    let streams = ShutdownManager::builder().grace_period(secs(3)).flush_timeout(secs(2)).build();
    stream_shutdown::axum::serve(listen().await?, routes(&streams), &streams)
        .register_shutdown(lifecycle);
    Ok(())
}

fn migration(lifecycle: &Lifecycle, time: Duration) {
    lifecycle.on_start(Phase::RESOURCES, "database", async move {
        println!("ready");
        say("migrated", time).await
    });
    lifecycle.on_stop(Phase::RESOURCES, "database", say("pool closed", Duration::ZERO));
    lifecycle.on_start(Phase::WORKERS, "cache", say("cache filled", Duration::ZERO));
    lifecycle.on_stop(Phase::WORKERS, "cache", say("cache emptied", Duration::ZERO));
}

fn manager_without_io() -> Result<ExitCode, BoxError> {
    tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
        let streams = ShutdownManager::close_immediately();
        streams.shutdown_on_signal()?;
        println!("ready");
        streams.closed().await;
        Ok(ExitCode::SUCCESS)
    })
}

/// A feed that subscribes again whenever its subscription ends. It has one thread, so a loop that never
/// yields would stop everything.
fn resubscribing() -> Result<ExitCode, BoxError> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let streams = ShutdownManager::with_grace_period(secs(1));
        let feeds = streams.scope("feeds").grace_period(Duration::ZERO).build();
        let subscribe =
            move |()| feeds.track(stream::pending::<Result<Event, BoxError>>()).end_quietly();
        let feed = move || stream::repeat(()).flat_map(subscribe.clone());
        tokio::spawn(feed().count());
        let app = Router::new().route("/events", get(async move || Sse::new(feed())));
        streams.shutdown_on_signal()?;
        let server = stream_shutdown::axum::serve(listen().await?, app, &streams);
        println!("ready");
        server.await?;
        Ok(ExitCode::SUCCESS)
    })
}

/// Tokio reads standard input on a blocking thread, and a runtime waits for those when it is dropped.
fn read_input() {
    tokio::spawn(async { tokio::io::stdin().read_u8().await });
}

fn routes(streams: &ShutdownManager) -> Router {
    let (to_stop, to_await) = (streams.clone(), streams.clone());
    Router::new()
        .route("/echo", post(async |body: String| body))
        .route("/slow", post(slow))
        .route("/stop", post(async move || drop(to_stop.shutdown())))
        .route("/stop-and-wait", post(async move || to_await.shutdown().await.to_string()))
        .route("/events", get(ticks))
        .merge(stream_shutdown::axum::probes(streams))
}

async fn slow(seconds: String) -> &'static str {
    println!("handling");
    sleep(secs(seconds.parse().unwrap())).await;
    "done"
}

async fn ticks() -> impl IntoResponse {
    Sse::new(stream::unfold(1_u32, |id| async move {
        sleep(Duration::from_millis(50)).await;
        Some((Ok::<_, BoxError>(Event::default().id(id.to_string()).data("tick")), id + 1))
    }))
}

async fn listen() -> Result<TcpListener, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(listener)
}

async fn say(line: &str, after: Duration) -> Result<(), BoxError> {
    sleep(after).await;
    println!("{line}");
    Ok(())
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
