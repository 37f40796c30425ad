//! Decides what goes on the wire for a response that is a stream, or may turn out to be one.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use http_body::{Body, Frame};
use tokio::time::Instant;

use super::record::{Deadline, Record};
use super::settings::ShutdownLayer;
use super::tail::Tail;
use crate::http::format::{End, Scanner};
use crate::manager::{Shutdown, Stages};
use crate::registry::{Outcome, Reason};
use crate::schedule::driver;
use crate::schedule::plan::Stage;
use crate::scope::{BoxError, Notice, ShutdownInProgress};

/// Nothing in the head of a call says whether one reply or a stream will follow. It is taken for a
/// stream once it begins a second message, or has kept us waiting this long. A reply that comes
/// through a gateway takes a moment too.
const LONGEST_REPLY: Duration = Duration::from_millis(250);

/// How long a closed response waits for an ending of its handler's choice to reach it. It is short,
/// because the stream that has that ending may have nothing to do with the response.
const OWN_ENDING_ARRIVES: Duration = Duration::from_millis(250);
/// Once the body itself has polled that ending, how long the body has to end.
const OWN_ENDING_IS_OVER: Duration = Duration::from_secs(1);

pub(super) struct Streaming {
    record: Arc<Record>,
    scanner: Box<dyn Scanner>,
    phase: Phase,
    /// For a stream of health, which is closed by the end of the shutdown and by nothing else.
    until_stopped: Option<Shutdown>,
    /// For a stream that announces draining, and the notice that waits for a boundary.
    stages: Option<Stages>,
    notice: Option<Notice>,
}

enum Phase {
    /// It may be a call's single reply, which is never ended early. The deadline is set when it
    /// first keeps us waiting.
    Undecided(Option<Deadline>),
    Open,
    /// It was closed at that instant, but its source may still end in the handler's own way.
    LeftToHandler(ShutdownInProgress, Instant, Deadline),
    /// It is closed. The source is polled on to the end of the record that it is in.
    Closing(ShutdownInProgress),
}

pub(super) enum Next {
    Frame(Frame<Bytes>),
    /// The source is not to be polled again.
    Last(Tail),
}

impl Streaming {
    pub(super) fn new(
        layer: &ShutdownLayer,
        record: Arc<Record>,
        scanner: Box<dyn Scanner>,
    ) -> Box<Self> {
        let (settings, may_be_reply) = (&layer.0, scanner.messages().is_some());
        let mut this = Box::new(Self {
            until_stopped: record.client.watches_health.then(|| settings.manager.closed()),
            stages: settings.announces.then(|| settings.manager.stages()),
            notice: None,
            phase: Phase::Open,
            scanner,
            record,
        });
        this.record.state.lock().is_scanned = true;
        if this.until_stopped.is_some() {
            this.record.work.count_as(Outcome::Uncounted);
            this.record.stop_counting();
            return this;
        }
        this.record.work.accept_stand_ins();
        this.record.begin_stream();
        if may_be_reply {
            this.phase = Phase::Undecided(None);
        } else {
            this.record.become_stream();
        }
        this
    }

    /// Whether it has been found not to be a single reply.
    fn is_stream(&self) -> bool {
        !matches!(self.phase, Phase::Undecided(_))
    }

    /// The ending of a stream that is refused, and whose source is never polled.
    pub(super) fn refuse(&mut self, error: &ShutdownInProgress) -> Tail {
        self.end(error, Bytes::new())
    }

