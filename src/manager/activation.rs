//! Streams that the manager can end without waiting for a poll.

use std::panic::Location;

use futures_util::{Stream, StreamExt};

use super::ShutdownManager;
use crate::scope::{Kind, ShutdownInProgress};
use crate::stream::{Activation, Revocable};

/// # Streams that do not depend on their consumer
impl ShutdownManager {
    /// Like [`track`](Self::track), but at close the manager drops the source itself, so a consumer
    /// that never polls again cannot hold a database cursor or a subscription.
    #[track_caller]
    pub fn track_revocable<S>(&self, stream: S) -> Revocable<S::Item>
    where
        S: Stream<Item: 'static> + Send + 'static,
    {
        match self.enter(Kind::Stream, Location::caller()) {
            Ok(ticket) => Revocable::without_hook(stream.boxed(), ticket),
            Err(error) => Revocable::refused(error),
        }
    }

    /// Opens a [`Revocable`] stream for a key. Await the result, with or without a
    /// [passivation hook](Activation::passivate).
    ///
    /// `open` runs only if the stream is admitted, counts while it runs, and is abandoned at close.
    /// If it fails, nothing stays registered.
    ///
    /// ```
    /// use futures::stream;
    /// use stream_shutdown::{BoxError, ShutdownManager};
    ///
    /// # async fn load_cursor(_: &str) -> Result<u64, BoxError> { Ok(0) }
    /// # async fn save_cursor(_: &str, _: u64) -> Result<(), BoxError> { Ok(()) }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), BoxError> {
    /// # let streams = ShutdownManager::close_immediately();
    /// let cursor = load_cursor("orders").await?;
    /// let events = streams
    ///     .activate("orders", |_key| async move { Ok::<_, BoxError>(stream::iter(cursor + 1..)) })
    ///     .passivate(cursor, |cursor, event| *cursor = *event, |key, _ended, cursor| {
    ///         save_cursor(key, cursor)
    ///     })
    ///     .await?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn activate<'a, K, F, S, E>(
        &self,
        key: K,
        open: impl FnOnce(K) -> F,
    ) -> Activation<'a, K, S::Item, E>
    where
        K: Clone,
        F: Future<Output = Result<S, E>> + Send + 'a,
        S: Stream + Send + 'static,
        E: From<ShutdownInProgress> + 'a,
    {
        Activation::new(key, self.enter(Kind::Stream, Location::caller()), open)
    }
}
