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

/// An HTTP/1 client that has been silent this long is taken to have stopped sending.
const SILENCE: Duration = Duration::from_secs(1);

/// The system's buffers hold megabytes, so a slow HTTP/2 client may go on reading for a long time.
const LONGEST_READ: Duration = Duration::from_secs(60);

/// What a client may still send once our half is closed.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "hyper"), allow(dead_code))]
pub(super) enum Expected {
    Nothing,
    /// If nothing has come by now, nothing will.
    WhatHasArrived,
    RestOfAnUpload,
    /// An HTTP/2 client sends these for as long as it reads, and closes when it is done.
    WindowUpdates,
}

#[derive(Debug)]
pub(super) struct Linger {
    limit: Instant,
    /// How long to wait after each piece of input.
    silence: Duration,
    timer: Pin<Box<Sleep>>,
}

impl Linger {
    pub(super) fn new(expected: Expected, flush_timeout: Duration) -> Option<Box<Self>> {
        let (first, silence, limit) = match expected {
            Expected::Nothing => return None,
            Expected::WhatHasArrived => (Duration::ZERO, SILENCE, flush_timeout),
            Expected::RestOfAnUpload => (SILENCE, SILENCE, flush_timeout),
            Expected::WindowUpdates => {
                (flush_timeout, flush_timeout, LONGEST_READ.max(flush_timeout))
            }
        };
        let now = Instant::now();
        let timer = Box::pin(sleep_until(plan::after(now, first.min(limit))));
        Some(Box::new(Self { limit: plan::after(now, limit), silence, timer }))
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
