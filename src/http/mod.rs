//! The parts of a server that stops on time, for any tower service on hyper.
//!
//! `axum::serve`, `hyper::serve` and `tonic::serve` put these together. To keep your own serve call, use all three:
//!
//! 1. [`ShutdownLayer`] tracks responses, and ends or refuses streams in their own protocol.
//! 2. [`Connections`] wraps the listener, so that a client that stops reading can be cut.
//! 3. [`ShutdownManager::closed`](crate::ShutdownManager::closed) is the graceful shutdown signal.
//!
//! ```no_run
//! # #[cfg(feature = "axum")]
//! # async fn run(listener: tokio::net::TcpListener, app: axum::Router) {
//! # let streams = stream_shutdown::ShutdownManager::close_immediately();
//! use futures::FutureExt;
//! use stream_shutdown::http::{Connections, ShutdownLayer};
//!
//! let connections = Connections::new(&streams);
//! let server = axum::serve(connections.listener(listener), app.layer(ShutdownLayer::new(&streams)))
//!     .with_graceful_shutdown(streams.closed().map(drop));
//! let (_, report) = tokio::join!(server, connections.flush());
//! # }
//! ```
//!
//! The framework then owns the port and the connections, so some of what `serve` does is lost:
//!
//! - The port stays open, and HTTP/2 connections get no GOAWAY, until the shutdown ends.
//! - Idle connections stay open until then too, and close without a moment for one more request.
//! - A stream that reaches its maximum lifetime leaves its connection open.
//! - A WebSocket needs its wrapper, and a call's request stream is not ended.
//! - For `ConnectInfo<SocketAddr>`, axum needs `tap_io` on the wrapped listener.

// Each imports only from those above it.
pub(crate) mod details;

pub(crate) mod format;

pub(crate) mod layer;

pub(crate) mod server;

pub use self::format::BodyEnding;
pub use self::layer::{ResponseFuture, ShutdownBody, ShutdownLayer, ShutdownService, Verdict};
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub use self::server::Serve;
pub use self::server::{Connection, Connections, Incoming};
