//! The public handle.

use std::panic::Location;
use std::pin::pin;
use std::time::Duration;
use std::{fmt, io};

use futures_util::Stream;
use futures_util::future::{self, Either};
use tokio::runtime::Handle;
use tokio::task::coop;

use super::shutdown::Shutdown;
use super::stages::Stages;
use crate::schedule::plan::{Stage, Strength, Timing};
use crate::scope::{
    ControlError, LONGEST_HAND_OVER, Notice, Scope, ShutdownInProgress, ShutdownReport, Status,
};
use crate::stream::current::AwaitingStop;
use crate::stream::ending::{Convert, Wrap};
use crate::stream::{Permit, Registration, Tracked};

/// Tracks streams, and closes them at shutdown.
///
/// Clones are handles to one manager. Dropping them all closes nothing, and stops no shutdown that
/// has begun.
///
/// ```
/// use std::time::Duration;
/// use futures::{StreamExt, stream};
/// use stream_shutdown::ShutdownManager;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let streams = ShutdownManager::with_grace_period(Duration::from_secs(3));
/// let mut updates = streams.track(stream::repeat("update"));
/// assert_eq!(updates.next().await.unwrap().unwrap(), "update");
///
/// let report = streams.shutdown().await;
/// assert_eq!(report.counts().closed(), 1);
/// assert!(updates.next().await.unwrap().is_err());
/// assert!(updates.next().await.is_none());
/// # }
/// ```
#[derive(Clone)]
pub struct ShutdownManager(pub(super) Scope);

impl ShutdownManager {
    #[cfg(feature = "http")]
    pub(crate) fn of(scope: Scope) -> Self {
        Self(scope)
    }

    pub(crate) fn as_scope(&self) -> &Scope {
        &self.0
    }
}

/// # Tracking
impl ShutdownManager {
    /// Wraps a stream so that it counts from now until it ends or is dropped, and can be closed.
    ///
    /// Its items become `Ok`. If it is closed, its last item is the error. If admission is closed
    /// already, the source is dropped at once and the error is the only item.
    ///
    /// Admission closes when draining begins, except for what [admitted work](Permit::run) starts,
    /// such as a request's handler.
    #[track_caller]
    pub fn track<S: Stream>(&self, stream: S) -> Tracked<S> {
        Tracked::new(stream, Registration::admit(&self.0, Location::caller()), Wrap)
    }

    /// Like [`track`](Self::track), for a stream with an error type of its own. The item type stays
    /// as it is, and an `Err` from the source is an item like any other.
    ///
    /// ```
    /// # use futures::{StreamExt, stream};
    /// # futures::executor::block_on(async {
    /// let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// let mut rows = streams.track_fallible(stream::pending::<std::io::Result<String>>());
    /// streams.shutdown();
    /// let error = rows.next().await.unwrap().unwrap_err();
    /// assert_eq!(error.kind(), std::io::ErrorKind::ConnectionAborted);
    /// # });
    /// ```
    #[track_caller]
    pub fn track_fallible<S, T, E>(&self, stream: S) -> Tracked<S, Convert>
    where
        S: Stream<Item = Result<T, E>>,
        E: From<ShutdownInProgress>,
    {
        Tracked::new(stream, Registration::admit(&self.0, Location::caller()), Convert)
    }

    /// Admits work that is not a stream, or that will make one later.
    ///
    /// # Errors
    ///
    /// If admission is closed.
    #[track_caller]
    pub fn admit(&self) -> Result<Permit, ShutdownInProgress> {
        Permit::new(&self.0, Location::caller())
    }
}

/// # Stopping
impl ShutdownManager {
    /// Begins to shut down, now, whether or not the future is awaited. The future resolves when no
    /// stream is open; see [`released`](Self::released) for when their sources are gone.
    ///
    /// Every call shares the first one's deadline and report. During a drain, the earlier deadline
    /// holds. The timer runs on the caller's runtime, or on a thread if there is none or it goes away.
    ///
    /// [Admitted work](Permit::run) that awaits the future, such as a request's handler, does not count
    /// meanwhile, so it does not wait for itself. Nor do the clones of its permit.
    pub fn shutdown(&self) -> Shutdown {
        self.stop(Strength::Shutdown, self.0.policy().timing())
    }

    /// [Shuts down](Self::shutdown) when `trigger` completes. Use it if your program already has a
    /// way to say that it should stop.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> std::io::Result<()> {
    /// let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// let token = tokio_util::sync::CancellationToken::new();
    /// streams.shutdown_on(token.clone().cancelled_owned())?;
    /// token.cancel();
    /// streams.closed().await;
    /// # Ok(()) }
    /// ```
    ///
    /// The same token must not also stop whatever feeds your streams. They would end by themselves,
    /// and so look complete. Stop those producers after [`closed`](Self::closed).
    ///
    /// # Errors
    ///
    /// Outside a tokio runtime, since a task waits for the trigger.
    pub fn shutdown_on(&self, trigger: impl Future + Send + 'static) -> io::Result<()> {
        let manager = self.clone();
        Handle::try_current().map_err(io::Error::other)?.spawn(async move {
            let has_begun = pin!(manager.0.until(Status::is_shutting_down));
            if let Either::Right(_) = future::select(has_begun, pin!(trigger)).await {
                manager.shutdown();
            }
        });
        Ok(())
    }

    /// Shuts down and closes everything now, in every scope below too. A server then has 100 ms to
    /// flush.
    pub fn force(&self) {
        self.stop(Strength::Force, Timing::default());
    }