    pub(super) fn poll<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &mut self,
        mut source: Pin<&mut B>,
        cx: &mut Context<'_>,
    ) -> Poll<Next> {
        loop {
            self.check_for_news(cx);
            if let Some(next) = self.before_poll() {
                return Poll::Ready(next);
            }
            return Poll::Ready(match source.as_mut().poll_frame(cx) {
                Poll::Ready(Some(Ok(frame))) => match frame.into_data() {
                    Ok(chunk) => self.on_data(chunk),
                    Err(frame) => Next::Last(self.on_end(frame.into_trailers().ok())),
                },
                Poll::Ready(Some(Err(error))) => Next::Last(self.on_error(error.into())),
                Poll::Ready(None) => Next::Last(self.on_end(None)),
                Poll::Pending if self.on_pending(cx) => continue,
                Poll::Pending => return Poll::Pending,
            });
        }
    }

    fn check_for_news(&mut self, cx: &mut Context<'_>) {
        while let Some(stages) = &mut self.stages
            && let Poll::Ready(Some(notice)) = stages.poll_next_unpin(cx)
        {
            self.notice = Some(notice).filter(|notice| notice.stage() == Stage::Draining);
        }
        if let (Some(stopped), Phase::Open) = (&mut self.until_stopped, &self.phase)
            && let Poll::Ready(report) = stopped.poll_unpin(cx)
        {
            let reason = if report.forced() { Reason::Forced } else { Reason::Closed };
            self.phase = Phase::Closing(self.record.work.scope().error(reason));
        }
        if self.record.take_news() && self.until_stopped.is_none() {
            self.on_news();
        }
    }

    fn on_news(&mut self) {
        let closed = self.record.check_for_close();
        match (&self.phase, closed) {
            (Phase::Undecided(Some(deadline)), _) if deadline.has_passed() => self.become_stream(),
            // There may be less time to flush than a reply is usually given.
            (Phase::Undecided(Some(deadline)), Some(_)) => {
                let latest = driver::now() + self.within_flush(LONGEST_REPLY);
                self.phase =
                    Phase::Undecided(Some(self.record.deadline_at(latest.min(deadline.at))));
            }
            (Phase::Open, Some(error)) => {
                self.record.end_stream(&error);
                self.leave_to_handler_or_close(error, driver::now());
            }
            (Phase::LeftToHandler(error, since, deadline), _) if deadline.has_passed() => {
                self.leave_to_handler_or_close(error.clone(), *since);
            }
            _ => {}
        }
    }

    fn become_stream(&mut self) {
        self.phase = Phase::Open;
        self.record.become_stream();
        self.on_news();
    }

    /// An ending that the handler has chosen wins over ours, if it comes in time.
    fn leave_to_handler_or_close(&mut self, error: ShutdownInProgress, since: Instant) {
        let patience = self.record.work.with(|state| match &state.started.cut {
            Some(cut) if cut.has_own_ending && cut.is_direct => OWN_ENDING_IS_OVER,
            Some(cut) if cut.has_own_ending => OWN_ENDING_ARRIVES,
            _ if state.started.own_endings > 0 => OWN_ENDING_ARRIVES,
            _ => Duration::ZERO,
        });
        let until = since + self.within_flush(patience);
        self.phase = match driver::now() < until {
            true => Phase::LeftToHandler(error, since, self.record.deadline_at(until)),
            false => Phase::Closing(error),
        };
    }

    fn within_flush(&self, wait: Duration) -> Duration {
        self.record.work.scope().within_flush(wait)
    }

    /// What is due before the source is polled again.
    fn before_poll(&mut self) -> Option<Next> {
        match &self.phase {
            Phase::Closing(error) if self.scanner.is_between_records() => {
                Some(Next::Last(self.end(&error.clone(), Bytes::new())))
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
        let notice = self.notice.take().filter(|_| matches!(self.phase, Phase::Open))?;
        let chosen = self.record.state.lock().ending.clone();
        self.scanner.announce(notice.time_left(), &self.record.client, chosen.as_ref())
    }

    /// Returns whether there is news to act on at once.
    fn on_pending(&mut self, cx: &Context<'_>) -> bool {
        if let Phase::Undecided(None) = self.phase {
            self.phase =
                Phase::Undecided(Some(self.record.deadline_in(self.within_flush(LONGEST_REPLY))));
        }
        self.record.register_sender(cx);
        self.record.has_news()
    }

    fn on_data(&mut self, mut chunk: Bytes) -> Next {
        let boundary = self.scanner.scan(&mut chunk);
        if !self.is_stream() && self.scanner.messages() > Some(1) {
            self.become_stream();
        }
        // Where the status is part of the body, the handler's must not get out if it would hide a cut.
        if let Some(at) = self.scanner.status_at()
            && let Some(error) = self.cut_short()
        {
            self.scanner.forget_status();
            return Next::Last(self.end(&error, chunk.slice(..at)));
        }
        match (boundary, &self.phase) {
            (Some(at), Phase::Closing(error)) => {
                Next::Last(self.end(&error.clone(), chunk.slice(..at)))
            }
            (Some(at), _) if self.notice.is_some() => {
                let announcement = self.announcement().unwrap_or_default();
                Next::Frame(Frame::data(
                    [&chunk[..at], &announcement, &chunk[at..]].concat().into(),
                ))
            }
            _ => Next::Frame(Frame::data(chunk)),
        }
    }

    /// Why the end of the source would be a cut, if it would. A single reply is whole, unless a stream
    /// that was cut may have fed it.
    fn cut_short(&self) -> Option<ShutdownInProgress> {
        let is_reply =
            !self.is_stream() && self.scanner.messages() == Some(1) && !self.may_be_fed_by_a_cut();
        if is_reply || self.until_stopped.is_some() { None } else { self.record.cut_short() }
    }

    /// Whether its one message may be the start of a stream that was cut, such as the snapshot before
    /// a subscription's updates. Only a cut that the handler saw before it answered is known not to be.
    fn may_be_fed_by_a_cut(&self) -> bool {
        self.record.work.with(|state| {
            let started = &state.started;
            started.refusal.is_some()
                || started.has_cut_in_a_task
                || started.cut.as_ref().is_some_and(|cut| cut.is_direct)
        })
    }

    fn on_end(&mut self, trailers: Option<HeaderMap>) -> Tail {
        match self.cut_short() {
            Some(error) if !self.scanner.is_between_records() => {
                self.record.end_stream(&error);
                return Tail::default().then_fail(error.into());
            }
            Some(error) if trailers.as_ref().is_none_or(|it| self.scanner.hides_a_cut(it)) => {
                return self.end(&error, Bytes::new());
            }
            Some(error) => self.record.end_stream(&error),
            None if !self.is_stream() => self.record.become_reply(),
            None => {}
        }
        self.record.work.count_as(Outcome::Finished);
        Tail::of(trailers.map(Frame::trailers))
    }

    /// If the error comes from a stream that was cut, the response gets its ending where it can.
    fn on_error(&mut self, error: BoxError) -> Tail {
        match ShutdownInProgress::find(&*error).or_else(|| self.cut_short()) {
            Some(cut) if self.scanner.is_between_records() => return self.end(&cut, Bytes::new()),
            Some(cut) => self.record.end_stream(&cut),
            None => self.record.work.count_as(Outcome::Finished),
        }
        Tail::default().then_fail(error)
    }

    /// `before` is the last of the source, which ends at a boundary.
    fn end(&mut self, error: &ShutdownInProgress, before: Bytes) -> Tail {
        self.record.end_stream(error);
        let chosen = self.record.state.lock().ending.clone();
        let end = self.scanner.end(error, &self.record.client, chosen.as_ref());
        let is_broken = end.is_broken;
        let tail = Tail::of_end(End { data: [before, end.data].concat().into(), ..end });
        if is_broken { tail.then_fail(error.clone().into()) } else { tail }
    }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        self.record.end_scan();
    }
}
