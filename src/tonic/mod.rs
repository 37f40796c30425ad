//! For tonic 0.14: a server that stops on time, and health that follows it.
//!
//! [`ShutdownInProgress`] also converts to a [`Status`], so in a handler `streams.admit()?` and
//! `streams.track_fallible(stream)` just work.

mod health;
mod serve;

use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

pub use self::health::report_health;
pub use self::serve::{Listener, serve};
use crate::error::ShutdownInProgress;
use crate::http::grpc;

/// UNAVAILABLE, with the retry hint in `grpc-retry-pushback-ms`. The rest of the error is in
/// `shutdown-reason`, `shutdown-scope` and `shutdown-hand-over`, percent-encoded.
impl From<ShutdownInProgress> for Status {
    fn from(error: ShutdownInProgress) -> Self {
        let metadata = MetadataMap::from_headers(grpc::metadata(&error));
        Self::with_metadata(Code::Unavailable, grpc::message(&error), metadata)
    }
}
