//! SIGTERM and Ctrl-C.

use std::{io, panic};

use tokio::runtime::Handle;

use crate::manager::ShutdownManager;
use crate::scope::Trigger;

pub(crate) const TRIGGER_CONFLICT: &str = "a manager that is registered with a lifecycle cannot \
    also listen for signals itself: remove the call to `shutdown_on_signal`";

/// # Signals
impl ShutdownManager {
    /// [Shuts down](Self::shutdown) at the first SIGTERM or Ctrl-C, and [forces](Self::force) at the
    /// second. The handlers are installed when this returns, and stay for the life of the process.
    ///
    /// # Errors
    ///
    /// Outside a tokio runtime that has I/O enabled, or if this manager or a relative is registered
    /// with a lifecycle, whose order of phases it would bypass.
    pub fn shutdown_on_signal(&self) -> io::Result<()> {
        let allowed =
            |yes: bool| yes.then_some(()).ok_or_else(|| io::Error::other(TRIGGER_CONFLICT));
        // Asked first, because a handler that nobody listens to would swallow SIGTERM for good.
        allowed(self.as_scope().may_claim(Trigger::Manager))?;
        let mut signals = Signals::listen()?;
        allowed(self.as_scope().claim(Trigger::Manager))?;
        let manager = self.clone();
        tokio::spawn(async move {
            signals.next().await;
            manager.shutdown();
            signals.next().await;
            manager.force();
        });
        Ok(())
    }
}

pub(crate) struct Signals(
    #[cfg(unix)] [tokio::signal::unix::Signal; 2],
    #[cfg(windows)] [tokio::signal::windows::CtrlC; 1],
);

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        Handle::try_current().map_err(io::Error::other)?;
        // Tokio has no way to ask whether a runtime has I/O, and panics if it has not.
        panic::catch_unwind(Self::install)
            .map_err(|_| io::Error::other("signals need a tokio runtime with I/O enabled"))?
    }

    #[cfg(unix)]
    fn install() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    #[cfg(windows)]
    fn install() -> io::Result<Self> {
        Ok(Self([tokio::signal::windows::ctrl_c()?]))
    }

    pub(crate) async fn next(&mut self) {
        std::future::poll_fn(|cx| {
            let arrived = self.0.iter_mut().any(|signal| signal.poll_recv(cx).is_ready());
            if arrived { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
        })
        .await;
    }
}
