//! Connections that we drive ourselves, with hyper-util's automatic builder.
//!
//! `connection` is one connection's task. It leaves HTTP to hyper, and only asks hyper
//! for a graceful shutdown. hyper gets a `service` and a `socket`, which both report to `activity`. That
//! keeps the connection's `state`, where the decisions are. After a WebSocket upgrade, the socket passes
//! its bytes through `upgraded`.

mod activity;
mod connection;
mod service;
mod socket;
mod state;
mod upgraded;

use std::sync::Arc;

use ::hyper::body::Incoming;
use bytes::Bytes;
use futures_util::Stream;
use http::{Request, Response};
use http_body::Body;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};

use super::accept::ClosePort;
use super::serve::{Hyper, Serve};
use crate::http::layer::{Record, ShutdownLayer};
use crate::scope::BoxError;

/// Serves each connection of `incoming` with the handler that comes with it.
pub(crate) fn serve<Io, H, F, B, E>(
    incoming: impl Stream<Item = (Io, H)> + Send + 'static,
    layer: ShutdownLayer,
) -> Serve
where
    Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    H: Fn(Request<Incoming>, &Record) -> F + Send + 'static,
    F: Future<Output = Result<Response<B>, E>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    E: Into<BoxError> + 'static,
{
    let manager = layer.manager().clone();
    let close_port = ClosePort::HalfwayThroughGrace.for_layer(&layer);
    Serve::new(manager, incoming, close_port, Hyper(axums_builder()), |hyper, connections, port| {
        let builder = Arc::new(hyper.0);
        move |(io, handler)| {
            let io = connections.wrap(io);
            tokio::spawn(connection::run(
                builder.clone(),
                io,
                layer.clone(),
                handler,
                port.clone(),
            ));
        }
    })
}

/// The settings of `axum::serve`, and a timer for those of the user's that need one.
fn axums_builder() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    // A timer turns on hyper's default header timeout, which would also close idle connections.
    builder.http1().timer(TokioTimer::new()).header_read_timeout(None);
    // WebSockets over HTTP/2 need the CONNECT protocol.
    builder.http2().timer(TokioTimer::new()).enable_connect_protocol();
    builder
}
