//! The examples' handlers on plain axum, with its usual graceful shutdown. The rolling deploy
//! measures this to show what happens without the crate.

#[path = "../../examples/sse/answer.rs"]
mod answer;
#[path = "../../examples/sse/feed.rs"]
#[expect(dead_code, reason = "its WebSocket handler needs the crate")]
mod feed;
#[path = "../../examples/restart/socket.rs"]
mod socket;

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
        .route("/ws", get(socket::socket))
        .route("/answer", post(answer::answer))
        .route("/process", get(format!("process {}\n", std::process::id())))
        .route("/readyz", get("ok\n"));
    let listener = TcpListener::bind(Flags::parse().listen).await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener.tap_io(|tcp| _ = tcp.set_nodelay(true)), app)
        .with_graceful_shutdown(async { tokio::signal::ctrl_c().await.expect("a signal handler") })
        .await
}
