//! Long-lived tasks: telling them to stop, and noticing when one ends too early.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt;
use std::future::pending;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;

use super::hooks::{Hook, HookFuture, Running};
use super::{HookFailure, Lifecycle, Phase};
use crate::scope::{BoxError, ShutdownInProgress};

impl Lifecycle {
    /// Adds a long-lived task, such as a projector or a consumer.
    ///
    /// It starts when the start hooks of its phase have succeeded. When the phase stops, its [`Stop`]
    /// resolves, and it is awaited along with the phase's stop hooks, under the same
    /// [timeout](Self::phase_timeout).
    ///
    /// If it fails, panics or returns while the process should be running, readiness fails, the
    /// process stops in order, and the report names it. Once the process is stopping it may return
    /// early, and a [`ShutdownInProgress`] from a stream that it reads is no failure.
    ///
    /// ```
    /// use stream_shutdown::lifecycle::{Lifecycle, Phase};
    ///
    /// # async fn project_next_batch() -> std::io::Result<()> { Err(std::io::Error::other("no disk")) }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// let lifecycle = Lifecycle::new();
    /// lifecycle.worker(Phase::WORKERS, "projector", |stop| async move {
    ///     while !stop.is_requested() {
    ///         project_next_batch().await?;
    ///     }
    ///     Ok(())
    /// });
    /// let report = lifecycle.run().await;
    /// assert_eq!(report.failures()[0].name(), "projector");
    /// # }
    /// ```
    pub fn worker<F>(
        &self,
        phase: Phase,
        name: impl AsRef<str>,
        work: impl FnOnce(Stop) -> F + Send + 'static,
    ) -> &Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let name = name.as_ref().into();
        let worker = Worker { name, work: Box::new(|stop| work(stop).boxed()) };
        self.parts.lock().phases.entry(phase).or_default().workers.push(worker);
        self
    }
}

/// Resolves when a [worker](Lifecycle::worker) should stop.
///
/// Pass it to `take_until`, use `&mut stop` in `select!`, or ask between pieces of work.
///
/// # Cancel safety
///
/// Cancel safe. Once it has resolved, it resolves at every poll.
#[must_use = "a worker that does not stop is dropped at its phase's timeout, and reported"]
pub struct Stop {
    requested: watch::Receiver<bool>,
    waiting: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

impl Stop {
    fn new(requested: watch::Receiver<bool>) -> Self {
        Self { requested, waiting: None }
    }

    /// Whether it has resolved. It is also true once the lifecycle has been dropped.
    pub fn is_requested(&self) -> bool {
        *self.requested.borrow() || self.requested.has_changed().is_err()
    }
}

impl Future for Stop {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { requested, waiting } = self.get_mut();
        let wait = waiting.get_or_insert_with(|| {
            let mut requested = requested.clone();
            Box::pin(async move { _ = requested.wait_for(|requested| *requested).await })
        });
        ready!(wait.as_mut().poll(cx));
        *waiting = None;
        Poll::Ready(())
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

type Work = Box<dyn FnOnce(Stop) -> HookFuture + Send>;

/// A worker that has not started.
pub(super) struct Worker {
    name: Arc<str>,
    work: Work,
}

/// The workers that have started. Dropping it drops them.
#[derive(Default)]
pub(super) struct Workers {
    phases: BTreeMap<Phase, (watch::Sender<bool>, Running)>,
}

impl Workers {
    pub(super) fn start(&mut self, phase: Phase, workers: Vec<Worker>) {
        let stop = watch::Sender::new(false);
        let running = Running::spawn(workers.into_iter().map(|Worker { name, work }| {
            let stop = Stop::new(stop.subscribe());
            let future = async move {
                Err(match work(stop).await {
                    Ok(()) => Returned(None).into(),
                    Err(error) => match ShutdownInProgress::find(&*error) {
                        Some(shutdown) => Returned(Some(shutdown)).into(),
                        None => error,
                    },
                })
            };
            Hook { name, future: future.boxed() }
        }));
        self.phases.insert(phase, (stop, running));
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

    /// Tells a phase's workers to stop, and returns them to be awaited.
    pub(super) fn stop(&mut self, phase: Phase) -> Running {
        let Some((stop, running)) = self.phases.remove(&phase) else { return Running::spawn([]) };
        stop.send_replace(true);
        running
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