    /// Like [`shutdown`](Self::shutdown), but it ends in [`Stage::Drained`] and can be
    /// [resumed](Self::resume). A second drain can only bring the deadline forward.
    ///
    /// The future also resolves at a resume, with the report as it stood.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// streams.drain().await;
    /// assert!(streams.admit().is_err());
    /// streams.resume().unwrap();
    /// assert!(streams.admit().is_ok());
    /// # }
    /// ```
    pub fn drain(&self) -> Shutdown {
        self.stop(Strength::Drain, self.0.policy().timing())
    }

    /// Like [`drain`](Self::drain), with this grace period in place of the policy's.
    pub fn drain_within(&self, grace: Duration) -> Shutdown {
        self.stop(Strength::Drain, Timing { grace: Some(grace), ..self.0.policy().timing() })
    }

    fn stop(&self, strength: Strength, timing: Timing) -> Shutdown {
        Shutdown::new(&self.0, self.0.stop(strength, timing), true)
    }

    /// Ends a drain: admits streams again, cancels the pending close and forgets the hand-over
    /// address. Closed streams stay closed, and so do scopes that were stopped on their own.
    ///
    /// # Errors
    ///
    /// After a shutdown has begun, or while a parent drains.
    pub fn resume(&self) -> Result<(), ControlError> {
        self.0.resume()
    }

    /// Names where clients should go instead, in the errors of this manager and its scopes from now
    /// on. The address is only text to this crate. An empty one withdraws it.
    ///
    /// ```
    /// let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// streams.hand_over("https://b.example")?;
    /// streams.drain();
    /// assert_eq!(streams.admit().unwrap_err().hand_over(), Some("https://b.example"));
    /// # Ok::<_, stream_shutdown::ControlError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If it is longer than 1,024 bytes.
    pub fn hand_over(&self, address: impl AsRef<str>) -> Result<(), ControlError> {
        let address = address.as_ref();
        if address.len() > LONGEST_HAND_OVER {
            return Err(ControlError::HandOverTooLong);
        }
        self.0.set_hand_over((!address.is_empty()).then(|| address.into()));
        Ok(())
    }
}

/// # Watching
impl ShutdownManager {
    /// The stage now.
    pub fn stage(&self) -> Stage {
        self.0.stage()
    }

    /// The time until open streams begin to be closed. `None` if no stop is under way, or if its
    /// grace period has no end.
    pub fn time_left(&self) -> Option<Duration> {
        Notice::of(self.0.status()).time_left()
    }

    /// How many streams and permits are not yet released, those of scopes included. It visits every
    /// scope that holds one.
    pub fn active(&self) -> usize {
        self.0.held() as usize
    }

    /// The report as it stands now, at any stage.
    pub fn report(&self) -> ShutdownReport {
        self.0.report()
    }

    /// The current stage, and then each change of stage or deadline, up to [`Stage::Stopped`]. A
    /// slow reader skips to the latest.
    ///
    /// ```
    /// # use futures::StreamExt;
    /// # async fn run(streams: stream_shutdown::ShutdownManager) {
    /// let mut stages = streams.stages();
    /// while let Some(notice) = stages.next().await {
    ///     println!("{}, with {:?} left", notice.stage(), notice.time_left());
    /// }
    /// # }
    /// ```
    pub fn stages(&self) -> Stages {
        Stages::new(&self.0)
    }

    /// Waits until a shutdown or a drain refuses new streams, and says how long is left.
    ///
    /// A source that ends on this counts as finished:
    ///
    /// ```
    /// # use futures::{StreamExt, stream};
    /// # let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// # let updates = stream::repeat("update");
    /// let polite = updates.take_until(streams.draining()).chain(stream::iter(["goodbye"]));
    /// let updates = streams.track(polite);
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub fn draining(&self) -> impl Future<Output = Notice> + Send + Sync + use<> {
        let manager = self.clone();
        async move { manager.as_scope().draining().await }
    }

    /// The future of [`shutdown`](Self::shutdown), without beginning one. A drain does not resolve
    /// it. Admitted work keeps counting while it waits for this, so it can race it against a job.
    #[must_use = "this only watches; `shutdown` begins a shutdown"]
    pub fn closed(&self) -> Shutdown {
        Shutdown::new(&self.0, self.0.shutdown_report(), false)
    }

    /// Waits until [`active`](Self::active) is zero, at any stage. Admitted work does not count while
    /// it waits for this, though a server or a lifecycle still waits for that work. Once a shutdown is
    /// draining, it also waits for [`closed`](Self::closed), so that no stream is admitted here after it has resolved.
    ///
    /// A closed stream is released when it is next polled or dropped. If its consumer may do
    /// neither, put a timeout on this, or use [`track_revocable`](Self::track_revocable).
    ///
    /// ```
    /// # async fn close_pool() {}
    /// # async fn run(streams: stream_shutdown::ShutdownManager) {
    /// streams.shutdown().await;
    /// let _ = tokio::time::timeout(std::time::Duration::from_secs(2), streams.released()).await;
    /// close_pool().await;
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub fn released(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        let manager = self.clone();
        coop::cooperative(async move {
            let _awaiting = AwaitingStop::new(manager.as_scope());
            while let Some(emptied) = manager.as_scope().listen_for_release() {
                emptied.await;
            }
        })
    }
}

impl fmt::Debug for ShutdownManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShutdownManager")
            .field("scope", &self.0.policy().name)
            .field("stage", &self.stage())
            .field("active", &self.active())
            .finish()
    }
}
