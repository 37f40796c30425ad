//! The public handle.

mod activation;
mod builder;
#[cfg(any(feature = "lifecycle", feature = "http"))]
mod flush;
mod shutdown;
mod stages;

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use futures_util::Stream;

pub use self::builder::Builder;
pub use self::shutdown::Shutdown;
pub use self::stages::Stages;
use crate::registry::Site;
use crate::schedule::plan::{Stage, Strength, Timing};
use crate::schedule::policy::Policy;
use crate::scope::{
    ControlError, Entrance, Kind, LONGEST_HAND_OVER, Notice, Scope, ShutdownInProgress,
    ShutdownReport, Ticket,
};
use crate::stream::ending::{Convert, Wrap};
use crate::stream::{Permit, Tracked};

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
/// let streams = ShutdownManager::with_grace_period(Duration::from_secs(10));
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
pub struct ShutdownManager(Scope);

/// # Making one
impl ShutdownManager {
    /// A manager that closes its streams the moment it is shut down.
    #[must_use]
    pub fn close_immediately() -> Self {
        Self::builder().build()
    }

    /// A manager that gives its streams this long to end by themselves, and closes the rest.
    #[must_use]
    pub fn with_grace_period(grace: Duration) -> Self {
        Self::builder().grace_period(grace).build()
    }

    /// Starts on a manager with other settings.
    pub fn builder() -> Builder {
        Builder { parent: None, policy: Policy::root() }
    }

    /// Starts on a named child manager with a policy of its own.
    ///
    /// Stopping the parent stops its scopes together, waits for them, and bounds them by its own
    /// deadline. Stopping a scope touches nothing else. A scope that is dropped and empty leaves
    /// nothing behind. Clients see the name in their error.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let streams = stream_shutdown::ShutdownManager::with_grace_period(Duration::from_secs(5));
    /// let subscriptions = streams.scope("subscriptions").grace_period(Duration::ZERO).build();
    /// ```
    pub fn scope(&self, name: impl AsRef<str>) -> Builder {
        Builder {
            parent: Some(self.clone()),
            policy: self.as_scope().policy().child(name.as_ref().into()),
        }
    }

    pub(crate) fn new(parent: Option<&Self>, policy: Policy) -> Self {
        Self(Scope::new(parent.map(Self::as_scope), policy))
    }

    #[inline]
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
    #[inline]
    #[track_caller]
    pub fn track<S: Stream>(&self, stream: S) -> Tracked<S> {
        Tracked::new(stream, self.enter(Kind::Stream, Location::caller()), Wrap)
    }

    /// Like [`track`](Self::track), for a stream with an error type of its own. The item type stays
    /// as it is, and an `Err` from the source is an item like any other.
    #[inline]
    #[track_caller]
    pub fn track_fallible<S, T, E>(&self, stream: S) -> Tracked<S, Convert>
    where
        S: Stream<Item = Result<T, E>>,
        E: From<ShutdownInProgress>,
    {
        Tracked::new(stream, self.enter(Kind::Stream, Location::caller()), Convert)
    }

    /// Admits work that is not a stream, or that will make one later.
    ///
    /// # Errors
    ///
    /// If admission is closed.
    #[track_caller]
    pub fn admit(&self) -> Result<Permit, ShutdownInProgress> {
        self.enter(Kind::Permit, Location::caller()).map(Permit::new)
    }

    #[inline(always)]
    pub(crate) fn enter(&self, kind: Kind, site: Site) -> Result<Ticket, ShutdownInProgress> {
        self.as_scope().enter(Entrance::Front, kind, site)
    }
}

/// # Stopping
impl ShutdownManager {
    /// Begins to shut down, now, whether or not the future is awaited. The future resolves when no
    /// stream is open; see [`released`](Self::released) for when their sources are gone.
    ///
    /// Every call shares the first one's deadline and report. During a drain, the earlier deadline
    /// holds. The timer runs on the caller's runtime, or on a thread if there is none or it goes away.
    pub fn shutdown(&self) -> Shutdown {
        self.order(Strength::Shutdown, self.as_scope().policy().timing())
    }

    /// Shuts down and closes everything now, in every scope below too. A server then has 100 ms to
    /// flush.
    pub fn force(&self) {
        self.order(Strength::Force, Timing::default());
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
        self.order(Strength::Drain, self.as_scope().policy().timing())
    }

    /// Like [`drain`](Self::drain), with this grace period in place of the policy's.
    pub fn drain_within(&self, grace: Duration) -> Shutdown {
        self.order(
            Strength::Drain,
            Timing { grace: Some(grace), ..self.as_scope().policy().timing() },
        )
    }

    fn order(&self, strength: Strength, timing: Timing) -> Shutdown {
        Shutdown::new(self, self.as_scope().order(strength, timing))
    }

    /// Ends a drain: admits streams again, cancels the pending close and forgets the hand-over
    /// address. Closed streams stay closed, and so do scopes that were stopped on their own.
    ///
    /// # Errors
    ///
    /// After a shutdown has begun, or while a parent drains.
    pub fn resume(&self) -> Result<(), ControlError> {
        self.as_scope().resume()
    }

    /// Names where clients should go instead, in the errors of this manager and its scopes from now
    /// on. The address is only text to this crate. An empty one withdraws it.
    ///
    /// # Errors
    ///
    /// If it is longer than 1,024 bytes.
    pub fn hand_over(&self, address: impl AsRef<str>) -> Result<(), ControlError> {
        let address = address.as_ref();
        if address.len() > LONGEST_HAND_OVER {
            return Err(ControlError::HandOverTooLong);
        }
        self.as_scope().set_hand_over((!address.is_empty()).then(|| address.into()));
        Ok(())
    }
}

/// # Watching
impl ShutdownManager {
    /// The stage now.
    pub fn stage(&self) -> Stage {
        self.as_scope().stage()
    }

    /// The time until open streams begin to be closed. `None` if no stop is under way, or if its
    /// grace period has no end.
    pub fn time_left(&self) -> Option<Duration> {
        Notice::of(self.as_scope().status()).time_left()
    }

    /// How many streams and permits are not yet released, those of scopes included.
    pub fn active(&self) -> usize {
        self.as_scope().held() as usize
    }

    /// The report as it stands now, at any stage.
    pub fn report(&self) -> ShutdownReport {
        self.as_scope().report()
    }

    /// The current stage, and then each change of stage or deadline, up to [`Stage::Stopped`]. A
    /// slow reader skips to the latest.
    pub fn stages(&self) -> Stages {
        Stages::new(self)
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
    /// it.
    #[must_use = "this only watches; `shutdown` begins a shutdown"]
    pub fn closed(&self) -> Shutdown {
        Shutdown::new(self, self.as_scope().stopped())
    }

    /// Waits until [`active`](Self::active) is zero, at any stage.
    ///
    /// A closed stream is released when it is next polled or dropped. If its consumer may do
    /// neither, put a timeout on this, or use [`track_revocable`](Self::track_revocable).
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub fn released(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        let manager = self.clone();
        async move {
            while let Some(emptied) = manager.as_scope().watch_held() {
                emptied.await;
            }
        }
    }
}

impl fmt::Debug for ShutdownManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShutdownManager")
            .field("scope", &self.as_scope().policy().name)
            .field("stage", &self.stage())
            .field("active", &self.active())
            .finish()
    }
}
