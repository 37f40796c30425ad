//! Decides what goes on the wire for a response that is a stream, or may turn out to be one.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use http_body::{Body, Frame};
use tokio::time::Instant;

use super::readiness::Readiness;
use super::record::{Deadline, Output, Progress, Record};
use super::settings::ShutdownLayer;
use super::tail::Tail;
use crate::http::format::{End, Scanner};
use crate::manager::{Shutdown, ShutdownManager, Stages};
use crate::registry::Reason;
use crate::schedule::driver;
use crate::schedule::plan::{self, Stage};
use crate::scope::{BoxError, Notice, ShutdownInProgress};

/// Nothing in the head of a call says whether one reply or a stream will follow. So until it begins a
/// second message, it may keep us waiting this long. A reply that comes through a gateway takes a moment.
const LONGEST_REPLY: Duration = Duration::from_millis(250);

/// A slow client may need longer than the flush timeout for a chunk that is larger than this.
const LARGE_CHUNK: usize = 256 * 1024;

pub(super) struct Streaming {
    record: Record,
    scanner: Box<dyn Scanner>,
    phase: Phase,
    /// For a stream that announces draining, and the notice that waits for a boundary.
    stages: Option<Stages>,
    notice: Option<Notice>,
}

enum Phase {
    /// It has never waited, so it may be a finished answer, which is never ended early. If it has been
    /// closed, the instant is halfway through its flush timeout.
    NeverWaited(Readiness, Option<Instant>),
    /// It has waited, but may still be a call's single reply.
    AwaitingReply(Deadline),
    Open,
    /// A stream of health, which is closed by the end of the shutdown and by nothing else.
    UntilStopped(Shutdown),
    /// It was closed at that instant, but its source may still end in the handler's own way.
    LeftToHandler(Instant, Deadline),
    /// The source is polled on to the end of the record that it is in, where this error will follow.
    Closing(ShutdownInProgress),
}

pub(super) enum Next {
    Frame(Frame<Bytes>),
    /// The source has ended or failed, and these are its last frames.
    Last(Tail),
    /// The source is not to be polled again. These last bytes of it, and then the ending, are to be sent.
    Cut(Bytes, ShutdownInProgress),
}

impl Streaming {
    pub(super) fn new(layer: &ShutdownLayer, record: Record, scanner: Box<dyn Scanner>) -> Self {
        let phase = if record.client().watches_health {
            record.begin_health_watch();
            Phase::UntilStopped(layer.0.manager.closed())
        } else {
            match scanner.messages() {
                Some(_) => record.treat_as_answer(),
                None => record.treat_as_stream(),
            }
            Phase::NeverWaited(Readiness::default(), None)
        };
        let stages = layer.0.announces.then(|| ShutdownManager::of(record.scope()).stages());
        Self { record, scanner, phase, stages, notice: None }
    }

    pub(super) fn poll<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &mut self,
        mut source: Pin<&mut B>,
        cx: &mut Context<'_>,
    ) -> Poll<Next> {
        loop {
            self.check_notifications(cx);
            if let Some(next) = self.before_poll() {
                return Poll::Ready(next);
            }
            return Poll::Ready(match source.as_mut().poll_frame(cx) {
                Poll::Ready(Some(Ok(frame))) => match frame.into_data() {
                    Ok(chunk) => self.on_data(chunk),
                    Err(frame) => self.on_end(frame.into_trailers().ok()),
                },
                Poll::Ready(Some(Err(error))) => self.on_error(error.into()),
                Poll::Ready(None) => self.on_end(None),
                Poll::Pending if self.on_pending(cx) => continue,
                Poll::Pending => return Poll::Pending,
            });
        }
    }

    fn may_be_single_reply(&self) -> bool {
        self.scanner.messages().is_some_and(|messages| messages <= 1)
    }

    fn within_flush(&self, wait: Duration) -> Duration {
        self.record.scope().within_flush(wait)
    }
}

/// What comes from outside: closes, deadlines and stages.
impl Streaming {
    fn check_notifications(&mut self, cx: &mut Context<'_>) {
        while let Some(stages) = &mut self.stages
            && let Poll::Ready(Some(notice)) = stages.poll_next_unpin(cx)
        {
            self.notice = Some(notice).filter(|notice| notice.stage() == Stage::Draining);
        }
        if let Phase::UntilStopped(stopped) = &mut self.phase
            && let Poll::Ready(report) = stopped.poll_unpin(cx)
        {
            let reason = if report.forced() { Reason::Forced } else { Reason::Closed };
            self.phase = Phase::Closing(self.record.scope().error(reason));
        }
        if self.record.take_notification() {
            self.on_notification();
        }
    }

