//! Streams that the manager can end without waiting for a poll.

use std::panic::Location;

use futures_util::{Stream, StreamExt};

use super::handle::ShutdownManager;
use crate::scope::ShutdownInProgress;
use crate::stream::ending::Wrap;
use crate::stream::{Activation, Registration, Revocable};

/// # Streams that do not depend on their consumer
impl ShutdownManager {
    /// Like [`track`](Self::track), but at close the manager drops the source itself, so a consumer
    /// that never polls again cannot hold a database cursor or a subscription.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// let _never_polled = streams.track_revocable(futures::stream::repeat("row"));
    /// streams.shutdown();
    /// streams.released().await;
    /// # }
    /// ```
    #[track_caller]
    pub fn track_revocable<S>(&self, stream: S) -> Revocable<S::Item>
    where
        S: Stream<Item: 'static> + Send + 'static,
    {
        Revocable::new(
            stream.boxed(),
            Registration::admit(self.as_scope(), Location::caller()),
            Wrap,
        )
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
        Activation::new(key, Registration::admit(self.as_scope(), Location::caller()), open)
    }
}
