//! A server's listener and its connections.
//!
//! `timeline` accepts and then flushes, for every server. `hyper` drives each connection itself.
//! tonic keeps its settings private and must run its own, so `generations` steers it from outside.
//! Both put `service` around the layer, which ties each response to its connection's `activity`.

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
pub(crate) mod service;
#[cfg(any(feature = "hyper", feature = "tonic"))]
mod timeline;

pub use self::connections::{Connections, Incoming};
pub use self::io::Connection;
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub use self::timeline::Serve;
