//! A server's listener and its connections.
//!
//! `timeline` accepts and then flushes, for every server. `hyper` drives each connection itself.
//! tonic keeps its settings private and must run its own, so `generations` steers it from outside.
//! Both call `service`, which passes a request through the layer and ties its `request_body` and its
//! response's `body` to the connection's `activity`. `read_ahead` spares a unary call a stream's state.

mod connections;
mod io;

#[cfg(any(feature = "hyper", feature = "tonic"))]
mod activity;
#[cfg(any(feature = "hyper", feature = "tonic"))]
mod body;
#[cfg(feature = "tonic")]
pub(crate) mod generations;
#[cfg(feature = "hyper")]
pub(crate) mod hyper;
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub(crate) mod listener;
#[cfg(any(feature = "hyper", feature = "tonic"))]
mod read_ahead;
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub(crate) mod request_body;
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub(crate) mod service;
#[cfg(any(feature = "hyper", feature = "tonic"))]
mod timeline;

pub use self::connections::{Connections, Incoming};
pub use self::io::Connection;
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub use self::timeline::Serve;
