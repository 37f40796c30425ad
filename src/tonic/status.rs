//! The error as a `Status`, and back.

use std::sync::Arc;

use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use crate::http::details;
use crate::http::format::grpc;
use crate::scope::{BoxError, ShutdownInProgress};

/// UNAVAILABLE, with the retry hint in `grpc-retry-pushback-ms`. The rest of the error is in
/// `shutdown-reason`, `shutdown-scope`, `shutdown-hand-over` and `shutdown-server-stays`,
/// percent-encoded.
impl From<ShutdownInProgress> for Status {
    fn from(error: ShutdownInProgress) -> Self {
        let metadata = MetadataMap::from_headers(details::to_grpc_metadata(&error));
        let mut status = Self::with_metadata(Code::Unavailable, grpc::message(&error), metadata);
        // So that `find` sees it in this process.
        status.set_source(Arc::new(error));
        status
    }
}

impl ShutdownInProgress {
    /// The error with which a server ended or refused a gRPC call. `None` for any other status, an
    /// UNAVAILABLE of another cause included. See [`from_headers`](Self::from_headers).
    ///
    /// ```
    /// use stream_shutdown::{ShutdownInProgress, ShutdownManager};
    /// use tonic::Status;
    ///
    /// let streams = ShutdownManager::close_immediately();
    /// streams.shutdown();
    /// let status = Status::from(streams.admit().unwrap_err());
    /// assert_eq!(ShutdownInProgress::from_status(&status).unwrap().scope(), "root");
    /// assert!(ShutdownInProgress::from_status(&Status::unavailable("no database")).is_none());
    /// ```
    pub fn from_status(status: &Status) -> Option<Self> {
        Self::from_headers(status.metadata().as_ref())
            .filter(|_| status.code() == Code::Unavailable)
    }
}

/// Like [`Status::from_error`], except that an error that is or wraps a [`ShutdownInProgress`]
/// becomes UNAVAILABLE, and not UNKNOWN. Use it in `map_err` between a query bus and a handler.
///
/// ```
/// use stream_shutdown::tonic::to_status;
/// use stream_shutdown::{BoxError, ShutdownManager};
/// use tonic::Code;
///
/// let streams = ShutdownManager::close_immediately();
/// streams.shutdown();
/// let from_the_bus: BoxError = streams.admit().unwrap_err().into();
/// assert_eq!(to_status(from_the_bus).code(), Code::Unavailable);
/// assert_eq!(to_status("no such account").code(), Code::Unknown);
/// ```
pub fn to_status(error: impl Into<BoxError>) -> Status {
    let error = error.into();
    match ShutdownInProgress::find(&*error) {
        Some(shutdown) => shutdown.into(),
        None => Status::from_error(error),
    }
}
