//! Waits for a client to finish sending before its connection is closed.
//!
//! Input that reaches a closed socket resets the connection, and the client then loses whatever it
//! had not read yet. So once our half is closed, input is discarded until the client closes its own.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::schedule::plan;

/// A client that has been silent this long is taken to have stopped sending.
#[cfg(feature = "hyper")]
pub(super) const SILENCE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Linger {
    limit: Instant,
    /// How long to wait after each piece of input.
    silence: Duration,
    timer: Pin<Box<Sleep>>,
}

impl Linger {
    /// It ends after `limit`, or if no input comes within `first`, or after a later `silence`.
    pub(super) fn new(limit: Duration, first: Duration, silence: Duration) -> Self {
        let now = Instant::now();
        let timer = Box::pin(sleep_until(plan::after(now, first.min(limit))));
        Self { limit: plan::after(now, limit), silence, timer }
    }

    pub(super) fn poll(
        &mut self,
        mut io: Pin<&mut impl AsyncRead>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let mut discarded = [0; 4096];
        while Instant::now() < self.limit {
            let mut input = ReadBuf::new(&mut discarded);
            match io.as_mut().poll_read(cx, &mut input) {
                Poll::Ready(Ok(())) if !input.filled().is_empty() => {
                    let until = plan::after(Instant::now(), self.silence);
                    self.timer.as_mut().reset(until.min(self.limit));
                }
                Poll::Ready(_) => break,
                Poll::Pending => return self.timer.as_mut().poll(cx),
            }
        }
        Poll::Ready(())
    }
}
