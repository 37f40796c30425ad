//! The examples' handlers behind plain axum and tonic or behind `serve`, and a raw HTTP/2 client.

#[path = "../../examples/sse/feed.rs"]
#[expect(dead_code, reason = "the WebSocket handler is not served")]
mod feed;
#[path = "../../examples/grpc/service.rs"]
mod ticker;

use std::net::SocketAddr;

use axum::Router;
use axum::extract::ws::{WebSocket, WebSocketUpgrade};
use axum::routing::get;
use axum::serve::ListenerExt;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use stream_shutdown::{ShutdownManager, ShutdownReport};
use tokio::net::{TcpListener, TcpStream};
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tower::Layer;

pub use self::ticker::proto;

async fn echo(mut socket: WebSocket) {
    while let Some(Ok(message)) = socket.recv().await {
        let _ = socket.send(message).await;
    }
}

/// Without a manager it serves for ever.
pub async fn axum(listener: TcpListener, streams: Option<&ShutdownManager>) -> ShutdownReport {
    let app = Router::new().route("/", get("hello")).route("/events", get(feed::events));
    let app = app.route("/echo", get(async |upgrade: WebSocketUpgrade| upgrade.on_upgrade(echo)));
    let listener = listener.tap_io(|tcp| tcp.set_nodelay(true).unwrap());
    match streams {
        Some(streams) => stream_shutdown::axum::serve(listener, app, streams).await.unwrap(),
        None => unreachable!("{:?}", axum::serve(listener, app).await),
    }
}

/// Without a manager it serves for ever.
pub async fn tonic(listener: TcpListener, streams: Option<&ShutdownManager>) -> ShutdownReport {
    tonic_with(Server::builder(), listener, streams).await
}

pub async fn tonic_with<L>(
    server: Server<L>,
    listener: TcpListener,
    streams: Option<&ShutdownManager>,
) -> ShutdownReport
where
    L: Layer<Routes, Service = Routes> + Clone + Send + 'static,
{
    let routes = Routes::new(proto::ticker_server::TickerServer::new(ticker::Clock));
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let server = server.max_concurrent_streams(u32::MAX >> 1);
    match streams {
        Some(streams) => {
            stream_shutdown::tonic::serve(incoming, server, routes, streams).await.unwrap()
        }
        None => unreachable!("{:?}", server.serve_with_incoming(routes.prepare(), incoming).await),
    }
}

/// It leaves messages undecoded, to cost less than the server does.
#[derive(Clone)]
pub struct GrpcClient(SendRequest<Full<Bytes>>);

impl GrpcClient {
    pub async fn connect(address: SocketAddr) -> Self {
        let tcp = TcpStream::connect(address).await.unwrap();
        tcp.set_nodelay(true).unwrap();
        let handshake = Builder::new(TokioExecutor::new()).handshake(TokioIo::new(tcp));
        let (sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    pub async fn call(&mut self, method: &str, message: impl prost::Message) -> Response<Incoming> {
        let length = (message.encoded_len() as u32).to_be_bytes();
        let body = [&[0][..], &length, &message.encode_to_vec()].concat();
        let request = Request::post(format!("http://localhost/ticker.Ticker/{method}"));
        let request = request.header("content-type", "application/grpc").body(body.into());
        self.0.send_request(request.unwrap()).await.unwrap()
    }
}
