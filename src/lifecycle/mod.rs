//! Starts and stops the parts of a process in order, and answers probes.
//!
//! ```no_run
//! use std::time::Duration;
//! use stream_shutdown::ShutdownManager;
//! use stream_shutdown::lifecycle::{Lifecycle, LifecycleReport, Phase};
//!
//! # async fn migrate() -> std::io::Result<()> { Ok(()) }
//! # async fn close_pool() -> std::io::Result<()> { Ok(()) }
//! #[tokio::main]
//! async fn main() -> LifecycleReport {
//!     let lifecycle = Lifecycle::new();
//!     lifecycle.on_start(Phase::RESOURCES, "database", async { Ok(migrate().await?) });
//!     lifecycle.on_stop(Phase::RESOURCES, "database", async { Ok(close_pool().await?) });
//!     let streams =
//!         ShutdownManager::with_grace_period(Duration::from_secs(10)).register_shutdown(&lifecycle);
//!     // A server joins with `serve(listener, app, &streams).register_shutdown(&lifecycle)`.
//!     lifecycle.run().await
//! }
//! ```

mod hooks;
mod probes;
mod report;
mod run;
mod stopping;
mod workers;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use self::hooks::Hook;
pub use self::probes::{ProbeFailure, Probes};
pub use self::report::{HookFailure, LifecycleReport};
pub use self::workers::Stop;
use self::workers::Worker;
use crate::manager::ShutdownManager;
use crate::registry::contain;
use crate::schedule::plan::Stage;
use crate::scope::{BoxError, ShutdownReport, Trigger};
use crate::signal::TRIGGER_CONFLICT;
use crate::sync::Mutex;

/// A place in the order. Start ascends and stop descends. The standard phases are 1,000 apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Phase(i32);

impl Phase {
    /// What everything else needs: pools, caches, telemetry. First to start and last to stop.
    pub const RESOURCES: Self = Self(0);
    /// What feeds the streams: projections, consumers, schedulers.
    pub const WORKERS: Self = Self(1000);
    /// Where registered managers and servers stop.
    pub const STREAMS: Self = Self(2000);
    /// First to stop: withdrawing from a service registry. Its start hooks run before anything is
    /// admitted, so announce from [`Lifecycle::on_ready`].
    pub const ANNOUNCE: Self = Self(3000);

    /// The phase that starts this many places later, and so stops that many earlier.
    #[must_use]
    pub const fn offset(self, places: i32) -> Self {
        Self(self.0.saturating_add(places))
    }
}

/// Named hooks and [workers](Self::worker) in ordered [phases](Phase), under one deadline.
///
/// Hooks of one phase run concurrently, each as a task. A hook is a future, so it does nothing until
/// its turn.
#[must_use = "nothing starts, and registered managers admit nothing, until it is run"]
pub struct Lifecycle {
    deadline: Duration,
    hurried: watch::Sender<bool>,
    parts: Mutex<Parts>,
}

#[derive(Default)]
struct Parts {
    phases: BTreeMap<Phase, Hooks>,
    ready: Vec<Hook>,
    managers: Vec<Registered>,
    /// Registrations that were refused.
    failures: Vec<HookFailure>,
}

#[derive(Default)]
struct Hooks {
    start: Vec<Hook>,
    workers: Vec<Worker>,
    stop: Vec<Hook>,
    timeout: Option<Duration>,
}

pub(crate) type Server = BoxFuture<'static, std::io::Result<ShutdownReport>>;

struct Registered {
    manager: ShutdownManager,
    server: Option<Server>,
}

impl Lifecycle {
    /// A lifecycle that has 25 seconds to stop, which is inside Kubernetes' default of 30.
    pub fn new() -> Self {
        Self::with_deadline(Duration::from_secs(25))
    }

    /// A lifecycle that [hurries](Self::hurried) when stopping has taken this long.
    pub fn with_deadline(deadline: Duration) -> Self {
        Self { deadline, hurried: watch::Sender::new(false), parts: Mutex::default() }
    }

    /// Adds a start hook. If it fails or panics, what had started is stopped in reverse.
    ///
    /// For a future with another error type, write `async { Ok(future.await?) }`.
    pub fn on_start(
        &self,
        phase: Phase,
        name: impl AsRef<str>,
        hook: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) -> &Self {
        let hook = Hook { name: name.as_ref().into(), future: hook.boxed() };
        self.parts.lock().phases.entry(phase).or_default().start.push(hook);
        self
    }

