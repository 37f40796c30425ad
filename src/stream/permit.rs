//! Admission for work that is not a stream.

use std::fmt;
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{self, Either};
use futures_util::{Stream, StreamExt};
use tokio::task::coop;

use super::current;
use super::ending::{Convert, Wrap};
use super::job::Job;
use super::registration::{Registration, note_refusal};
use super::revocable::Revocable;
use super::tracked::Tracked;
use super::work::{self, Holder, Owner, Work};
use crate::registry::{Kind, Site};
use crate::scope::{Admission, Notice, Scope, ShutdownInProgress, Ticket};

/// Keeps a drain waiting, as an open stream does, until it is dropped or closed.
///
/// The manager cannot stop the work that a permit stands for. At the close it signals
/// [`closed`](Self::closed), and counts the permit as held until it is dropped. Clones share one
/// count.
///
/// ```
/// # async fn transaction() {}
/// # async fn run(streams: stream_shutdown::ShutdownManager) -> Result<(), stream_shutdown::ShutdownInProgress> {
/// let permit = streams.admit()?;
/// tokio::select! {
///     () = transaction() => Ok(()),
///     error = permit.closed() => Err(error),
/// }
/// # }
/// ```
#[must_use = "the work stops counting when its permit is dropped"]
pub struct Permit(Arc<dyn Work>);

impl Permit {
    /// Admits work if the scope is open, or if current work may start some in it.
    pub(crate) fn new(scope: &Scope, site: Site) -> Result<Self, ShutdownInProgress> {
        let ticket = current::admit(scope, Kind::Permit, site);
        let ticket = ticket.ok_or_else(|| note_refusal(scope.refuse()))?;
        Ok(Self::of(ticket, site, current::owner()))
    }

    /// A permit for a task, which belongs to the current request as an admitted one does.
    pub(crate) fn for_task(ticket: Ticket, site: Site) -> Self {
        Self::of(ticket, site, current::owner())
    }

    /// The task has run to its end.
    pub(crate) fn count_as_finished(&self) {
        self.0.state().count_as_finished();
    }

    fn of(ticket: Ticket, site: Site, started_by: Option<Arc<dyn Owner>>) -> Self {
        Self(Job::for_permit(ticket, site, started_by.as_ref().map(Arc::downgrade)))
    }

    #[cfg(feature = "http")]
    pub(crate) fn work(&self) -> &Arc<dyn Work> {
        &self.0
    }

    pub(crate) fn scope(&self) -> Scope {
        self.0.state().scope()
    }

    /// A ticket in this permit's scope, unless the permit has been closed. It counts no refusal.
    pub(crate) fn child(&self, kind: Kind, site: Site) -> Option<Ticket> {
        let admit = || Ticket::admit(&self.scope(), Admission::Continuing, kind, site);
        (!self.is_closed()).then(admit).flatten()
    }

    /// A permit that outlives its request, as a session's does, serves whichever request is current.
    fn owner(&self) -> Option<Arc<dyn Owner>> {
        current::owner().or_else(|| current::owner_of(self.0.clone()))
    }

    fn register(&self, site: Site) -> Result<Registration, ShutdownInProgress> {
        let ticket = self.child(Kind::Stream, site).ok_or_else(|| self.scope().refuse())?;
        Ok(Registration::new(ticket, self.owner()))
    }

