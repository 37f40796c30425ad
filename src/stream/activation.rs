//! A revocable stream that is still being opened.

use std::fmt;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt, TryFutureExt};

use super::ending::Wrap;
use super::opening::Opening;
use super::passivation::{Ended, Hook, Passivation};
use super::registration::Registration;
use super::revocable::Revocable;
use crate::scope::{BoxError, ShutdownInProgress};

/// A stream that is being [opened](crate::ShutdownManager::activate). Awaiting it gives a [`Revocable`],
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

type Opened<T> = (BoxStream<'static, T>, Registration);

impl<'a, K: Clone, T, E: From<ShutdownInProgress> + 'a> Activation<'a, K, T, E> {
    pub(crate) fn new<F, S>(
        key: K,
        admission: Result<Registration, ShutdownInProgress>,
        open: impl FnOnce(K) -> F,
    ) -> Self
    where
        F: Future<Output = Result<S, E>> + Send + 'a,
        S: Stream<Item = T> + Send + 'static,
    {
        let opening = Opening::new(admission, || open(key.clone()).map_ok(S::boxed));
        Self { key, opening: opening.boxed() }
    }
}

impl<K, T: 'static, E> Activation<'_, K, T, E> {
    /// Opens the stream with a hook that runs once when it ends, for whatever reason.
    ///
    /// `fold` sees each item as it is handed on, and keeps in `state` what another node would need
    /// to carry on. Handed on is not received: a network client may not have the last items.
    ///
    /// The hook runs on the runtime that awaits this, after the source is dropped, and the stream is
    /// not [released](crate::ShutdownManager::released) until it is done. One that fails, panics, outlasts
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
        let (source, registration) = opening.await?;
        let hook = move |ended, state| hook(key, ended, state);
        let passivation: Box<dyn Passivation<T>> = Box::new(Hook { state, fold, hook });
        Ok(Revocable::with_hook(source, Ok(registration), Some(passivation), Wrap))
    }
}

impl<'a, K, T: 'static, E: 'a> IntoFuture for Activation<'a, K, T, E> {
    type Output = Result<Revocable<T>, E>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.opening
            .map_ok(|(source, registration)| Revocable::new(source, Ok(registration), Wrap))
            .boxed()
    }
}

impl<K: fmt::Debug, T, E> fmt::Debug for Activation<'_, K, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Activation").field("key", &self.key).finish_non_exhaustive()
    }
}
