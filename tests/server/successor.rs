//! A server on loopback that stops while its successor listens on the same socket.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use futures::FutureExt;
use stream_shutdown::ShutdownManager;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::client::soon;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Under {
    PlainAxum,
    Ours,
}

pub const BOTH: [Under; 2] = [Under::PlainAxum, Under::Ours];

pub struct Deploy {
    pub streams: ShutdownManager,
    address: SocketAddr,
    /// Plain axum begins its own graceful shutdown at this one's, and leaves `streams` running.
    signal: ShutdownManager,
    old: JoinHandle<()>,
    /// The socket, and the app of the server that takes it over at the stop.
    next: Option<(TcpListener, Router)>,
}

impl Deploy {
    /// `app` is given the server's manager, and its name: `old` or `new`.
    pub fn start(
        under: Under,
        grace: Duration,
        app: impl Fn(&ShutdownManager, &'static str) -> Router,
    ) -> Self {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        socket.set_nonblocking(true).unwrap();
        let listen = || TcpListener::from_std(socket.try_clone().unwrap()).unwrap();
        let streams = ShutdownManager::with_grace_period(grace);
        let old = app(&streams, "old");
        let (signal, old) = if under == Under::Ours {
            let server = stream_shutdown::axum::serve(listen(), old, &streams);
            (streams.clone(), tokio::spawn(server.map(|report| drop(report.unwrap()))))
        } else {
            let signal = ShutdownManager::close_immediately();
            let server =
                axum::serve(listen(), old).with_graceful_shutdown(signal.closed().map(drop));
            (signal, tokio::spawn(server.into_future().map(Result::unwrap)))
        };
        let next = Some((listen(), app(&ShutdownManager::close_immediately(), "new")));
        Self { streams, address: socket.local_addr().unwrap(), signal, old, next }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Starts the successor, and stops the old server.
    pub fn stop(&mut self) {
        let (listener, app) = self.next.take().unwrap();
        tokio::spawn(axum::serve(listener, app).into_future());
        self.signal.shutdown();
    }

    pub async fn exit(self) {
        soon(self.old).await.unwrap();
    }
}

/// reqwest, with its own pool of connections.
pub fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}
