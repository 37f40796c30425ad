//! The last frames of a body whose source is gone, and the error that follows them, if there is one.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use super::record::{Deadline, Record};
use crate::scope::BoxError;

/// Some clients drop the data that reaches them together with a break, and a reset discards what the
/// system has yet to send. So a body that we break waits this long after its last byte.
const PAUSE_BEFORE_BREAK: Duration = Duration::from_millis(250);

pub(super) type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

#[derive(Default)]
pub(super) struct Tail {
    frames: VecDeque<Frame<Bytes>>,
    failure: Option<(BoxError, Wait)>,
}

/// hyper discards what it has not written when a body fails. So the error waits for these, in turn.
enum Wait {
    /// The body is pending once, because that is when hyper, or a compressing layer, flushes.
    ForAFlush,
    /// If the client has stalled, the request's flush timeout ends this.
    ForWrites,
    Pause(Deadline),
}

impl Tail {
    pub(super) fn of(frames: impl IntoIterator<Item = Frame<Bytes>>) -> Self {
        let has_content = |frame: &Frame<Bytes>| frame.data_ref().is_none_or(|it| !it.is_empty());
        Self { frames: frames.into_iter().filter(has_content).collect(), failure: None }
    }

    pub(super) fn then_fail(self, error: BoxError) -> Self {
        Self { failure: Some((error, Wait::ForAFlush)), ..self }
    }

    pub(super) fn will_fail(&self) -> bool {
        self.failure.is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.failure.is_none()
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        let lengths = self.frames.iter().map(|frame| Some(frame.data_ref()?.len() as u64));
        let length = lengths.sum::<Option<u64>>().filter(|_| self.failure.is_none());
        length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }

    /// `record` is given by the outermost layer alone, since only it sees what is written.
    pub(super) fn poll(&mut self, record: Option<&Record>, cx: &mut Context<'_>) -> Polled {
        if let Some(frame) = self.frames.pop_front() {
            return Poll::Ready(Some(Ok(frame)));
        }
        if let Some((_, wait)) = &mut self.failure {
            ready!(wait.poll(record, cx));
        }
        Poll::Ready(self.failure.take().map(|(error, _)| Err(error)))
    }
}

impl Wait {
    fn poll(&mut self, record: Option<&Record>, cx: &mut Context<'_>) -> Poll<()> {
        if let Self::ForAFlush = self {
            *self = Self::ForWrites;
            if let Some(record) = record {
                record.begin_flush();
                if let Some(transport) = record.transport() {
                    transport.hold_until_flushed(record.unwritten());
                }
            }
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let Some(record) = record else { return Poll::Ready(()) };
        record.register_sender(cx);
        let needs_a_pause =
            || record.client().sees_a_break_as_a_reset() || record.ended_with().is_some();
        loop {
            match self {
                _ if record.is_overdue() => return Poll::Ready(()),
                Self::ForWrites if record.has_unwritten() => return Poll::Pending,
                Self::ForWrites if needs_a_pause() => {
                    let pause = record.scope().within_flush(PAUSE_BEFORE_BREAK);
                    *self = Self::Pause(record.deadline_in(pause));
                }
                Self::Pause(until) if !until.has_passed() => return Poll::Pending,
                _ => return Poll::Ready(()),
            }
        }
    }
}