    /// Adds a hook that runs once every phase has started and admission is open. This is the place
    /// to tell systemd or a service registry that the process is ready.
    ///
    /// If it fails or panics, the process stops in order. It does not run after a start that did not
    /// complete. If it is still running when the stop begins, it is dropped, which is no failure.
    ///
    /// ```
    /// use stream_shutdown::ShutdownManager;
    /// use stream_shutdown::lifecycle::Lifecycle;
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// let lifecycle = Lifecycle::new();
    /// let streams = ShutdownManager::close_immediately().register_shutdown(&lifecycle);
    /// lifecycle.on_ready("self-test", async move {
    ///     drop(streams.admit()?);
    ///     streams.shutdown();
    ///     Ok(())
    /// });
    /// assert!(lifecycle.run().await.failures().is_empty());
    /// # }
    /// ```
    pub fn on_ready(
        &self,
        name: impl AsRef<str>,
        hook: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) -> &Self {
        let hook = Hook { name: name.as_ref().into(), future: hook.boxed() };
        self.parts.lock().ready.push(hook);
        self
    }

    /// Adds a stop hook. If it fails, panics or hangs, that is reported and the others still run.
    ///
    /// After a start that did not complete, it runs only if its phase was reached and no start hook
    /// of the same name and phase is among those that did not succeed.
    pub fn on_stop(
        &self,
        phase: Phase,
        name: impl AsRef<str>,
        hook: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) -> &Self {
        let hook = Hook { name: name.as_ref().into(), future: hook.boxed() };
        self.parts.lock().phases.entry(phase).or_default().stop.push(hook);
        self
    }

    /// Sets how long a phase may take to stop. Hooks and workers that are still running then are
    /// dropped, and in [`Phase::STREAMS`] managers are forced.
    ///
    /// By default hooks get ten seconds, and managers as long as their policy says.
    pub fn phase_timeout(&self, phase: Phase, timeout: Duration) -> &Self {
        self.parts.lock().phases.entry(phase).or_default().timeout = Some(timeout);
        self
    }

    /// Resolves when the deadline passes or a second signal arrives, and never after a stop that
    /// was on time. Managers are then forced, and each phase that is left gets half a second.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub fn hurried(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        let mut hurried = self.hurried.subscribe();
        async move {
            if hurried.wait_for(|hurried| *hurried).await.is_err() {
                std::future::pending().await
            }
        }
    }

    pub(crate) fn register(&self, manager: &ShutdownManager, server: Option<Server>) {
        let scope = manager.as_scope();
        let (name, timing) = (&scope.policy().name, scope.policy().timing());
        let stages = [timing.delay, timing.grace, timing.spread].into_iter().flatten();
        let needs = stages.fold(scope.policy().flush_timeout, Duration::saturating_add);
        if needs > self.deadline {
            let deadline = self.deadline;
            contain(|| {
                tracing::warn!(scope = ?name, ?needs, ?deadline, "the policy does not fit the deadline");
            });
        }
        scope.set_base_stage(Some(Stage::Starting));
        let conflict = !scope.claim(Trigger::Lifecycle);

        let mut parts = self.parts.lock();
        if conflict {
            parts.failures.push(HookFailure::new(name.clone(), TRIGGER_CONFLICT));
        }
        // A manager that is registered on its own and again through a server is reported once.
        let same = |other: &Registered| other.manager.as_scope() == manager.as_scope();
        match parts.managers.iter().position(same) {
            Some(_) if server.is_none() => {}
            Some(at) if parts.managers[at].server.is_none() => parts.managers[at].server = server,
            _ => parts.managers.push(Registered { manager: manager.clone(), server }),
        }
    }
}

impl Default for Lifecycle {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Lifecycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lifecycle").field("deadline", &self.deadline).finish_non_exhaustive()
    }
}

/// # In a lifecycle
impl ShutdownManager {
    /// Puts this manager in [`Phase::STREAMS`], and returns it.
    ///
    /// It admits nothing until every start hook has succeeded, and is unready from the moment the
    /// lifecycle begins to stop. Later phases wait until its streams are released and its
    /// servers have flushed, or for its
    /// [flush timeout](crate::Builder::flush_timeout).
    ///
    /// The lifecycle listens for signals. If [the manager does](Self::shutdown_on_signal), the
    /// lifecycle does not start, and its report says why.
    pub fn register_shutdown(&self, lifecycle: &Lifecycle) -> Self {
        lifecycle.register(self, None);
        self.clone()
    }
}
