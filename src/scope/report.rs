//! What happened to the streams.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::abandoned::Abandoned;
use crate::registry::{Tally, Waiting};
use crate::schedule::plan::Stage;

/// A manager's streams and permits, its scopes' included, at one moment.
///
/// Its `Display` is one line for a log:
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let streams = stream_shutdown::ShutdownManager::close_immediately();
/// let report = streams.shutdown().await;
/// assert_eq!(
///     report.to_string(),
///     "stopped after 0.000s: 0 finished, 0 dropped, 0 closed, 0 refused, 0 still held",
/// );
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShutdownReport {
    pub(crate) stage: Stage,
    pub(crate) elapsed: Duration,
    pub(crate) forced: bool,
    pub(crate) total: Tally,
    /// In order of name. It is shared, because every waiter gets a clone of the report.
    pub(crate) scopes: Arc<Vec<(Arc<str>, Tally)>>,
    pub(crate) held: Arc<[Held]>,
    pub(crate) waiting: Vec<Waiting>,
    pub(crate) abandoned: Abandoned,
    /// It is a server's or a lifecycle's, so nobody waits any longer for what is unfinished.
    pub(crate) is_last: bool,
    pub(crate) connections_cut: usize,
}

impl ShutdownReport {
    /// Whether the stop has lost no work.
    ///
    /// It is false if a handler, a response that is not a stream, a permit or a
    /// [task](crate::ShutdownManager::spawn) was unfinished when the wait for it ended, and `Display`
    /// then names it. It is also false if a [passivation hook](crate::Activation::passivate) failed or
    /// did not get to its end. Closing a stream, or cutting off a client that has stopped reading, loses
    /// no work.
    ///
    /// Servers and lifecycles wait until the [deadline](crate::Builder::deadline). The wait of
    /// [`shutdown`](crate::ShutdownManager::shutdown) ends sooner, at the close. To give the work longer,
    /// await [`released`](crate::ShutdownManager::released) and take a new report.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// let job = streams.admit();
    /// assert!(!streams.shutdown().await.is_clean());
    /// drop(job);
    /// assert!(streams.report().is_clean());
    /// # }
    /// ```
    pub fn is_clean(&self) -> bool {
        self.abandoned.is_empty() && self.total.failed_hooks + self.unfinished_hooks() == 0
    }

    fn unfinished_hooks(&self) -> u64 {
        if self.stage == Stage::Stopped { self.total.running_hooks } else { 0 }
    }

    /// The stage that the manager was in.
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// How long the shutdown or drain had taken. Zero if none had begun.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Whether the shutdown had been [forced](crate::ShutdownManager::force).
    pub fn forced(&self) -> bool {
        self.forced
    }

    /// The sum over all scopes.
    pub fn counts(&self) -> Counts {
        Counts(self.total)
    }

    /// Each scope's own counts, in order of name. Scopes with one name are merged. Of those that
    /// were dropped during the drain, 64 names are kept, and the rest count under this manager's.
    pub fn scopes(&self) -> impl Iterator<Item = (&str, Counts)> {
        self.scopes.iter().map(|(name, tally)| (&**name, Counts(*tally)))
    }

    /// Where the streams and permits that were still held came from: at most 16 places, the oldest
    /// first, found among at most 65,536 of them in each scope.
    pub fn held(&self) -> &[Held] {
        &self.held
    }

    /// The three oldest requests that were not over, the oldest first. In the report of a server or a
    /// lifecycle, they are among those that ran out of time.
    pub fn waiting(&self) -> &[Waiting] {
        &self.waiting
    }

    /// How many connections a server cut because they did not close in time. Zero in a manager's own report.
    pub fn connections_cut(&self) -> usize {
        self.connections_cut
    }
}

impl fmt::Display for ShutdownReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { open, held, finished, dropped, closed, refused, failed_hooks, .. } =
            self.counts().0;
        let by_force = if self.forced { " by force" } else { "" };
        write!(f, "{}{by_force} after {:.3}s: ", self.stage, self.elapsed.as_secs_f64())?;
        if open > 0 {
            write!(f, "{open} open, ")?;
        }
        write!(f, "{finished} finished, {dropped} dropped, {closed} closed, {refused} refused, ")?;
        write!(f, "{held} still held")?;
        if let Some(oldest) = self.held.first() {
            write!(f, " (oldest: {oldest})")?;
        }
        if failed_hooks > 0 {
            write!(f, ", failed hooks: {failed_hooks}")?;
        }
        if let count @ 1.. = self.unfinished_hooks() {
            write!(f, ", unfinished hooks: {count}")?;
        }
        if self.connections_cut > 0 {
            write!(f, ", connections cut: {}", self.connections_cut)?;
        }
        if !self.abandoned.is_empty() {
            let word = if self.is_last { "abandoned" } else { "unfinished" };
            write!(f, "; {word}: {}", self.abandoned)?;
        }
        let mut others = self.waiting.clone();
        others.retain(|request| !self.abandoned.names(request));
        Waiting::in_one_line(&others).map_or(Ok(()), |line| write!(f, "; not over: {line}"))
    }
}

/// How many streams and permits are in each state.
///
/// `open` and `held` are a snapshot. The rest count from the start of draining, and are zero before
/// it. Whatever was open then, or was admitted later, ends up in exactly one of `finished`,
/// `dropped` and `closed`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Counts(Tally);

impl Counts {
    /// Neither ended nor closed yet.
    pub fn open(&self) -> u64 {
        self.0.open
    }

    /// Not released yet: the open ones, and closed ones whose source has not been dropped.
    pub fn held(&self) -> u64 {
        self.0.held
    }

    /// Streams that ended by themselves, and permits that were given back in time.
    pub fn finished(&self) -> u64 {
        self.0.finished
    }

    /// Streams that their consumer dropped before they ended.
    pub fn dropped(&self) -> u64 {
        self.0.dropped
    }

    /// Closed by the manager.
    pub fn closed(&self) -> u64 {
        self.0.closed
    }

    /// Turned away without ever counting as open.
    pub fn refused(&self) -> u64 {
        self.0.refused
    }

    /// Passivation hooks that failed, panicked, timed out or could not run. Each is also logged.
    pub fn failed_hooks(&self) -> u64 {
        self.0.failed_hooks
    }
}

impl fmt::Debug for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { open, held, finished, dropped, closed, refused, failed_hooks, .. } = &self.0;
        f.debug_struct("Counts")
            .field("open", open)
            .field("held", held)
            .field("finished", finished)
            .field("dropped", dropped)
            .field("closed", closed)
            .field("refused", refused)
            .field("failed_hooks", failed_hooks)
            .finish()
    }
}

/// The held streams and permits of one scope that came from one place in the code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    pub(crate) scope: Arc<str>,
    pub(crate) location: &'static Location<'static>,
    pub(crate) count: u64,
    pub(crate) age: Duration,
}

impl Held {
    /// The scope's name.
    pub fn scope(&self) -> &str {
        &self.scope
    }

    /// The call that tracked or admitted them. For a layer, the call that made the layer.
    pub fn location(&self) -> &'static Location<'static> {
        self.location
    }

    /// How many there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The age of the oldest, to a few milliseconds. Pausing tokio's clock does not stop this one.
    pub fn age(&self) -> Duration {
        self.age
    }
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scope, location, count, age } = self;
        write!(f, "{count} from {location} in scope {scope:?}, up to {:.1}s old", age.as_secs_f64())
    }
}
