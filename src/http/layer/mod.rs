//! One record for each request, from its admission to its last byte. It names no format.
//!
//! Start with `record`. `admission` makes one for a request, or finds the one that an outer layer
//! has made. `future` runs the handler, and `response` turns its answer into a `body`. For a stream,
//! `streaming` decides what is sent and when it ends. `tail` sends the last frames of any body.

mod admission;
mod body;
#[cfg(feature = "axum")]
mod by_hand;
mod future;
mod record;
mod response;
mod service;
mod settings;
mod streaming;
mod tail;

pub use self::body::ShutdownBody;
pub use self::future::ResponseFuture;
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub(crate) use self::record::Record;
#[cfg(feature = "hyper")]
pub(crate) use self::record::{Transport, Unwritten};
#[cfg(feature = "axum")]
pub(crate) use self::response::Exchange;
pub use self::service::ShutdownService;
pub use self::settings::{ShutdownLayer, Verdict};
