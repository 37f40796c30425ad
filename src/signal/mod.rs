//! Stopping on SIGTERM, Ctrl-C and their Windows equivalents.

mod escalation;
mod listener;
mod os;

use std::io;
use std::pin::pin;

use futures_util::future;

pub(crate) use self::listener::Listener;
use crate::manager::ShutdownManager;
use crate::scope::{Status, Trigger};

pub(crate) const TRIGGER_CONFLICT: &str = "a manager that is registered with a lifecycle cannot \
    also listen for signals itself: remove the call to `shutdown_on_signal`";

/// # Signals
impl ShutdownManager {
    /// [Shuts down](Self::shutdown) at the first signal, and [forces](Self::force) at the second. A
    /// signal that comes a second or more after a force ends the process at once, even if the
    /// runtime is blocked. Signals within 100 ms count as one.
    ///
    /// The signals are SIGTERM and SIGINT, and on Windows the Ctrl-C, break, close and shutdown
    /// events. The handlers are installed when this returns. They, and the one thread that receives
    /// signals, stay for the life of the process.
    ///
    /// # Errors
    ///
    /// Outside a tokio runtime that has I/O enabled, or if this manager or a relative is registered
    /// with a lifecycle, whose order of phases it would bypass.
    pub fn shutdown_on_signal(&self) -> io::Result<()> {
        let allowed =
            |yes: bool| yes.then_some(()).ok_or_else(|| io::Error::other(TRIGGER_CONFLICT));
        // Asked first, because a handler that nobody listens to would swallow SIGTERM.
        allowed(self.as_scope().may_claim(Trigger::Manager))?;
        let signals = Listener::new()?;
        allowed(self.as_scope().claim(Trigger::Manager))?;
        let manager = self.clone();
        tokio::spawn(async move {
            let obey = async {
                signals.stop_requested().await;
                manager.shutdown();
                signals.force_requested().await;
                manager.force();
            };
            let forced_by_a_call = manager.as_scope().until(Status::is_forced);
            future::select(pin!(obey), pin!(forced_by_a_call)).await;
            signals.note_forced();
        });
        Ok(())
    }
}
