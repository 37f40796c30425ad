//! The signals that ask a process to stop, on each system.

use std::task::{Context, Poll};
use std::{future, io, panic};

use tokio::runtime::Handle;

/// By the shells' rule, 128 plus the number of the signal.
const INTERRUPTED: i32 = 130;
const TERMINATED: i32 = 143;

type PollSignal = Box<dyn FnMut(&mut Context<'_>) -> Poll<Option<()>> + Send>;

/// Each signal, with the exit code of a process that it ends.
pub(super) struct Signals(Vec<(i32, PollSignal)>);

/// Tokio's signal types have the same method, but no trait for it.
macro_rules! signals {
    ($($exit_code:ident: $signal:expr),* $(,)?) => {
        Signals(vec![$({
            let mut signal = $signal;
            ($exit_code, Box::new(move |cx: &mut Context<'_>| signal.poll_recv(cx)) as PollSignal)
        }),*])
    };
}

impl Signals {
    pub(super) fn install() -> io::Result<Self> {
        Handle::try_current().map_err(io::Error::other)?;
        // Tokio has no way to ask whether a runtime has I/O, and panics if it has not.
        panic::catch_unwind(Self::install_handlers)
            .map_err(|_| io::Error::other("signals need a tokio runtime with I/O enabled"))?
    }

    #[cfg(unix)]
    fn install_handlers() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(signals![
            TERMINATED: signal(SignalKind::terminate())?,
            INTERRUPTED: signal(SignalKind::interrupt())?,
        ])
    }

    /// A container is stopped with the shutdown event.
    #[cfg(windows)]
    fn install_handlers() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown};
        Ok(signals![
            INTERRUPTED: ctrl_c()?,
            INTERRUPTED: ctrl_break()?,
            TERMINATED: ctrl_close()?,
            TERMINATED: ctrl_shutdown()?,
        ])
    }

    /// Waits for a signal, and returns its exit code.
    pub(super) async fn next(&mut self) -> i32 {
        future::poll_fn(|cx| {
            let mut signals = self.0.iter_mut();
            let arrived = signals.find_map(|(code, poll)| poll(cx).is_ready().then_some(*code));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