    /// Runs a future under this permit, which is dropped when the future is done.
    ///
    /// What admitted work starts is admitted. So while the future runs, [`track`], [`admit`] and
    /// `QueryLayer` succeed even during a drain, in any scope of this permit's manager, until that
    /// scope begins to close. A scope that was stopped on its own still refuses.
    ///
    /// A request's handler and a lifecycle's worker already run like this. A task that they spawn
    /// does not, so give it a permit:
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use futures::{StreamExt, stream};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), stream_shutdown::BoxError> {
    /// let streams = stream_shutdown::ShutdownManager::with_grace_period(Duration::from_secs(3));
    /// let permit = streams.admit()?;
    /// streams.shutdown();
    ///
    /// let export = async move { streams.track(stream::iter(["row"])).next().await };
    /// assert!(tokio::spawn(permit.run(export)).await?.unwrap().is_ok());
    /// # Ok(()) }
    /// ```
    ///
    /// The future is not cancelled at the close.
    ///
    /// # Cancel safety
    ///
    /// As cancel safe as the future.
    ///
    /// [`track`]: crate::ShutdownManager::track
    /// [`admit`]: crate::ShutdownManager::admit
    pub async fn run<F: Future>(self, future: F) -> F::Output {
        // Work holds a drain only while it has more permits than markers (see `Marker`). If this permit
        // was removed from a request's parts and the future keeps those parts, their marker cancels it
        // out. The clone is the one permit more that holds the drain until the future is done.
        current::run(&self.clone().0, future).await
    }

    /// Like [`ShutdownManager::track`](crate::ShutdownManager::track), but admitted even while
    /// draining, until this permit is closed. The stream is closed at the same time, and may outlive the
    /// permit.
    #[track_caller]
    pub fn track<S: Stream>(&self, stream: S) -> Tracked<S> {
        Tracked::new(stream, self.register(Location::caller()), Wrap)
    }

    /// Like [`track`](Self::track), for a stream with an error type of its own.
    #[track_caller]
    pub fn track_fallible<S, T, E>(&self, stream: S) -> Tracked<S, Convert>
    where
        S: Stream<Item = Result<T, E>>,
        E: From<ShutdownInProgress>,
    {
        Tracked::new(stream, self.register(Location::caller()), Convert)
    }

    /// Like [`ShutdownManager::track_revocable`](crate::ShutdownManager::track_revocable), but
    /// admitted as [`track`](Self::track) is: even while draining, until this permit is closed.
    #[track_caller]
    pub fn track_revocable<S>(&self, stream: S) -> Revocable<S::Item>
    where
        S: Stream<Item: 'static> + Send + 'static,
    {
        Revocable::new(stream.boxed(), self.register(Location::caller()), Wrap)
    }

    /// Another permit, with a count of its own, even while draining.
    ///
    /// # Errors
    ///
    /// If this permit has been closed.
    #[track_caller]
    pub fn admit(&self) -> Result<Self, ShutdownInProgress> {
        let site = Location::caller();
        let ticket = self.child(Kind::Permit, site);
        let ticket = ticket.ok_or_else(|| note_refusal(self.scope().refuse()))?;
        Ok(Self::of(ticket, site, self.owner()))
    }

    /// Whether the work should stop now.
    pub fn is_closed(&self) -> bool {
        // A permit that is left in a container beside its marker does not count, so it is not told of
        // the close. A clone counts, so we ask one.
        self.clone().0.state().error().is_some()
    }

    /// Waits until the work should stop. A resume does not reopen a closed permit.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn closed(&self) -> ShutdownInProgress {
        // A response that stops at this must not look complete, so its request is told.
        note_refusal(coop::cooperative(self.clone().0.state().closed()).await)
    }

    /// Waits until draining has begun, or this permit is closed, and says how long is left.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn draining(&self) -> Notice {
        let scope = self.scope();
        let permit = self.clone();
        match future::select(pin!(scope.draining()), pin!(permit.0.state().closed())).await {
            Either::Left((notice, _)) => notice,
            Either::Right(_) => coop::cooperative(future::ready(Notice::CLOSING)).await,
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("scope", &self.scope().policy().name)
            .field("closed", &self.is_closed())
            .finish()
    }
}

impl Clone for Permit {
    fn clone(&self) -> Self {
        work::hold(&self.0, Holder::Permit);
        Self(self.0.clone())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        work::release(&self.0, Holder::Permit);
    }
}

/// Goes beside a permit that is left in a container for whoever may want it.
///
/// Someone may keep or clone the whole container, with no interest in the permit. The marker is then
/// kept or cloned along with it. So a permit has been taken on purpose, and keeps a drain waiting,
/// only while there are more permits than markers.
#[cfg(feature = "http")]
pub(crate) struct Marker(Arc<dyn Work>);

#[cfg(feature = "http")]
impl Marker {
    /// The work must have been made with these two among its holders.
    pub(crate) fn with_permit(work: Arc<dyn Work>) -> (Self, Permit) {
        (Self(work.clone()), Permit(work))
    }
}

#[cfg(feature = "http")]
impl Clone for Marker {
    fn clone(&self) -> Self {
        work::hold(&self.0, Holder::Marker);
        Self(self.0.clone())
    }
}

#[cfg(feature = "http")]
impl Drop for Marker {
    fn drop(&mut self) {
        work::release(&self.0, Holder::Marker);
    }
}
