//! Streams that the manager can end without waiting for a poll.

mod passivation;
mod revocable;

use std::fmt;
use std::panic::Location;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt, TryFutureExt};

pub use self::passivation::Ended;
use self::passivation::{Hook, Passivation};
pub use self::revocable::Revocable;
use crate::error::{BoxError, ShutdownInProgress};
use crate::manager::ShutdownManager;
use crate::opening::Opening;
use crate::registry::Kind;
use crate::tree::Ticket;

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
            Ok(ticket) => Revocable::new(stream.boxed(), None, ticket),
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
        let admission = self.enter(Kind::Stream, Location::caller());
        let opening = Opening::new(admission, || open(key.clone()).map_ok(S::boxed));
        Activation { key, opening: opening.boxed() }
    }
}

/// A stream that is being [opened](ShutdownManager::activate). Awaiting it gives a [`Revocable`],
/// or the opening function's error, or [`ShutdownInProgress`] converted to that error.
///
/// # Cancel safety
///
/// Dropping it drops the opening future and releases the stream. No hook runs.
#[must_use = "an activation does nothing unless awaited"]
pub struct Activation<'a, K, T, E> {
    key: K,
    opening: BoxFuture<'a, Result<Opened<T>, E>>,
}

type Opened<T> = (BoxStream<'static, T>, Ticket);

impl<K, T: 'static, E> Activation<'_, K, T, E> {
    /// Opens the stream with a hook that runs once when it ends, for whatever reason.
    ///
    /// `fold` sees each item as it is handed on, and keeps in `state` what another node would need
    /// to carry on. Handed on is not received: a network client may not have the last items.
    ///
    /// The hook runs on the runtime that awaits this, after the source is dropped, and the stream is
    /// not [released](ShutdownManager::released) until it is done. One that fails, panics, outlasts
    /// the [timeout](crate::Builder::hook_timeout) or finds its runtime gone is logged and
    /// [counted](crate::Counts::failed_hooks).
    ///
    /// # Errors
    ///
    /// As for the activation itself. The hook then does not run.
    pub async fn passivate<C, H>(
        self,
        state: C,
        fold: impl FnMut(&mut C, &T) + Send + 'static,
        hook: impl FnOnce(K, Ended, C) -> H + Send + 'static,
    ) -> Result<Revocable<T>, E>
    where
        K: Send + 'static,
        C: Send + 'static,
        H: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let Self { key, opening } = self;
        let (source, ticket) = opening.await?;
        let hook = move |ended, state| hook(key, ended, state);
        let passivation: Box<dyn Passivation<T>> = Box::new(Hook { state, fold, hook });
        Ok(Revocable::new(source, Some(passivation), ticket))
    }
}

impl<'a, K, T: 'static, E: 'a> IntoFuture for Activation<'a, K, T, E> {
    type Output = Result<Revocable<T>, E>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.opening.map_ok(|(source, ticket)| Revocable::new(source, None, ticket)).boxed()
    }
}

impl<K: fmt::Debug, T, E> fmt::Debug for Activation<'_, K, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Activation").field("key", &self.key).finish_non_exhaustive()
    }
}
