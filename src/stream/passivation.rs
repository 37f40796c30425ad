//! Runs a stream's last hook, and accounts for one that goes wrong.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

use super::registration::Registration;
use crate::registry::{Outcome, Reason, catch_panic};
use crate::scope::BoxError;

/// How a stream ended, as its [passivation hook](crate::Activation::passivate) is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ended {
    /// Its source had no more items.
    Finished,
    /// Its consumer dropped it.
    Dropped,
    /// The manager closed it.
    Closed(Reason),
}

/// A [`Hook`] with its types erased.
pub(super) trait Passivation<T>: Send {
    fn note(&mut self, item: &T);

    /// Nothing foreign runs until the future is polled.
    fn into_future(self: Box<Self>, ended: Ended) -> BoxFuture<'static, Result<(), BoxError>>;
}

pub(super) struct Hook<C, F, H> {
    pub(super) state: C,
    pub(super) fold: F,
    pub(super) hook: H,
}

impl<T, C, F, H, Done> Passivation<T> for Hook<C, F, H>
where
    C: Send + 'static,
    F: FnMut(&mut C, &T) + Send,
    H: FnOnce(Ended, C) -> Done + Send + 'static,
    Done: Future<Output = Result<(), BoxError>> + Send,
{
    fn note(&mut self, item: &T) {
        (self.fold)(&mut self.state, item);
    }

    fn into_future(self: Box<Self>, ended: Ended) -> BoxFuture<'static, Result<(), BoxError>> {
        let Self { state, hook, .. } = *self;
        async move { hook(ended, state).await }.boxed()
    }
}

/// Runs the hook on `runtime`. Until the hook is done, the stream stays held and is ordinary work.
pub(super) fn spawn<T>(
    passivation: Box<dyn Passivation<T>>,
    registration: Registration,
    if_open: Outcome,
    runtime: Option<&Handle>,
) {
    let hook = passivation.into_future(match registration.ticket().end(if_open) {
        Outcome::Finished => Ended::Finished,
        Outcome::Closed(reason) => Ended::Closed(reason),
        Outcome::Dropped | Outcome::Uncounted => Ended::Dropped,
    });
    registration.ticket().insist_on_ordinary();
    let scope = registration.ticket().scope();
    let timeout = scope.policy().hook_timeout;
    scope.record(|tally| tally.running_hooks += 1);
    // A runtime that has shut down drops the task unpolled, which leaves this error in place.
    let mut run = HookRun { result: Err("it has no runtime to run on".into()), registration };
    let Some(runtime) = runtime else { return };
    runtime.spawn(async move {
        let bounded = AssertUnwindSafe(async { tokio::time::timeout(timeout, hook).await });
        run.set_result(match bounded.catch_unwind().await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err("it timed out".into()),
            Err(_) => Err("it panicked".into()),
        });
    });
}

/// Counts and logs the hook's result when it is dropped, and then releases the stream.
struct HookRun {
    result: Result<(), BoxError>,
    registration: Registration,
}

impl HookRun {
    /// This is a method so that the task captures the registration along with the result.
    fn set_result(&mut self, result: Result<(), BoxError>) {
        self.result = result;
    }
}

impl Drop for HookRun {
    fn drop(&mut self) {
        let scope = self.registration.ticket().scope();
        scope.record(|tally| {
            tally.running_hooks -= 1;
            tally.failed_hooks += u64::from(self.result.is_err());
        });
        if let Err(error) = &self.result {
            let scope = &*scope.policy().name;
            catch_panic(|| tracing::warn!(scope, %error, "a passivation hook failed"));
        }
    }
}
