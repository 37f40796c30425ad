//! A service that is replaced on one host while it runs. systemd holds its socket.
//!
//! The unit files are beside this one, and docs/proxies.md has the commands. Without them:
//!
//! ```text
//! cargo build --features axum --example restart
//! systemd-socket-activate --listen 127.0.0.1:3000 target/debug/examples/restart
//! curl -N http://127.0.0.1:3000/events
//! ```

#[path = "../sse/answer.rs"]
mod answer;
#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "this server binds no socket")]
mod common;
mod routes;
mod socket;

use axum::serve::ListenerExt;
use clap::Parser;
use listenfd::ListenFd;
use stream_shutdown::BoxError;
use stream_shutdown::lifecycle::{Lifecycle, LifecycleReport};
use tokio::net::TcpListener;

/// Serves its process id at /, numbered events at /events and /ws, POST /echo, and a streamed echo
/// at POST /answer, on the socket that systemd passes to it.
#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    policy: common::Policy,
}

#[tokio::main]
async fn main() -> LifecycleReport {
    common::log_to_stderr();
    let flags = Flags::parse();
    let listener = inherited_socket().unwrap_or_else(common::fail);
    let listener = listener.tap_io(|tcp| _ = tcp.set_nodelay(true));

    let lifecycle = Lifecycle::new();
    // The socket is shared, so a connection that this process leaves alone goes to the other one.
    stream_shutdown::axum::serve(listener, routes::app(), &flags.policy.manager())
        .accept_only_while_running()
        .register_shutdown(&lifecycle);
    #[cfg(unix)]
    notify_systemd(&lifecycle);
    lifecycle.run().await
}

fn inherited_socket() -> Result<TcpListener, BoxError> {
    let listener = ListenFd::from_env()
        .take_tcp_listener(0)
        .map_err(|error| format!("cannot use the socket that was passed in: {error}"))?
        .ok_or("no socket was passed in; start this from systemd or systemd-socket-activate")?;
    listener.set_nonblocking(true)?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(TcpListener::from_std(listener)?)
}

#[cfg(unix)]
fn notify_systemd(lifecycle: &Lifecycle) {
    use sd_notify::NotifyState;
    use stream_shutdown::lifecycle::Phase;

    async fn notify(state: NotifyState<'static>) -> Result<(), BoxError> {
        Ok(sd_notify::notify(&[state])?)
    }
    lifecycle.on_ready("systemd", notify(NotifyState::Ready));
    lifecycle.on_stop(Phase::ANNOUNCE, "systemd", notify(NotifyState::Stopping));
}
