//! What a request knows of the streams that its handler has tracked, and what that says of its response.

use std::time::Duration;

use tokio::time::Instant;

use crate::registry::Reason;
use crate::scope::ShutdownInProgress;
use crate::stream::work::{MetBy, StreamEvent};

/// How long a closed response waits for an ending of its handler's choice to reach it. It is short,
/// because the stream that has that ending may have nothing to do with the response.
const OWN_ENDING_ARRIVES: Duration = Duration::from_millis(250);
/// Once the body itself has polled that ending, how long the body has to end. A body that goes on for
/// longer was not ended by it.
const OWN_ENDING_IS_OVER: Duration = Duration::from_secs(1);

/// What a body had done by the time that it ended. The more it looks like a finished answer, the fewer
/// cuts can have been the cause.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Output {
    /// It is of no format that we know, has sent something, and has never waited.
    ReadyPage,
    /// It answers a call with one message.
    OneMessage,
    Other,
}

pub(super) struct Cuts {
    /// The handler's or the body's own code was polling the stream.
    by_owner: Option<ShutdownInProgress>,
    by_task: Option<ShutdownInProgress>,
    /// It came before the response began, and the handler answered in spite of it.
    before_output: Option<ShutdownInProgress>,
    /// The last error that the handler's or the body's own code got in place of a stream or a permit.
    refusal: Option<ShutdownInProgress>,
    /// When a stream last gave an ending of its own.
    own_ending: Option<(Instant, MetBy)>,
    /// How many streams have an ending of their own, and are still there.
    endings_to_come: usize,
    /// How many are closed and have not been dropped, because nobody has polled them since.
    closed_and_held: usize,
}

impl Cuts {
    pub(super) const NONE: Self = Self {
        by_owner: None,
        by_task: None,
        before_output: None,
        refusal: None,
        own_ending: None,
        endings_to_come: 0,
        closed_and_held: 0,
    };

    pub(super) fn note(&mut self, event: StreamEvent, now: Instant) {
        match event {
            StreamEvent::ChoseEnding => self.endings_to_come += 1,
            StreamEvent::GaveUpEnding => self.endings_to_come -= 1,
            StreamEvent::Closed(_) => self.closed_and_held += 1,
            StreamEvent::Released => self.closed_and_held -= 1,
            StreamEvent::Cut(error, MetBy::Owner) => self.by_owner = Some(error),
            // A refusal may only make a task stop feeding the response, which is a cut.
            StreamEvent::Cut(error, MetBy::Task) | StreamEvent::Refused(error, MetBy::Task) => {
                self.by_task = Some(error);
            }
            StreamEvent::Refused(error, MetBy::Owner) => {
                self.forget_old_ending(now);
                self.refusal = Some(error);
            }
            StreamEvent::EndedItsOwnWay(met_by) => {
                self.forget_old_ending(now);
                if met_by == MetBy::Owner || !self.owner_met_an_ending() {
                    self.own_ending = Some((now, met_by));
                }
            }
        }
    }

    /// An ending that the body has long outlived must not explain what happens to it now.
    pub(super) fn forget_old_ending(&mut self, now: Instant) {
        self.own_ending.take_if(|(at, _)| *at + OWN_ENDING_IS_OVER < now);
    }

    /// A handler that answers in spite of an error has dealt with it. But a stream may be made of what is
    /// left of one that the handler saw cut, and any response may be fed by a task.
    pub(super) fn begin_output(&mut self, is_stream: bool) {
        let by_owner = self.by_owner.take();
        // A stream keeps a task's cut as it is. For any other response it becomes an earlier one, which
        // a finished page may ignore.
        let earlier = if is_stream { by_owner } else { self.by_task.take() };
        self.before_output = self.before_output.take().or(earlier);
        self.refusal = None;
        if let Some((_, met_by)) = &mut self.own_ending {
            // It is the body that must give an ending from now on.
            *met_by = MetBy::Task;
        }
    }

    /// The error that the handler's own code has been given, if any.
    pub(super) fn given_to_handler(&self) -> Option<&ShutdownInProgress> {
        self.refusal.as_ref().or(self.by_owner.as_ref())
    }

    /// The cut that may have made the body end. One stream's own ending never hides another's cut,
    /// because a needless retry does less harm than a cut that looks complete.
    pub(super) fn behind_the_end(&self, output: Output) -> Option<&ShutdownInProgress> {
        // A task's stream that was closed while the page was being sent still counts, since the page may
        // have been ready only because its client is slower than that task.
        let by_task = (self.by_task.as_ref())
            .filter(|it| output != Output::ReadyPage || it.reason() != Reason::Refused);
        // One message may be the snapshot before a subscription's updates. Only a cut that the handler saw
        // before it answered is known to have nothing to do with it.
        let before_output = self.before_output.as_ref().filter(|_| output == Output::Other);
        let refusal = self.refusal.as_ref().filter(|_| self.own_ending.is_none());
        self.by_owner.as_ref().or(by_task).or(before_output).or(refusal)
    }

    pub(super) fn has_given_own_ending(&self) -> bool {
        self.own_ending.is_some()
    }

    pub(super) fn owner_met_an_ending(&self) -> bool {
        matches!(self.own_ending, Some((_, MetBy::Owner)))
    }

    /// How long a closed response should wait for an ending of its handler's choice.
    pub(super) fn wait_for_own_ending(&self) -> Duration {
        if self.owner_met_an_ending() {
            OWN_ENDING_IS_OVER
        } else if self.own_ending.is_some() || self.endings_to_come > 0 {
            OWN_ENDING_ARRIVES
        } else {
            Duration::ZERO
        }
    }

    pub(super) fn holds_a_closed_stream(&self) -> bool {
        self.closed_and_held > 0
    }
}
