//! What every format must be able to do.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;

use super::client::Client;
use super::ending::{BodyEnding, End};
use crate::scope::ShutdownInProgress;

/// Follows one response's body, so that our bytes go in only between its records.
pub(crate) trait Scanner: Send + Sync {
    /// Reads the next chunk, and returns the last offset in it that is between records.
    fn scan(&mut self, chunk: &mut Bytes) -> Option<usize>;

    fn is_between_records(&self) -> bool;

    /// What follows the last whole record when the stream is closed. `chosen` is the layer's setting.
    fn end(&self, error: &ShutdownInProgress, client: &Client, chosen: Option<&BodyEnding>) -> End;

    /// A record that tells the client how long is left, if it would understand one.
    fn announce(
        &mut self,
        _time_left: Option<Duration>,
        _client: &Client,
        _chosen: Option<&BodyEnding>,
    ) -> Option<Bytes> {
        None
    }

    /// How many messages have begun, if the body answers a call. Such a body may be a single reply.
    fn messages(&self) -> Option<usize> {
        None
    }

    /// Whether these trailers of the handler's would hide from the client that its stream was cut.
    fn hides_a_cut(&self, _trailers: &HeaderMap) -> bool {
        true
    }

    /// For a format whose status is the last record of its body: where that begins, if it begins in
    /// the chunk that was just read.
    fn status_at(&self) -> Option<usize> {
        None
    }

    /// Goes back to just before the status, so that ours can take its place.
    fn forget_status(&mut self) {}
}