    fn on_notification(&mut self) {
        let (closed, now) = (self.record.error(), driver::now());
        match (&self.phase, closed) {
            (Phase::NeverWaited(..), Some(_)) if self.record.is_overdue() => self.become_stream(),
            (&Phase::NeverWaited(readiness, None), Some(_)) => {
                let halfway = plan::after(now, self.within_flush(Duration::MAX));
                self.phase = Phase::NeverWaited(readiness, Some(halfway));
            }
            (Phase::AwaitingReply(deadline), _) if deadline.has_passed() => self.become_stream(),
            // There may be less time to flush than a reply is usually given.
            (Phase::AwaitingReply(deadline), Some(_)) => {
                let at = deadline.at.min(now + self.within_flush(LONGEST_REPLY));
                self.phase = Phase::AwaitingReply(self.record.deadline_at(at));
            }
            // An open stream is refused only when its source has awaited the stop, and cannot count
            // again. What that source now has ready is its answer.
            (Phase::Open, Some(error)) if error.reason() == Reason::Refused => {
                self.phase = Phase::NeverWaited(Readiness::default(), None);
            }
            (Phase::Open, Some(error)) => self.close(error, now),
            (Phase::LeftToHandler(since, deadline), Some(error)) if deadline.has_passed() => {
                self.close(error, *since);
            }
            _ => {}
        }
    }

    /// It is no finished answer, so a close ends it.
    fn become_stream(&mut self) {
        self.phase = Phase::Open;
        self.record.treat_as_stream();
        if let Some(error) = self.record.error() {
            self.close(error, driver::now());
        }
    }

    /// An ending that the handler has chosen wins over ours, if it comes in time.
    fn close(&mut self, error: ShutdownInProgress, since: Instant) {
        self.record.end_with(&error);
        let until = since + self.within_flush(self.record.wait_for_own_ending());
        self.phase = match driver::now() < until {
            true => Phase::LeftToHandler(since, self.record.deadline_at(until)),
            false => Phase::Closing(error),
        };
    }

    /// What is due before the source is polled again.
    fn before_poll(&mut self) -> Option<Next> {
        match &self.phase {
            Phase::Closing(error) if self.scanner.is_between_records() => {
                Some(Next::Cut(Bytes::new(), error.clone()))
            }
            Phase::Closing(error) if self.record.is_overdue() => {
                Some(Next::Last(Tail::default().then_fail(error.clone().into())))
            }
            _ if self.notice.is_some() && self.scanner.is_between_records() => {
                self.announcement().map(Frame::data).map(Next::Frame)
            }
            _ => None,
        }
    }

    fn announcement(&mut self) -> Option<Bytes> {
        let notice = self.notice.take().filter(|_| self.record.ended_with().is_none())?;
        let chosen = self.record.chosen_ending();
        self.scanner.announce(notice.time_left(), self.record.client(), chosen.as_ref())
    }
}

/// What comes from the source.
impl Streaming {
    /// Returns whether to go round again at once.
    fn on_pending(&mut self, cx: &mut Context<'_>) -> bool {
        self.record.register_sender(cx);
        if let Phase::NeverWaited(readiness, _) = &mut self.phase {
            readiness.note_pending(cx);
            if readiness.has_waited() {
                self.on_first_wait();
                return true;
            }
        }
        self.record.was_notified()
    }

    fn on_first_wait(&mut self) {
        if self.may_be_single_reply() {
            let deadline = self.record.deadline_in(self.within_flush(LONGEST_REPLY));
            self.phase = Phase::AwaitingReply(deadline);
        } else {
            self.become_stream();
        }
    }

    fn on_data(&mut self, mut chunk: Bytes) -> Next {
        let boundary = self.scan(&mut chunk);
        // Where the status is part of the body, the handler's must not get out if it would hide a cut.
        if let Some(at) = self.scanner.status_at()
            && let Some(error) = self.cut_behind_the_end()
        {
            self.scanner.forget_status();
            return Next::Cut(chunk.slice(..at), error);
        }
        match (boundary, &self.phase) {
            (Some(at), Phase::Closing(error)) => Next::Cut(chunk.slice(..at), error.clone()),
            (Some(at), _) if self.notice.is_some() => {
                let announcement = self.announcement().unwrap_or_default();
                let parts = [&chunk[..at], &announcement, &chunk[at..]];
                Next::Frame(Frame::data(parts.concat().into()))
            }
            _ => Next::Frame(Frame::data(chunk)),
        }
    }

