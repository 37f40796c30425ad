//! Long-lived tasks: telling them to stop, and noticing when one ends too early.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt;
use std::future::pending;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::coop::{Coop, cooperative};
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};

use super::hooks::{Hook, HookFuture, Phase, Running};
use super::report::HookFailure;
use crate::manager::ShutdownManager;
use crate::scope::ShutdownInProgress;
use crate::stream::current;
use crate::stream::job::Job;
use crate::stream::work::Work;

/// Resolves when a [worker](super::Lifecycle::worker) should stop.
///
/// Pass it to `take_until`, use `&mut stop` in `select!`, or ask between pieces of work.
///
/// # Cancel safety
///
/// Cancel safe. Once it has resolved, it can be awaited again. Like tokio's own futures, it yields to
/// the runtime now and then, so a loop over it starves no other task.
#[must_use = "a worker that does not stop is dropped at its phase's timeout, and reported"]
pub struct Stop {
    requested: CancellationToken,
    waiting: Pin<Box<Coop<WaitForCancellationFutureOwned>>>,
}

impl Stop {
    fn new(requested: CancellationToken) -> Self {
        Self { waiting: Box::pin(cooperative(requested.clone().cancelled_owned())), requested }
    }

    /// Whether it has resolved. It is also true once the lifecycle has been dropped.
    pub fn is_requested(&self) -> bool {
        self.requested.is_cancelled()
    }
}

impl Future for Stop {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.waiting.as_mut().poll(cx)
    }
}

impl Clone for Stop {
    fn clone(&self) -> Self {
        Self::new(self.requested.clone())
    }
}

impl fmt::Debug for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stop").field("requested", &self.is_requested()).finish()
    }
}

/// A worker that has not started.
pub(super) struct Worker {
    pub(super) name: Arc<str>,
    pub(super) work: Box<dyn FnOnce(Stop) -> HookFuture + Send>,
}

/// The workers that have started. Dropping it drops them.
pub(super) struct Workers {
    /// Workers run as admitted work in each registered manager. It is uncounted, because they stop
    /// only after the streams have, and a drain must not wait for them.
    admitted: Vec<Arc<dyn Work>>,
    /// Dropping a phase's guard tells its workers to stop.
    phases: BTreeMap<Phase, (DropGuard, Running)>,
}

impl Workers {
    pub(super) fn new(managers: &[ShutdownManager]) -> Self {
        let work = |it: &ShutdownManager| Job::uncounted(it.as_scope(), Location::caller());
        Self { admitted: managers.iter().map(work).collect(), phases: BTreeMap::new() }
    }

    pub(super) fn start(&mut self, phase: Phase, workers: Vec<Worker>) {
        let requested = CancellationToken::new();
        let running = Running::spawn(workers.into_iter().map(|Worker { name, work }| {
            let stop = Stop::new(requested.clone());
            let mut future: HookFuture = Box::pin(async move {
                Err(match work(stop).await {
                    Ok(()) => Returned(None).into(),
                    Err(error) => match ShutdownInProgress::find(&*error) {
                        Some(shutdown) => Returned(Some(shutdown)).into(),
                        None => error,
                    },
                })
            });
            for admitted in self.admitted.clone() {
                future = Box::pin(async move { current::run(&admitted, future).await });
            }
            Hook { name, future }
        }));
        self.phases.insert(phase, (requested.drop_guard(), running));
    }

    /// Waits until a worker ends, in whatever way. Cancel safe.
    pub(super) async fn ended(&mut self) -> HookFailure {
        let phases = self.phases.values_mut().map(|(_, running)| running.failure());
        let first = phases.collect::<FuturesUnordered<_>>().next().await;
        match first {
            Some(failure) => failure,
            None => pending().await,
        }
    }

    pub(super) fn has_any_in(&self, phase: Phase) -> bool {
        self.phases.get(&phase).is_some_and(|(_, running)| !running.is_empty())
    }

    /// Tells a phase's workers to stop, and returns them to be awaited.
    pub(super) fn stop(&mut self, phase: Phase) -> Running {
        self.phases.remove(&phase).map_or_else(|| Running::spawn([]), |(_stop, running)| running)
    }
}

/// A worker ended with `Ok`, or because its stream was closed. That is a failure only if nothing has
/// asked the process to stop.
#[derive(Debug)]
struct Returned(Option<ShutdownInProgress>);

/// Whether this is how a worker ends when the process stops.
pub(super) fn is_normal_end(failure: &HookFailure) -> bool {
    failure.cause().is::<Returned>()
}

impl fmt::Display for Returned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it ended before it was told to stop")?;
        self.0.as_ref().map_or(Ok(()), |shutdown| write!(f, ": {shutdown}"))
    }
}

impl Error for Returned {}
