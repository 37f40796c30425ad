//! The parts of a server that stops on time, for any tower service on hyper.
//!
//! `axum::serve` and `tonic::serve` put these together. To keep your own serve call, use all three:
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
//! One thing is lost that way: HTTP/2 clients get their GOAWAY when the shutdown ends, and not when
//! draining begins. For `ConnectInfo<SocketAddr>`, axum needs `tap_io` on the wrapped listener.

mod body;
mod connections;
pub(crate) mod details;
pub(crate) mod future;
pub(crate) mod grpc;
mod headers;
mod io;
mod layer;
#[cfg(any(feature = "axum", feature = "tonic"))]
pub(crate) mod serve;
pub(crate) mod service;
mod sse;
mod streaming;

pub use self::body::ShutdownBody;
pub use self::connections::{Connections, Incoming};
pub use self::future::ResponseFuture;
pub use self::io::Connection;
pub use self::layer::{ShutdownLayer, Verdict};
#[cfg(any(feature = "axum", feature = "tonic"))]
pub use self::serve::Serve;
pub use self::service::ShutdownService;
