//! What is under a record's lock. Its methods run no foreign code, and return whatever must be dropped or
//! woken after the lock.

use std::mem;
use std::task::Waker;

use tokio::time::Instant;

use super::cuts::Cuts;
use super::progress::{Progress, Step};
use crate::http::format::BodyEnding;
use crate::registry::WaitsFor;
use crate::schedule::timer::Timer;
use crate::stream::work::StreamEvent;

pub(super) struct State {
    progress: Progress,
    delivery: Delivery,
    /// When the server last took a frame, if that was after the close.
    last_frame: Option<Instant>,
    handles: usize,
    unwritten: usize,
    is_counted: bool,
    /// Most handlers track no stream, and never need this.
    cuts: Option<Box<Cuts>>,
    /// The choice of the innermost layer that has made one.
    ending: Option<BodyEnding>,
    /// Waking it drops the body, for a stream that shares its connection with others.
    revoker: Option<Waker>,
    /// There is a place for each kind of [`Timeout`].
    timers: [Option<Timer>; 3],
}

/// How much of the response the server has been given.
#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    Nothing,
    Head,
    Whole,
    /// The body failed, or was dropped before its end.
    Partial,
}

#[derive(Clone, Copy)]
pub(super) enum Timeout {
    /// It runs once the request is closed, or has only its last bytes left.
    Flush,
    /// It runs from the close of a stream that the handler tracked until the sender has heard of that.
    Stall,
    /// It runs for a closed response that may be a finished answer, and may be a stream whose client has
    /// stalled. After a drain or a lifetime, no server's deadline would end that.
    Deadline,
}

/// The request has stopped counting.
pub(super) struct Released {
    pub(super) was_answered: bool,
    pub(super) was_ordinary: bool,
}

impl State {
    /// The caller makes the first handle.
    pub(super) fn new() -> Self {
        Self {
            progress: Progress::Handling,
            delivery: Delivery::Nothing,
            last_frame: None,
            handles: 1,
            unwritten: 0,
            is_counted: true,
            cuts: None,
            ending: None,
            revoker: None,
            timers: [None, None, None],
        }
    }

    pub(super) fn progress(&self) -> Progress {
        self.progress
    }

    /// Returns the timers that no longer apply.
    pub(super) fn take_step(&mut self, step: Step) -> [Option<Timer>; 3] {
        let old = self.progress;
        self.progress = old.after(step);
        if step == Step::HeadSent {
            self.note_head();
        }
        if self.progress != old && self.progress.is_ordinary() {
            mem::take(&mut self.timers)
        } else {
            [None, None, None]
        }
    }

    /// Whether a stop waits for the request until its deadline. Until the head is sent, the handler or a
    /// middleware may be running, whatever has become of the response.
    pub(super) fn is_ordinary(&self) -> bool {
        self.progress.is_ordinary() || !self.has_sent_head()
    }

    pub(super) fn note_head(&mut self) {
        self.delivery = Delivery::Head;
    }

    pub(super) fn has_sent_head(&self) -> bool {
        self.delivery != Delivery::Nothing
    }

    pub(super) fn note_frame(&mut self, now: Instant) {
        self.last_frame = Some(now);
    }

    pub(super) fn last_frame(&self) -> Option<Instant> {
        self.last_frame
    }

    pub(super) fn hand_over(&mut self, is_whole: bool) {
        self.delivery = if is_whole { Delivery::Whole } else { Delivery::Partial };
    }

    /// Whether the server is done with the body, and has written all that it was given.
    pub(super) fn is_written(&self) -> bool {
        matches!(self.delivery, Delivery::Whole | Delivery::Partial) && self.unwritten == 0
    }

    /// Who keeps the request from being over. `None` once it has run out of time.
    pub(super) fn waits_for(&self, is_body_pending: bool, is_reading: bool) -> Option<WaitsFor> {
        Some(match self.progress {
            Progress::Overdue => return None,
            _ if !self.has_sent_head() || self.is_written() => WaitsFor::Handler,
            _ if self.unwritten == 0 && is_body_pending => WaitsFor::Body,
            _ if is_reading && self.progress.is_ordinary() => WaitsFor::Body,
            _ => WaitsFor::Client,
        })
    }
}

