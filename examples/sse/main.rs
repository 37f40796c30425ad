//! An axum server with an event stream, a WebSocket and probes, which stops on time.
//!
//! ```text
//! cargo run --features axum --example sse
//! curl -N http://127.0.0.1:3000/events
//! ```

mod answer;
#[path = "../common/mod.rs"]
mod common;
mod feed;

use axum::Router;
use axum::body::Bytes;
use axum::response::Html;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use clap::Parser;
use stream_shutdown::BoxError;
use stream_shutdown::http::ShutdownLayer;

/// Serves a page at /, numbered events at /events and /ws, POST /echo, a streamed echo at POST
/// /answer, its process id at /process, and probes at /healthz and /readyz.
///
/// The feeds take the query parameters every_ms (default 100; 0 is as fast as possible), count
/// (default endless), bytes (the size of each payload) and after (the id to resume from). SIGTERM or
/// Ctrl-C stops the server, and a Ctrl-C after that forces it.
#[derive(Parser)]
struct Flags {
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: String,
    /// Close the port when draining begins, and not halfway through the grace period
    #[arg(long)]
    accept_only_while_running: bool,
    #[command(flatten)]
    policy: common::Policy,
}

#[tokio::main]
async fn main() {
    common::log_to_stderr();
    run(Flags::parse()).await.unwrap_or_else(common::fail);
}

async fn run(flags: Flags) -> Result<(), BoxError> {
    let streams = flags.policy.manager();
    streams.shutdown_on_signal()?;

    let app = Router::new()
        .route("/", get(Html(include_str!("index.html"))))
        .route("/events", get(feed::events))
        .route("/ws", get(feed::socket))
        .route("/echo", post(async |body: Bytes| body))
        .route("/answer", post(answer::answer))
        .route("/process", get(format!("process {}\n", std::process::id())))
        .merge(stream_shutdown::axum::probes(&streams));

    let listener = common::listen(&flags.listen).await?;
    println!("listening on http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|tcp| _ = tcp.set_nodelay(true));

    // Plain `&streams` would do here, but for the `draining` event that the page counts down from.
    let layer = ShutdownLayer::new(&streams).announce_draining();
    let mut server = stream_shutdown::axum::serve(listener, app, layer);
    if flags.accept_only_while_running {
        server = server.accept_only_while_running();
    }
    let report = server.await?;
    println!("{report}");
    Ok(())
}
