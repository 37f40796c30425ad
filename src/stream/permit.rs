//! Admission for work that is not a stream.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;

use futures_util::Stream;
use futures_util::future::{self, Either};

use crate::registry::Site;
use crate::scope::{Kind, Notice, ShutdownInProgress, Ticket};
use crate::stream::Tracked;
use crate::stream::ending::{Convert, Wrap};
use crate::stream::shared::SharedTicket;

/// Keeps a drain waiting, as an open stream does, until it is dropped or closed.
///
/// The manager cannot stop the work that a permit stands for. At the deadline it signals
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
#[derive(Clone)]
#[must_use = "the work stops counting when its permit is dropped"]
pub struct Permit(Source);

#[derive(Clone)]
enum Source {
    Own(Arc<SharedTicket>),
    #[cfg(feature = "http")]
    Lent(super::loan::Borrowed),
}

impl Permit {
    pub(crate) fn new(ticket: Ticket) -> Self {
        Self(Source::Own(SharedTicket::new(ticket)))
    }

    #[cfg(feature = "http")]
    pub(super) fn lent(borrowed: super::loan::Borrowed) -> Self {
        Self(Source::Lent(borrowed))
    }

    pub(crate) fn ticket(&self) -> Cow<'_, Arc<SharedTicket>> {
        match &self.0 {
            Source::Own(ticket) => Cow::Borrowed(ticket),
            #[cfg(feature = "http")]
            Source::Lent(borrowed) => Cow::Owned(borrowed.ticket()),
        }
    }

    pub(crate) fn child(&self, kind: Kind, site: Site) -> Result<Ticket, ShutdownInProgress> {
        self.ticket().child(kind, site)
    }

    /// Like [`ShutdownManager::track`](crate::ShutdownManager::track), but admitted even while
    /// draining, until this permit is closed. The stream has the same deadline, and may outlive the
    /// permit.
    #[track_caller]
    pub fn track<S: Stream>(&self, stream: S) -> Tracked<S> {
        Tracked::new(stream, self.child(Kind::Stream, Location::caller()), Wrap)
    }

    /// Like [`track`](Self::track), for a stream with an error type of its own.
    #[track_caller]
    pub fn track_fallible<S, T, E>(&self, stream: S) -> Tracked<S, Convert>
    where
        S: Stream<Item = Result<T, E>>,
        E: From<ShutdownInProgress>,
    {
        Tracked::new(stream, self.child(Kind::Stream, Location::caller()), Convert)
    }

    /// Another permit, with a count of its own, even while draining.
    ///
    /// # Errors
    ///
    /// If this permit has been closed.
    #[track_caller]
    pub fn admit(&self) -> Result<Self, ShutdownInProgress> {
        self.child(Kind::Permit, Location::caller()).map(Self::new)
    }

    /// Whether the work should stop now.
    pub fn is_closed(&self) -> bool {
        self.ticket().is_closed()
    }

    /// Waits until the work should stop. A resume does not reopen a closed permit.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn closed(&self) -> ShutdownInProgress {
        self.ticket().closed().await
    }

    /// Waits until draining has begun, or this permit is closed, and says how long is left.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn draining(&self) -> Notice {
        let ticket = self.ticket();
        match future::select(pin!(ticket.scope().draining()), pin!(ticket.closed())).await {
            Either::Left((notice, _)) => notice,
            Either::Right(_) => Notice::CLOSING,
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("scope", &self.ticket().scope().policy().name)
            .field("closed", &self.is_closed())
            .finish()
    }
}