/// What keeps the request counted.
impl State {
    pub(super) fn add_handle(&mut self) {
        self.handles += 1;
    }

    /// Adds a handle for someone who has none, and returns whether the handler is still running.
    pub(super) fn add_handle_if_handling(&mut self) -> bool {
        let is_handling = self.progress.is_with_the_handler() && self.handles > 0;
        self.handles += usize::from(is_handling);
        is_handling
    }

    pub(super) fn remove_handle(&mut self) {
        self.handles -= 1;
    }

    pub(super) fn add_unwritten(&mut self) {
        self.unwritten += 1;
    }

    /// Returns whether the sender may have been waiting for this.
    pub(super) fn remove_unwritten(&mut self) -> bool {
        self.unwritten -= 1;
        self.unwritten == 0 && matches!(self.progress, Progress::Flushing | Progress::Ending)
    }

    pub(super) fn has_unwritten(&self) -> bool {
        self.unwritten > 0
    }

    /// It is `Some` only once, when nothing is left that keeps the request counted.
    pub(super) fn release_if_due(&mut self) -> Option<Released> {
        let is_held = match self.progress {
            Progress::Watching => false,
            Progress::Overdue => self.handles > 0,
            _ => self.handles > 0 || self.unwritten > 0,
        };
        if is_held || !self.is_counted {
            return None;
        }
        self.is_counted = false;
        let has_ended_by_itself = matches!(self.progress, Progress::Replying | Progress::Streaming);
        Some(Released {
            was_answered: has_ended_by_itself && self.delivery == Delivery::Whole,
            was_ordinary: self.is_ordinary(),
        })
    }
}

/// The timeouts.
impl State {
    /// Whether this timeout applies to the request as it is now, and has not been started.
    pub(super) fn lacks(&self, timeout: Timeout) -> bool {
        let applies = match timeout {
            Timeout::Flush | Timeout::Stall => self.progress.can_run_out_of_time(),
            Timeout::Deadline => self.progress == Progress::Undecided,
        };
        applies && self.has_sent_head() && self.timers[timeout as usize].is_none()
    }

    /// Gives the timer back if it is not needed after all.
    pub(super) fn keep_timer(&mut self, timeout: Timeout, timer: Timer) -> Option<Timer> {
        if self.lacks(timeout) { self.timers[timeout as usize].replace(timer) } else { Some(timer) }
    }

    pub(super) fn take_timer(&mut self, timeout: Timeout) -> Option<Timer> {
        self.timers[timeout as usize].take()
    }

    /// Gives the revoker back if it is due at once.
    pub(super) fn keep_revoker(&mut self, revoker: Waker) -> Option<Waker> {
        match self.progress {
            Progress::Overdue => Some(revoker),
            _ => self.revoker.replace(revoker),
        }
    }

    pub(super) fn take_revoker(&mut self) -> Option<Waker> {
        self.revoker.take()
    }
}

/// How the response is to end.
impl State {
    /// Returns the choice of a layer further out.
    pub(super) fn choose_ending(&mut self, ending: BodyEnding) -> Option<BodyEnding> {
        self.ending.replace(ending)
    }

    pub(super) fn ending(&self) -> Option<&BodyEnding> {
        self.ending.as_ref()
    }

    pub(super) fn cuts(&self) -> &Cuts {
        self.cuts.as_deref().unwrap_or(&Cuts::NONE)
    }

    pub(super) fn note_stream(&mut self, event: StreamEvent, now: Instant) {
        self.cuts.get_or_insert_with(|| Box::new(Cuts::NONE)).note(event, now);
    }

    pub(super) fn note_answer(&mut self, may_be_stream: bool) {
        if let Some(cuts) = &mut self.cuts {
            cuts.begin_output(may_be_stream);
        }
    }

    pub(super) fn note_close(&mut self, now: Instant) {
        if let Some(cuts) = &mut self.cuts {
            cuts.forget_old_ending(now);
        }
    }
}
