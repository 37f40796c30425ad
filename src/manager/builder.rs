//! Choosing a policy.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::handle::ShutdownManager;
use crate::registry::catch_panic;
use crate::schedule::plan::Limit;
use crate::schedule::policy::Policy;
use crate::scope::Scope;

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
    /// let streams = stream_shutdown::ShutdownManager::with_grace_period(Duration::from_secs(3));
    /// let subscriptions = streams.scope("subscriptions").grace_period(Duration::ZERO).build();
    /// ```
    pub fn scope(&self, name: impl AsRef<str>) -> Builder {
        Builder {
            parent: Some(self.clone()),
            policy: self.as_scope().policy().child(name.as_ref().into()),
        }
    }
}

/// Configures a [manager](ShutdownManager::builder) or a [scope](ShutdownManager::scope).
///
/// A scope inherits what it does not set. Every duration is valid, from zero to [`Duration::MAX`].
///
/// ```
/// use std::time::Duration;
/// use stream_shutdown::ShutdownManager;
///
/// let streams = ShutdownManager::builder()
///     .readiness_delay(Duration::from_secs(2))
///     .grace_period(Duration::from_secs(3))
///     .spread(Duration::from_secs(2))
///     .flush_timeout(Duration::from_secs(2))
///     .build();
/// ```
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the manager"]
pub struct Builder {
    parent: Option<ShutdownManager>,
    policy: Policy,
}

impl Builder {
    /// How long to go on admitting streams after readiness fails, so that load balancers notice
    /// before anything is refused. Zero by default, except at SIGTERM in a Kubernetes pod, where a delay
    /// that nobody has set is five seconds.
    pub fn readiness_delay(mut self, delay: Duration) -> Self {
        self.policy.own.delay = Some(delay);
        self
    }

    /// How long open streams get to end by themselves. Zero by default; [`Duration::MAX`] waits until
    /// forced. A scope's is clipped to its parent's. Other work has the [deadline](Self::deadline).
    pub fn grace_period(mut self, grace: Duration) -> Self {
        self.policy.own.grace = Some(grace);
        self
    }

    /// Says that nothing in this scope ends by itself, so a stop should not wait for any of it.
    ///
    /// The grace period becomes zero. At the close, a request that has no response yet, such as a
    /// long poll or an idle upload, is refused at once, and its handler is dropped. A response of
    /// unknown length is closed as a stream, whatever its type.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let streams = stream_shutdown::ShutdownManager::with_grace_period(Duration::from_secs(3));
    /// let subscriptions = streams.scope("subscriptions").endless().build();
    /// ```
    pub fn endless(mut self) -> Self {
        self.policy.is_endless = true;
        self.grace_period(Duration::ZERO)
    }

    /// Closes the streams left after the grace period evenly over this time, so that their clients
    /// do not all reconnect at once, but never slower than 200 a second. Zero by default.
    pub fn spread(mut self, spread: Duration) -> Self {
        self.policy.own.spread = Some(spread);
        self
    }

    /// Closes each stream at a random age between 80% and 100% of this, so that load rebalances
    /// between deploys. `axum::serve` and `hyper::serve` then send its connection away too. Permits have
    /// no maximum lifetime. Off by default, at zero, and at [`Duration::MAX`].
    ///
    /// It cuts streamed answers as well as feeds, so set it on a [scope](ShutdownManager::scope) of feeds.
    pub fn max_lifetime(mut self, lifetime: Duration) -> Self {
        let is_off = lifetime.is_zero() || lifetime == Duration::MAX;
        self.policy.max_lifetime = (!is_off).then_some(lifetime);
        self
    }

    /// How long a server or a lifecycle waits, once every stream is closed, for last bytes to leave
    /// and streams to be released. Five seconds by default.
    ///
    /// If you set this and no [deadline](Self::deadline), the deadline is the sum of the times.
    pub fn flush_timeout(mut self, timeout: Duration) -> Self {
        self.policy.flush_timeout = timeout;
        if self.policy.timing().deadline().is_none() {
            self.policy.own.limit = Some(Limit::FlushTimeout);
        }
        self
    }

    /// How long a server or a lifecycle waits for ordinary work, from the start of the shutdown. That is a
    /// handler that has not answered, a response that is not a stream, a [permit](crate::Permit), or a
    /// [task](ShutdownManager::spawn). Whatever is unfinished then is abandoned, and the stop is not
    /// [clean](crate::ShutdownReport::is_clean). The wait ends as soon as there is none.
    ///
    /// | You have set | The deadline is |
    /// |---|---|
    /// | this | this |
    /// | only a [flush timeout](Self::flush_timeout) | the sum of the delay, the grace period, the spread and that |
    /// | neither | 25 seconds, or that sum if it is longer; under a lifecycle, the time of its phase |
    ///
    /// If the other times need more than this, they are cut short, and `build` logs a warning. The flush
    /// timeout gives way first, down to a second. A scope's deadline is clipped to its parent's.
    ///
    /// ```
    /// # use std::time::Duration;
    /// // `docker stop` kills after ten seconds.
    /// let streams = stream_shutdown::ShutdownManager::builder()
    ///     .grace_period(Duration::from_secs(3))
    ///     .deadline(Duration::from_secs(9))
    ///     .build();
    /// ```
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.policy.own.limit = Some(Limit::Deadline(deadline));
        self
    }

    /// How long a [passivation hook](crate::Activation::passivate) may run. Five seconds by default.
    /// Servers and lifecycles wait that long for it, within the [deadline](Self::deadline).
    pub fn hook_timeout(mut self, timeout: Duration) -> Self {
        self.policy.hook_timeout = timeout;
        self
    }

    /// The range that each error's [retry hint](crate::ShutdownInProgress::retry_after) is drawn
    /// from, with its ends in either order. One to five seconds by default.
    pub fn retry_after(mut self, range: RangeInclusive<Duration>) -> Self {
        self.policy.retry_after = range.into_inner();
        self
    }

    /// Makes the manager. This needs no runtime.
    #[must_use]
    pub fn build(self) -> ShutdownManager {
        let needs = self.policy.timing().sum(self.policy.flush_timeout);
        if let Some(deadline) = self.policy.own.deadline().filter(|deadline| *deadline < needs) {
            let scope = &*self.policy.name;
            catch_panic(|| {
                tracing::warn!(scope, ?needs, ?deadline, "the deadline cuts the other times short");
            });
        }
        ShutdownManager(Scope::new(
            self.parent.as_ref().map(ShutdownManager::as_scope),
            self.policy,
        ))
    }
}
