//! The SSE example's feed on plain axum, with its usual graceful shutdown. The rolling deploy
//! measures this to show what happens without the crate.

#[path = "../../examples/sse/feed.rs"]
#[expect(dead_code, reason = "the WebSocket handler is not served")]
mod feed;

use axum::Router;
use axum::body::Bytes;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use clap::Parser;
use tokio::net::TcpListener;

#[derive(Parser)]
struct Flags {
    #[arg(long)]
    listen: String,
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let app = Router::new()
        .route("/echo", post(async |body: Bytes| body))
        .route("/events", get(feed::events))
        .route("/readyz", get("ok\n"));
    let listener = TcpListener::bind(Flags::parse().listen).await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener.tap_io(|tcp| _ = tcp.set_nodelay(true)), app)
        .with_graceful_shutdown(async { tokio::signal::ctrl_c().await.expect("a signal handler") })
        .await
}