    /// Reads a chunk, which may show that this is a stream. Returns the last boundary in it.
    fn scan(&mut self, chunk: &mut Bytes) -> Option<usize> {
        if !matches!(self.phase, Phase::NeverWaited(..) | Phase::AwaitingReply(_)) {
            return self.scanner.scan(chunk);
        }
        let boundary = self.scanner.scan(chunk);
        let is_single = self.may_be_single_reply();
        let Phase::NeverWaited(readiness, halfway) = &mut self.phase else {
            // A second message shows a stream, since the first was waited for.
            if !is_single {
                self.become_stream();
            }
            return boundary;
        };
        let goes_on_too_long = readiness.has_reached_the_bound();
        // A single reply has no bound on its size.
        readiness.note_chunk(if is_single { 0 } else { chunk.len() }, boundary.is_some());
        if goes_on_too_long {
            self.become_stream();
            return boundary;
        }
        // The flush timeout is for a client that has stalled, and must not break an answer for one that is
        // only slow. That shows if we are still polled well after the close. While a large chunk is being
        // sent, we cannot tell.
        let is_still_reading = halfway.is_some_and(|at| at <= driver::now());
        if is_still_reading {
            self.record.note_frame();
        }
        let is_answer = is_single || is_still_reading || chunk.len() > LARGE_CHUNK;
        match (is_answer, self.record.progress()) {
            (true, Progress::Streaming) => self.record.treat_as_answer(),
            (false, Progress::Undecided) => self.record.treat_as_stream(),
            _ => {}
        }
        boundary
    }

    /// Why the end of the source would be a cut, if it would. A finished answer is whole in spite of a
    /// close, unless a stream that was cut may have fed it.
    fn cut_behind_the_end(&self) -> Option<ShutdownInProgress> {
        match &self.phase {
            _ if self.record.client().watches_health => None,
            Phase::NeverWaited(..) | Phase::AwaitingReply(_)
                if self.scanner.messages() == Some(1) =>
            {
                self.record.cut_behind(Output::OneMessage)
            }
            Phase::NeverWaited(..) => self.record.cut_behind(Output::Other),
            _ => self.record.cut_behind_stream(),
        }
    }

    fn on_end(&mut self, trailers: Option<HeaderMap>) -> Next {
        match self.cut_behind_the_end() {
            Some(error) if !self.scanner.is_between_records() => {
                self.record.end_with(&error);
                return Next::Last(Tail::default().then_fail(error.into()));
            }
            Some(error) if trailers.as_ref().is_none_or(|it| self.scanner.hides_a_cut(it)) => {
                return Next::Cut(Bytes::new(), error);
            }
            Some(error) => self.record.end_with(&error),
            None => {
                let is_answer =
                    matches!(self.phase, Phase::NeverWaited(..) | Phase::AwaitingReply(_));
                self.record.finish_source(is_answer);
            }
        }
        Next::Last(Tail::of(trailers.map(Frame::trailers)))
    }

    /// If the error comes from a stream that was cut, the response gets its ending where it can.
    fn on_error(&mut self, error: BoxError) -> Next {
        match ShutdownInProgress::find(&*error).or_else(|| self.cut_behind_the_end()) {
            Some(cut) if self.scanner.is_between_records() => return Next::Cut(Bytes::new(), cut),
            Some(cut) => self.record.end_with(&cut),
            None => self.record.finish_source(false),
        }
        Next::Last(Tail::default().then_fail(error))
    }

    /// `before` is the last of the source, which ends at a boundary.
    pub(super) fn end(&self, before: Bytes, error: &ShutdownInProgress) -> Tail {
        ending(&self.record, &*self.scanner, before, error)
    }
}

/// Ends the response with the ending of its format.
pub(super) fn ending(
    record: &Record,
    scanner: &dyn Scanner,
    before: Bytes,
    error: &ShutdownInProgress,
) -> Tail {
    record.end_with(error);
    let End { data, trailers, is_broken } =
        scanner.end(error, record.client(), record.chosen_ending().as_ref());
    let data = Frame::data([before, data].concat().into());
    let tail = Tail::of([data].into_iter().chain(trailers.map(Frame::trailers)));
    if is_broken { tail.then_fail(error.clone().into()) } else { tail }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        self.record.stop_following();
    }
}
