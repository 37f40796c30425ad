//! A server on a loopback port, for tests in which the real clock or real sockets matter.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::response::sse::Event;
use futures::{Stream, StreamExt, stream};
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::lifecycle::Probes;
use stream_shutdown::{ShutdownManager, ShutdownReport};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tonic::service::Routes;

use crate::client::{LONG, soon};
use crate::ticker::Clock;
use crate::ticker::proto::ticker_server::{SERVICE_NAME, TickerServer};

/// A test that waits for this one's flush timeout fails.
pub fn manager(grace: Duration) -> ShutdownManager {
    ShutdownManager::builder().grace_period(grace).flush_timeout(LONG).build()
}

pub async fn bind() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// A server of any framework.
pub trait Serving: Future<Output = std::io::Result<ShutdownReport>> + Send + 'static {}

impl<S: Future<Output = std::io::Result<ShutdownReport>> + Send + 'static> Serving for S {}

pub struct Server {
    pub address: SocketAddr,
    pub task: JoinHandle<std::io::Result<ShutdownReport>>,
}

impl Server {
    pub async fn start<S: Serving>(serve: impl FnOnce(TcpListener) -> S) -> Self {
        let (listener, address) = bind().await;
        Self { address, task: tokio::spawn(serve(listener)) }
    }

    pub async fn axum(app: Router, streams: impl Into<ShutdownLayer>) -> Self {
        Self::start(|listener| stream_shutdown::axum::serve(listener, app, streams)).await
    }

    pub async fn tonic(streams: &ShutdownManager) -> Self {
        let (routes, server) = (routes(streams).await, tonic::transport::Server::builder());
        Self::start(|listener| stream_shutdown::tonic::serve(listener, server, routes, streams))
            .await
    }

    pub async fn report(self) -> ShutdownReport {
        soon(self.task).await.unwrap().unwrap()
    }
}

pub async fn routes(probes: impl Into<Probes>) -> Routes {
    let (reporter, health) = tonic_health::server::health_reporter();
    stream_shutdown::tonic::report_health(probes, reporter, &[SERVICE_NAME]).await;
    Routes::new(TickerServer::new(Clock)).add_service(health)
}

pub fn event(id: u64) -> Event {
    Event::default().id(id.to_string()).data("x".repeat(1000))
}

/// Events 1 to 3 at once, and then silence.
pub fn three_events() -> impl Stream<Item = Result<Event, Infallible>> + Send + use<> {
    stream::iter(1..=3).map(event).map(Ok).chain(stream::pending())
}
