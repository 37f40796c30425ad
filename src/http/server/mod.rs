//! A server's listener and its connections.
//!
//! `serve` is what every server does when, and `accept` is its loop over the `listener`. The `port`
//! tells connections when to go. Each is wrapped by `io`, so that its `connections` can wait for it and
//! `cut` it, and so that it can `linger` when it closes.
//!
//! `hyper` drives each connection itself. tonic keeps its settings private and must run its own
//! connections, so `generations` steers it from outside.

mod connections;
mod cut;
mod io;
mod linger;

#[cfg(any(feature = "hyper", feature = "tonic"))]
mod accept;
#[cfg(feature = "tonic")]
pub(crate) mod generations;
#[cfg(feature = "hyper")]
pub(crate) mod hyper;
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub(crate) mod listener;
#[cfg(any(feature = "hyper", feature = "tonic"))]
mod port;
#[cfg(any(feature = "axum", feature = "tonic"))]
pub(crate) mod request_body;
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub(crate) mod serve;
#[cfg(feature = "hyper")]
pub(crate) mod websocket;

#[cfg(feature = "tonic")]
pub(crate) use self::accept::ClosePort;
pub use self::connections::{Connections, Incoming};
pub use self::io::Connection;
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub use self::serve::Serve;
