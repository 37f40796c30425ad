//! An OpenAI-compatible endpoint whose cut answers end with an error that the SDKs raise. Every
//! answer is billed before the process exits, whether it was cut or whole.
//!
//! ```text
//! cargo run --features axum --example llm
//! curl -N http://127.0.0.1:3000/v1/chat/completions -H 'Content-Type: application/json' \
//!     -d '{"messages":[{"role":"user","content":"Hi"}],"stream":true,"max_tokens":999}'
//! ```

mod api;
mod bill;
#[path = "../common/mod.rs"]
mod common;
mod stand_in;

use std::time::Duration;

use axum::Router;
use axum::routing::post;
use axum::serve::ListenerExt;
use clap::Parser;
use stream_shutdown::http::{BodyEnding, ShutdownLayer};
use stream_shutdown::{BoxError, ShutdownInProgress};

use self::stand_in::StandIn;

/// Serves /v1/chat/completions from a stand-in for a model, and probes at /healthz and /readyz.
///
/// SIGTERM or Ctrl-C stops the server, and a Ctrl-C after that forces it.
#[derive(Parser)]
struct Flags {
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: String,
    /// How long each token takes
    #[arg(long, value_name = "MILLISECONDS", default_value = "100")]
    token_ms: u16,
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

    let model = StandIn { pause: Duration::from_millis(flags.token_ms.into()) };
    let app = Router::new()
        .route("/v1/chat/completions", post(api::complete))
        .merge(stream_shutdown::axum::probes(&streams))
        .with_state((model, streams.clone()));

    let listener = common::listen(&flags.listen).await?;
    println!("listening on http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|tcp| _ = tcp.set_nodelay(true));

    // Without this a cut answer is a connection error. With it, the caller also learns why.
    let layer = ShutdownLayer::new(&streams).ending(BodyEnding::last_bytes(error_event));
    let report = stream_shutdown::axum::serve(listener, app, layer).await?;
    println!("{report}");
    Ok(())
}

fn error_event(error: &ShutdownInProgress) -> String {
    format!("event: error\ndata: {}\n\n", api::error("server_error", error))
}
