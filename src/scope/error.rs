//! What a stream is told, and what an operator is told.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::registry::Reason;

/// A stream was refused or cut short because this server is going away. Its client should come
/// back, here or elsewhere.
///
/// ```
/// use stream_shutdown::{Reason, ShutdownManager};
///
/// let streams = ShutdownManager::close_immediately();
/// streams.shutdown();
/// let error = streams.admit().unwrap_err();
/// assert_eq!(error.reason(), Reason::Refused);
/// assert_eq!(error.scope(), "root");
/// ```
// It is boxed because every item of a tracked stream is as large as its error. A `Result` of one
// word is returned in registers.
#[derive(Clone)]
pub struct ShutdownInProgress(Box<Details>);

/// The error's contents, which are also its `source`. Wrappers such as `io::Error` and `anyhow` hide
/// the error that they hold from a downcast, but they pass its source on.
#[derive(Clone)]
struct Details {
    reason: Reason,
    scope: Arc<str>,
    retry_after: Duration,
    hand_over: Option<Arc<str>>,
    server_stays: bool,
}

impl ShutdownInProgress {
    /// Makes the error without a manager, to test code that handles it. Its retry hint is one second,
    /// it names no hand-over address, and its server does not stay.
    ///
    /// ```
    /// use std::time::Duration;
    /// use stream_shutdown::{Reason, ShutdownInProgress};
    ///
    /// let error = ShutdownInProgress::new(Reason::Closed, "feeds")
    ///     .with_retry_after(Duration::from_secs(2))
    ///     .with_hand_over("b.example")
    ///     .with_server_stays(true);
    /// assert_eq!(error.hand_over(), Some("b.example"));
    /// ```
    #[must_use]
    pub fn new(reason: Reason, scope: impl AsRef<str>) -> Self {
        Self::from_parts(reason, scope.as_ref().into(), Duration::from_secs(1), None, false)
    }

    pub(super) fn from_parts(
        reason: Reason,
        scope: Arc<str>,
        retry_after: Duration,
        hand_over: Option<Arc<str>>,
        server_stays: bool,
    ) -> Self {
        Self(Box::new(Details { reason, scope, retry_after, hand_over, server_stays }))
    }

    /// Sets the [retry hint](Self::retry_after).
    #[must_use]
    pub fn with_retry_after(mut self, retry_after: Duration) -> Self {
        self.0.retry_after = retry_after;
        self
    }

    /// Sets the [hand-over address](Self::hand_over). An empty one is none.
    #[must_use]
    pub fn with_hand_over(mut self, address: impl AsRef<str>) -> Self {
        self.0.hand_over = Some(address.as_ref()).filter(|it| !it.is_empty()).map(Arc::from);
        self
    }

    /// Sets whether [the server stays](Self::server_stays).
    #[must_use]
    pub fn with_server_stays(mut self, server_stays: bool) -> Self {
        self.0.server_stays = server_stays;
        self
    }

    /// The one that `error` is, wraps or was caused by.
    ///
    /// ```
    /// use stream_shutdown::{ShutdownInProgress, ShutdownManager};
    ///
    /// let streams = ShutdownManager::close_immediately();
    /// streams.shutdown();
    /// let wrapped = std::io::Error::from(streams.admit().unwrap_err());
    /// assert_eq!(ShutdownInProgress::find(&wrapped).unwrap().scope(), "root");
    /// ```
    pub fn find(error: &(dyn Error + 'static)) -> Option<Self> {
        let mut chain = std::iter::successors(Some(error), |&error| error.source());
        chain.find_map(|error| error.downcast_ref().cloned()).map(Box::new).map(Self)
    }

    /// Why the stream ended.
    pub fn reason(&self) -> Reason {
        self.0.reason
    }

    /// Whether the server carries on, because only a scope was stopped or a lifetime ran out. The
    /// client can then come back to the same address. It is false once the root manager has begun
    /// to shut down or to drain.
    pub fn server_stays(&self) -> bool {
        self.0.server_stays
    }

    /// The name of the scope that tracked it. A manager with no parent is called `root`.
    pub fn scope(&self) -> &str {
        &self.0.scope
    }

    /// How long the client should wait. It differs from one error to the next.
    pub fn retry_after(&self) -> Duration {
        self.0.retry_after
    }

    /// Where the client should go instead, if [an operator has said](crate::ShutdownManager::hand_over).
    pub fn hand_over(&self) -> Option<&str> {
        self.0.hand_over.as_deref()
    }
}

impl fmt::Debug for ShutdownInProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("ShutdownInProgress");
        debug
            .field("reason", &self.reason())
            .field("scope", &self.scope())
            .field("retry_after", &self.retry_after())
            .field("hand_over", &self.hand_over());
        if self.server_stays() {
            debug.field("server_stays", &true);
        }
        debug.finish()
    }
}

/// One line, whatever the scope's name and the hand-over address contain.
impl fmt::Display for ShutdownInProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.reason() {
            Reason::Refused => "shutdown in progress: refused",
            Reason::Closed => "shutdown in progress: closed",
            Reason::Forced => "shutdown in progress: closed by force",
            Reason::LifetimeReached => "maximum lifetime reached",
        };
        let stays = if self.server_stays() { "; the server stays" } else { "" };
        write!(
            f,
            "{what} in scope {:?}{stays}; retry in {:.1?}",
            self.scope(),
            self.retry_after()
        )?;
        self.hand_over().map_or(Ok(()), |address| write!(f, " at {address:?}"))
    }
}

impl Error for ShutdownInProgress {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}

/// Of the kind [`io::ErrorKind::ConnectionAborted`], so that `track_fallible` takes streams of
/// `io::Result`.
impl From<ShutdownInProgress> for io::Error {
    fn from(error: ShutdownInProgress) -> Self {
        Self::new(io::ErrorKind::ConnectionAborted, error)
    }
}

impl fmt::Debug for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the server ended the stream on purpose; open it again")
    }
}

impl Error for Details {}

/// What a hook or a check fails with. `?` converts any error, and `.into()` a message.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// Every error repeats the address, and some protocols allow an error only a few KiB.
pub(crate) const LONGEST_HAND_OVER: usize = 1024;

/// Why a manager did not do as it was told. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ControlError {
    /// A shutdown has begun, and only a drain can be resumed.
    ShutDown,
    /// The scope's parent is draining, and it is the parent that must be resumed.
    ParentDraining,
    /// The hand-over address is longer than 1,024 bytes.
    HandOverTooLong,
}

impl fmt::Display for ControlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ShutDown => f.write_str("cannot resume: a shutdown has begun, and it is final"),
            Self::ParentDraining => f.write_str("cannot resume a scope while its parent drains"),
            Self::HandOverTooLong => {
                write!(f, "the hand-over address is longer than {LONGEST_HAND_OVER} bytes")
            }
        }
    }
}

impl Error for ControlError {}
