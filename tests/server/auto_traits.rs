//! The auto traits of the transport types are part of the API.

use std::fmt::Debug;
use std::future::Ready;

use axum::body::Body;
use stream_shutdown::axum::WebSocket;
use stream_shutdown::http::*;
use tokio::net::{TcpListener, TcpStream};

fn movable<T: Send + Unpin + Debug + 'static>() {}
fn shareable<T: Send + Sync + Unpin + Debug + 'static>() {}

/// It is the compiler that checks these.
const _: [fn(); 10] = [
    shareable::<ShutdownLayer>,
    shareable::<ShutdownService<axum::Router>>,
    shareable::<ShutdownBody<String>>,
    shareable::<ResponseFuture<Ready<()>, String>>,
    shareable::<Connections>,
    shareable::<Connection<TcpStream>>,
    shareable::<Incoming<TcpListener>>,
    shareable::<WebSocket>,
    movable::<ShutdownBody<Body>>,
    movable::<Serve>,
];
