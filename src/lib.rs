//! Graceful shutdown for endless streams.
//!
//! A server with an open subscription never finishes by itself, and a stream that just stops looks
//! complete to its client. A [`ShutdownManager`] tracks such streams and ends them on time, with a
//! [`ShutdownInProgress`] error that means "come back".
//!
//! ```
//! use std::time::Duration;
//! use futures::{StreamExt, stream};
//! use stream_shutdown::ShutdownManager;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let streams = ShutdownManager::with_grace_period(Duration::from_secs(3));
//! let mut updates = streams.track(stream::pending::<String>());
//!
//! let report = streams.shutdown().await;
//! assert_eq!(report.counts().closed(), 1);
//! assert!(updates.next().await.unwrap().is_err());
//! # }
//! ```
//!
//! A whole server needs three lines, and its handlers stay as they are. This one has the feature `axum`:
//!
//! ```no_run
//! # use std::time::Duration;
//! # use stream_shutdown::ShutdownManager;
//! # #[cfg(feature = "axum")]
//! # async fn run(app: axum::Router) -> std::io::Result<()> {
//! let listener = tokio::net::TcpListener::bind("0.0.0.0:3000").await?;
//!
//! let streams = ShutdownManager::with_grace_period(Duration::from_secs(3));
//! streams.shutdown_on_signal()?;
//! let report = stream_shutdown::axum::serve(listener, app, &streams).await?;
//! # Ok(()) }
//! ```
//!
//! At SIGTERM or Ctrl-C, its streams have three seconds, and then end in a way that tells each client to
//! come back. Other requests have until the [deadline](Builder::deadline). `tonic::serve` does the same for
//! gRPC. The [guide] has a page for each kind of server, and for adopting the crate and deploying with it.
//!
//! # The timeline
//!
//! A manager moves through [stages](Stage): running, unready (the readiness delay), draining (the
//! grace period), closing (the spread) and stopped. The [`Builder`] sets their lengths. Servers and
//! lifecycles wait for other work, such as a handler or a [task](ShutdownManager::spawn), until the
//! [deadline](Builder::deadline), and the report says whether the stop was [clean](ShutdownReport::is_clean).
//!
//! A stream is *closed* when the manager has decided that it ends, and *released* when its source
//! has been dropped. [`shutdown`](ShutdownManager::shutdown) waits for the first and
//! [`released`](ShutdownManager::released) for the second.
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `axum` | `axum::serve`, an SSE helper and probe routes, for axum 0.8 |
//! | `axum-ws` | `axum::websocket`, a wrapper that WebSockets over HTTP/2 need |
//! | `tonic` | `tonic::serve`, the conversion to `Status` and gRPC health, for tonic 0.14 |
//! | `hyper` | `hyper::serve`, for any tower service with no framework; part of `axum` |
//! | `http` | the layer and the connection wrapper alone, for a serve call of your own |
//! | `tower` | `query`: a layer for services that return streams |
//! | `client` | `client::resume`: a stream that carries on across restarts |
//! | `lifecycle` | ordered start and stop hooks, workers and probes; part of `axum` and `tonic` |
//! | `signal` | `shutdown_on_signal`; part of `lifecycle` |
//! | `serde` | `Config`: the builder's times, read from a file or the environment |
//! | `metrics` | the gauge `stream_shutdown_open_streams{scope}` and the counter `stream_shutdown_endings_total{scope, reason}` |
//! | `metrics-024` | the same, for an exporter built on metrics 0.24; `metrics` means 0.25 |

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Each group imports only from itself and from those above it.
mod registry;
mod sync;

mod schedule;

mod scope;

mod stream;

mod manager;

#[cfg(feature = "signal")]
mod signal;

#[cfg(feature = "lifecycle")]
pub mod lifecycle;
#[cfg(feature = "tower")]
pub mod query;

#[cfg(feature = "client")]
pub mod client;

#[cfg(feature = "http")]
pub mod http;

#[cfg(feature = "axum")]
pub mod axum;
#[cfg(feature = "hyper")]
pub mod hyper;
#[cfg(feature = "tonic")]
pub mod tonic;

// Its samples need most of the features.
#[cfg(any(
    all(doc, not(doctest)),
    all(doctest, feature = "axum-ws", feature = "client", feature = "tonic", feature = "tower"),
))]
pub mod guide;

#[cfg(feature = "serde")]
pub use crate::manager::Config;
pub use crate::manager::{Builder, Shutdown, ShutdownManager, Stages};
pub use crate::registry::{Reason, Waiting};
pub use crate::schedule::plan::Stage;
pub use crate::scope::{
    BoxError, ControlError, Counts, Held, Notice, ShutdownInProgress, ShutdownReport,
};
pub use crate::stream::{Activation, Ended, Permit, Revocable, Tracked, ending};
