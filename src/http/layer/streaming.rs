//! Decides what goes on the wire for a response that is a stream, or may turn out to be one.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use http_body::{Body, Frame};
use tokio::task::coop;
use tokio::time::Instant;

use super::ready_output::ReadyOutput;
use super::record::{Deadline, Record};
use super::settings::ShutdownLayer;
use super::tail::Tail;
use crate::http::format::{End, Scanner};
use crate::manager::{Shutdown, ShutdownManager, Stages};
use crate::registry::{Outcome, Reason};
use crate::schedule::driver;
use crate::schedule::plan::Stage;
use crate::scope::{BoxError, Notice, ShutdownInProgress};
use crate::stream::Cut;

/// Nothing in the head of a call says whether one reply or a stream will follow. So until it begins a
/// second message, it may keep us waiting this long. A reply that comes through a gateway takes a moment.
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
    output: ReadyOutput,
    /// For a stream of health, which is closed by the end of the shutdown and by nothing else.
    until_stopped: Option<Shutdown>,
    /// For a stream that announces draining, and the notice that waits for a boundary.
    stages: Option<Stages>,
    notice: Option<Notice>,
}

enum Phase {
    /// It may be a finished answer, which is never ended early. The deadline is set when what may be a
    /// call's single reply first keeps us waiting.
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
        let stages = || ShutdownManager::of(record.work.scope()).stages();
        let mut this = Box::new(Self {
            until_stopped: record.client.watches_health.then(|| layer.0.manager.closed()),
            stages: layer.0.announces.then(stages),
            notice: None,
            phase: Phase::Undecided(None),
            output: ReadyOutput::default(),
            scanner,
            record,
        });
        this.record.state.lock().is_scanned = true;
        if this.until_stopped.is_some() {
            this.phase = Phase::Open;
            this.record.work.count_as(Outcome::Uncounted);
            this.record.stop_counting();
            return this;
        }
        this.record.begin_stream();
        // A call has a stream's metrics and lifetime only once it is known not to be a single reply.
        if this.scanner.messages().is_none() {
            this.record.work.become_stream();
        }
        this
    }

    fn may_be_single_reply(&self) -> bool {
        self.scanner.messages().is_some_and(|messages| messages <= 1)
    }

    pub(super) fn poll<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &mut self,
        mut source: Pin<&mut B>,
        cx: &mut Context<'_>,
    ) -> Poll<Next> {
        let mut was_pending = false;
        loop {
            self.check_notifications(cx);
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
                Poll::Pending if self.on_pending(mem::replace(&mut was_pending, true), cx) => {
                    continue;
                }
                Poll::Pending => return Poll::Pending,
            });
        }
    }

    fn check_notifications(&mut self, cx: &mut Context<'_>) {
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
        if self.record.take_notification() && self.until_stopped.is_none() {
            // An open stream is refused only when its source has awaited the stop, and cannot count
            // again. What that source now has ready is its answer.
            let is_refused =
                self.record.work.error().is_some_and(|it| it.reason() == Reason::Refused);
            if is_refused && matches!(self.phase, Phase::Open) {
                (self.phase, self.output) = (Phase::Undecided(None), ReadyOutput::default());
            }
            self.on_notification();
        }
    }

    fn on_notification(&mut self) {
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
                self.record.end_with(&error);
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
        self.record.work.become_stream();
        self.on_notification();
    }

    /// An ending that the handler has chosen wins over ours, if it comes in time.
    fn leave_to_handler_or_close(&mut self, error: ShutdownInProgress, since: Instant) {
        let patience =
            self.record.work.with_cuts(|cuts| match (&cuts.by_owner, cuts.most_telling()) {
                (Some(Cut::OwnEnding), _) => OWN_ENDING_IS_OVER,
                (_, Some(Cut::OwnEnding)) => OWN_ENDING_ARRIVES,
                _ if cuts.own_endings > 0 => OWN_ENDING_ARRIVES,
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
        let notice = self.notice.take().filter(|_| self.record.ended_with().is_none())?;
        let chosen = self.record.state.lock().ending.clone();
        self.scanner.announce(notice.time_left(), &self.record.client, chosen.as_ref())
    }

    /// Returns whether to go round again at once. `is_repeated` says that this poll has been here before.
    fn on_pending(&mut self, is_repeated: bool, cx: &mut Context<'_>) -> bool {
        self.record.register_sender(cx);
        // A source may be pending only because its task has spent its budget. We are then woken again.
        if matches!(self.phase, Phase::Undecided(_)) && coop::poll_proceed(cx).is_ready() {
            if self.may_be_single_reply() {
                if let Phase::Undecided(None) = self.phase {
                    let deadline = self.record.deadline_in(self.within_flush(LONGEST_REPLY));
                    self.phase = Phase::Undecided(Some(deadline));
                }
            } else {
                // Some sources are pending now and then just to yield, and have more at the next poll. A
                // closed response would be cut for that, so its source gets a second poll.
                if is_repeated || self.record.work.error().is_none() {
                    self.become_stream();
                }
                return self.record.work.error().is_some() || self.record.was_notified();
            }
        }
        self.record.was_notified()
    }

    fn on_data(&mut self, mut chunk: Bytes) -> Next {
        let was_single = self.may_be_single_reply();
        let boundary = self.scanner.scan(&mut chunk);
        if let Phase::Undecided(deadline) = &self.phase {
            // A single reply has no bound on its size. A second message shows a stream if the first was
            // waited for.
            let is_single = self.may_be_single_reply();
            self.output.add(if is_single { 0 } else { chunk.len() });
            if !self.output.may_be_finished() || (deadline.is_some() && !is_single) {
                self.become_stream();
            } else if was_single && !is_single {
                self.record.work.become_stream();
            }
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

    /// Why the end of the source would be a cut, if it would. A finished answer is whole in spite of a
    /// close, unless a stream that was cut may have fed it.
    fn cut_short(&self) -> Option<ShutdownInProgress> {
        let is_single_reply = self.scanner.messages() == Some(1);
        match &self.phase {
            _ if self.until_stopped.is_some() => None,
            Phase::Undecided(deadline) if deadline.is_none() || is_single_reply => {
                self.record.work.with_cuts(|cuts| {
                    // One message may be the snapshot before a subscription's updates. Only a cut that
                    // the handler saw before it answered is known to have nothing to do with it.
                    cuts.before_output.take_if(|_| is_single_reply);
                    cuts.most_telling()?.into_error()
                })
            }
            _ => self.record.cut_short(),
        }
    }

    fn on_end(&mut self, trailers: Option<HeaderMap>) -> Tail {
        match self.cut_short() {
            Some(error) if !self.scanner.is_between_records() => {
                self.record.end_with(&error);
                return Tail::default().then_fail(error.into());
            }
            Some(error) if trailers.as_ref().is_none_or(|it| self.scanner.hides_a_cut(it)) => {
                return self.end(&error, Bytes::new());
            }
            Some(error) => self.record.end_with(&error),
            None if matches!(self.phase, Phase::Undecided(_)) => self.record.become_reply(),
            None => {}
        }
        self.record.work.count_as(Outcome::Finished);
        Tail::of(trailers.map(Frame::trailers))
    }

    /// If the error comes from a stream that was cut, the response gets its ending where it can.
    fn on_error(&mut self, error: BoxError) -> Tail {
        match ShutdownInProgress::find(&*error).or_else(|| self.cut_short()) {
            Some(cut) if self.scanner.is_between_records() => return self.end(&cut, Bytes::new()),
            Some(cut) => self.record.end_with(&cut),
            None => self.record.work.count_as(Outcome::Finished),
        }
        Tail::default().then_fail(error)
    }

    /// `before` is the last of the source, which ends at a boundary.
    pub(super) fn end(&mut self, error: &ShutdownInProgress, before: Bytes) -> Tail {
        self.record.end_with(error);
        let chosen = self.record.state.lock().ending.clone();
        let End { data, trailers, is_broken } =
            self.scanner.end(error, &self.record.client, chosen.as_ref());
        let data = Frame::data([before, data].concat().into());
        let tail = Tail::of([data].into_iter().chain(trailers.map(Frame::trailers)));
        if is_broken { tail.then_fail(error.clone().into()) } else { tail }
    }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        self.record.end_scan();
    }
}
