//! Runs a stream's last hook, and accounts for one that goes wrong.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

use crate::registry::{Outcome, Reason, contain};
use crate::scope::{BoxError, Ticket};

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

/// Holds the ticket until the hook is done.
pub(super) fn spawn<T>(passivation: Box<dyn Passivation<T>>, ticket: Ticket, on: Option<&Handle>) {
    let hook = passivation.into_future(match ticket.end() {
        Outcome::Finished => Ended::Finished,
        Outcome::Closed(reason) => Ended::Closed(reason),
        Outcome::Dropped | Outcome::Superseded => Ended::Dropped,
    });
    let timeout = ticket.scope().policy().hook_timeout;
    // A runtime that has shut down drops the task unpolled, which leaves this error in place.
    let mut outcome = HookResult { result: Err("it has no runtime to run on".into()), ticket };
    let Some(runtime) = on else { return };
    runtime.spawn(async move {
        let bounded = AssertUnwindSafe(async { tokio::time::timeout(timeout, hook).await });
        outcome.set(match bounded.catch_unwind().await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err("it timed out".into()),
            Err(_) => Err("it panicked".into()),
        });
    });
}

struct HookResult {
    result: Result<(), BoxError>,
    ticket: Ticket,
}

impl HookResult {
    /// A method, so that the task captures the ticket too.
    fn set(&mut self, result: Result<(), BoxError>) {
        self.result = result;
    }
}

impl Drop for HookResult {
    fn drop(&mut self) {
        if let Err(error) = &self.result {
            self.ticket.scope().count_failed_hook();
            let scope = &self.ticket.scope().policy().name;
            contain(|| tracing::warn!(?scope, %error, "a passivation hook failed"));
        }
    }
}
