//! Connections that we drive ourselves, with hyper-util's automatic builder.
//!
//! `connection` is one connection's task. hyper gets a `socket` that reports to `http1` and comes
//! back when hyper is done, for `close`. After a WebSocket upgrade, the task goes on in `websocket`.
//! `hang_up` notices a client that has left.

mod close;
mod connection;
mod hang_up;
mod http1;
mod socket;
pub(crate) mod takeover;
mod websocket;

use std::sync::Arc;

use ::hyper::body::Incoming;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::{Request, Response};
use http_body::Body;
use hyper_util::rt::TokioExecutor;
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tower_service::Service;

use self::hang_up::HangUpWatch;
pub(super) use self::hang_up::Upload;
pub(super) use self::http1::{Http1, Http1Response};
use super::activity::Activity;
use super::request_body::RequestBody;
use super::timeline::Accepting;
use super::{Connections, Serve, listener};
use crate::BoxError;
use crate::http::ShutdownLayer;

/// Serves each connection of `incoming`. Its peer goes into the extensions of its requests, and
/// `to_body` gives their bodies the type that `service` takes. Only if it `keeps_wrapper` can we tell
/// when a body has been read, which `hang_up` must know to take over from hyper.
pub(crate) fn serve<Io, Peer, In, S, B>(
    incoming: impl Stream<Item = (Io, Option<Peer>)> + Send + 'static,
    service: S,
    to_body: impl Fn(RequestBody<Incoming>) -> In + Copy + Send + 'static,
    keeps_wrapper: bool,
    layer: ShutdownLayer,
) -> Serve
where
    Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    Peer: Clone + Send + Sync + 'static,
    In: Send + 'static,
    S: Service<Request<In>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let mut builder = Builder::new(TokioExecutor::new());
    // WebSockets over HTTP/2 need it.
    builder.http2().enable_connect_protocol();
    builder.http1().half_close(keeps_wrapper);
    let builder = Arc::new(builder);

    let connections = Connections::new(layer.manager());
    let (accepted, serving) = (connections.clone(), connections.clone());
    let incoming = incoming.map(move |(io, peer)| (Box::new(accepted.wrap(io)), peer));
    let accepting =
        Accepting { closes_early: false, may_shake_hands: listener::may_shake_hands::<Io>() };
    let layer = layer.served();
    Serve::new(connections, incoming, accepting, move |client| {
        let activity = Activity::new(serving.clone(), layer.clone());
        let (builder, hang_up) = (builder.clone(), keeps_wrapper.then(HangUpWatch::default));
        tokio::spawn(connection::run(builder, activity, client, hang_up, service.clone(), to_body));
    })
}
