//! The public handle, to which a program adds its parts.

use std::time::Duration;
use std::{fmt, iter, mem};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::hooks::{Hook, Phase};
use super::parts::{Parts, Registered, Server, time_to_stop};
use super::report::{HookFailure, LifecycleReport};
use super::run;
use super::workers::{Stop, Worker};
use crate::manager::ShutdownManager;
use crate::registry::catch_panic;
use crate::schedule::plan::Stage;
use crate::scope::{BoxError, Trigger};
use crate::signal::{Listener, TRIGGER_CONFLICT};
use crate::sync::Mutex;

/// Named hooks and [workers](Self::worker) in ordered [phases](Phase), under one deadline.
///
/// Hooks of one phase run concurrently, each as a task. A hook is a future, so it does nothing until
/// its turn.
#[must_use = "nothing starts, and registered managers admit nothing, until it is run"]
pub struct Lifecycle {
    /// `None` unless the user has chosen one.
    deadline: Option<Duration>,
    hurried: CancellationToken,
    parts: Mutex<Parts>,
}

impl Lifecycle {
    /// A lifecycle that has 25 seconds to stop, which is inside Kubernetes' default of 30.
    ///
    /// If the times of a registered manager come to more than 20 seconds, it has those and five seconds
    /// more, and in a pod the default readiness delay as well.
    pub fn new() -> Self {
        Self { deadline: None, hurried: CancellationToken::new(), parts: Mutex::default() }
    }

    /// A lifecycle that [hurries](Self::hurried) when stopping has taken this long.
    pub fn with_deadline(deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..Self::new() }
    }

    /// Adds a start hook. If it fails or panics, what had started is stopped in reverse.
    ///
    /// If a signal arrives while it runs, it has its [phase's time](Self::phase_timeout) to finish,
    /// within the deadline. No later phase starts, and what had started is stopped. That is a failure
    /// only if the hook does not finish.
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

    /// Adds a long-lived task, such as a projector or a consumer.
    ///
    /// It starts when the start hooks of its phase have succeeded. When the phase stops, its [`Stop`]
    /// resolves, and it is awaited along with the phase's stop hooks, under the same
    /// [timeout](Self::phase_timeout).
    ///
    /// It is [admitted work](crate::Permit::run), so it can track a stream while later phases are still
    /// starting. The worker itself keeps no drain waiting.
    ///
    /// If it fails, panics or returns while the process should be running, readiness fails, the
    /// process stops in order, and the report names it. Once the process is stopping it may return
    /// early, and a [`ShutdownInProgress`](crate::ShutdownInProgress) from a stream that it reads is no failure.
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

    /// Sets how long a phase may take to stop. Hooks and workers that are still running then are
    /// dropped, and in [`Phase::STREAMS`] managers are forced.
    ///
    /// By default a phase may use what the deadline leaves. It keeps five seconds of that, or half if that
    /// is less, for the phases after it, if they have anything to stop. Managers always get their own
    /// times, unless you have set a deadline that is shorter.
    ///
    /// Whatever is set here, the phases that stop before [`Phase::STREAMS`] also leave the managers their
    /// own times, and share the rest. That never cuts a phase below half a second.
    pub fn phase_timeout(&self, phase: Phase, timeout: Duration) -> &Self {
        self.parts.lock().phases.entry(phase).or_default().timeout = Some(timeout);
        self
    }

    /// Resolves when the deadline passes or a second Ctrl-C arrives, and never after a stop that
    /// was on time. Managers are then forced, and each phase that is left gets half a second.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub fn hurried(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        self.hurried.clone().cancelled_owned()
    }

    /// Starts, waits for a signal, and stops. A Ctrl-C after that [hurries](Self::hurried), and any
    /// signal that comes a second or more after the hurry ends the process at once. So does a signal that comes after
    /// this has returned, unless a manager or another lifecycle is listening by then.
    ///
    /// The signals, and the readiness delay in a Kubernetes pod, are those of
    /// [`shutdown_on_signal`](ShutdownManager::shutdown_on_signal). Here that delay shares the
    /// [time](Self::phase_timeout) of the phases that stop before the streams.
    ///
    /// It also stops when a [worker](Self::worker) or a registered server does, or when a registered
    /// manager that is not a scope is shut down directly.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the running hooks, workers and servers, and runs no stop hook.
    pub async fn run(self) -> LifecycleReport {
        self.run_until_signal_or(iter::empty::<i32>()).await
    }

    /// Like [`run`](Self::run), and the `others` count as signals too. Each is tokio's `SignalKind`,
    /// or a signal's number.
    ///
    /// If one cannot be caught, as SIGKILL cannot, nothing starts and the report says why. Windows
    /// has no other signals.
    ///
    /// ```no_run
    /// # #[cfg(unix)]
    /// # async fn run(lifecycle: stream_shutdown::lifecycle::Lifecycle) {
    /// use tokio::signal::unix::SignalKind;
    ///
    /// let report = lifecycle.run_until_signal_or([SignalKind::hangup()]).await;
    /// # }
    /// ```
    pub async fn run_until_signal_or(
        self,
        others: impl IntoIterator<Item: Into<i32>>,
    ) -> LifecycleReport {
        let mut parts = mem::take(&mut *self.parts.lock());
        let signals = Listener::new(others).unwrap_or_else(|error| {
            parts.failures.push(HookFailure::new("signals".into(), error));
            Listener::detached()
        });
        run::run(parts, signals.stop_requested(), &signals, self.deadline, self.hurried).await
    }

    /// Like [`run`](Self::run), but it stops when `stop` resolves, and does not listen for signals.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> LifecycleReport {
        let parts = mem::take(&mut *self.parts.lock());
        run::run(parts, stop, &Listener::detached(), self.deadline, self.hurried).await
    }

    pub(crate) fn register(&self, manager: &ShutdownManager, server: Option<Server>) {
        let scope = manager.as_scope();
        let (name, needs) = (&scope.policy().name, time_to_stop(manager));
        if let Some(deadline) = self.deadline.filter(|deadline| *deadline < needs) {
            catch_panic(|| {
                tracing::warn!(
                    scope = &**name,
                    ?needs,
                    ?deadline,
                    "the policy does not fit the deadline"
                );
            });
        }
        let flushing = scope.expect_flush();
        scope.set_base_stage(Some(Stage::Starting));
        let conflict = !scope.claim(Trigger::Lifecycle);

        let mut parts = self.parts.lock();
        parts.flushing.push(flushing);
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
    /// servers have flushed, or for its [flush timeout](crate::Builder::flush_timeout). They also wait for
    /// its ordinary work, until its [deadline](crate::Builder::deadline). A task that is
    /// [spawned](Self::spawn) after that wait has the rest of the phase that is stopping then.
    ///
    /// The lifecycle listens for signals. If [the manager does](Self::shutdown_on_signal), the
    /// lifecycle does not start, and its report says why.
    pub fn register_shutdown(&self, lifecycle: &Lifecycle) -> Self {
        lifecycle.register(self, None);
        self.clone()
    }
}
