//! Stopping on SIGTERM, Ctrl-C and their Windows equivalents.

mod escalation;
mod hint;
mod listener;
mod os;

use std::pin::pin;
use std::time::Duration;
use std::{io, iter};

use futures_util::future;
use tokio::runtime::Handle;

pub(crate) use self::listener::Listener;
use crate::manager::ShutdownManager;
use crate::registry::catch_panic;
use crate::schedule::plan::Strength;
use crate::scope::{Status, Trigger};

pub(crate) const TRIGGER_CONFLICT: &str = "a manager that is registered with a lifecycle cannot \
    also listen for signals itself: remove the call to `shutdown_on_signal`";

/// # Signals
impl ShutdownManager {
    /// [Shuts down](Self::shutdown) at the first signal, and [forces](Self::force) at a Ctrl-C that
    /// comes over 100 ms later. Another SIGTERM changes nothing, because supervisors repeat it.
    ///
    /// If Ctrl-C begins a stop that takes over half a second, and standard error is a terminal, one line
    /// there says what the stop is waiting for.
    ///
    /// A signal ends the process at once if it comes a second or more after a force, even if the
    /// runtime is blocked. So does one that comes after the runtime has begun to shut down, as it
    /// does when `main` returns.
    ///
    /// The signals are SIGTERM and SIGINT, and on Windows the Ctrl-C, break, close and shutdown
    /// events. The handlers are installed when this returns. They, and the one thread that receives
    /// signals, stay for the life of the process.
    ///
    /// In a Kubernetes pod, SIGTERM gives a manager that has no
    /// [readiness delay](crate::Builder::readiness_delay) one of five seconds. A pod is recognised by
    /// the variable `KUBERNETES_SERVICE_HOST`. To have no delay, set `readiness_delay` to zero.
    ///
    /// # Errors
    ///
    /// Outside a tokio runtime, or if this manager or a relative is registered with a lifecycle,
    /// whose order of phases it would bypass.
    pub fn shutdown_on_signal(&self) -> io::Result<()> {
        self.shutdown_on_signal_or(iter::empty::<i32>())
    }

    /// Like [`shutdown_on_signal`](Self::shutdown_on_signal), and the `others` count as signals too.
    /// Each is tokio's `SignalKind`, or a signal's number.
    ///
    /// ```no_run
    /// # #[cfg(unix)]
    /// # async fn run(streams: stream_shutdown::ShutdownManager) -> std::io::Result<()> {
    /// use tokio::signal::unix::SignalKind;
    ///
    /// streams.shutdown_on_signal_or([SignalKind::hangup()])?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `shutdown_on_signal`, and if a signal cannot be caught, as SIGKILL cannot. Windows has
    /// no other signals.
    pub fn shutdown_on_signal_or(
        &self,
        others: impl IntoIterator<Item: Into<i32>>,
    ) -> io::Result<()> {
        let allowed =
            |yes: bool| yes.then_some(()).ok_or_else(|| io::Error::other(TRIGGER_CONFLICT));
        // These are checked first, because a handler cannot be removed once it is installed.
        allowed(self.as_scope().may_claim(Trigger::Manager))?;
        let runtime = Handle::try_current().map_err(io::Error::other)?;
        let signals = Listener::new(others)?;
        allowed(self.as_scope().claim(Trigger::Manager))?;
        let (manager, described) = (self.clone(), self.clone());
        signals.explain_ctrl_c(move || described.awaited());
        runtime.spawn(async move {
            let obey = async {
                signals.stop_requested().await;
                manager.shutdown_with_pod_delay(signals.pod_delay());
                signals.force_requested().await;
                manager.force();
            };
            let forced_by_a_call = manager.as_scope().until(Status::is_forced);
            future::select(pin!(obey), pin!(forced_by_a_call)).await;
            signals.note_forced();
            // Dropping the listener would say that the stop is complete. We cannot tell what still
            // flushes or cleans up after the manager, so it stays until the runtime shuts down.
            drop(manager);
            future::pending::<()>().await;
        });
        Ok(())
    }

    /// Shuts down, with `pod_delay` as the readiness delay if the policy sets none.
    pub(crate) fn shutdown_with_pod_delay(&self, pod_delay: Option<Duration>) {
        let (status, policy) = (self.as_scope().status(), self.as_scope().policy());
        let mut timing = policy.timing();
        // Nothing is routed to a process that is still starting, and a drain keeps its own times.
        let is_serving = status.has_started && status.plan.is_none();
        let pod_delay = pod_delay.filter(|_| is_serving && timing.delay.is_none());
        // A delay that nobody asked for must not be the reason that a deadline cuts the other times short.
        let room = timing.deadline().map(|it| it.saturating_sub(timing.sum(policy.flush_timeout)));
        let pod_delay = pod_delay.map(|delay| delay.min(room.unwrap_or(delay)));
        timing.delay = timing.delay.or(pod_delay);
        // A scope that follows its parent's shutdown must not be given a plan of its own.
        if !status.is_shutting_down() {
            self.as_scope().stop(Strength::Shutdown, timing);
        }
        // This comes last. While a line is being written, a call of `shutdown` could get in first, and
        // the stop would then have no delay.
        if let Some(delay) = pod_delay {
            let reason = "SIGTERM in a Kubernetes pod, and no readiness_delay is set";
            catch_panic(|| tracing::info!(scope = &*policy.name, ?delay, reason, "still serving"));
        }
    }
}
