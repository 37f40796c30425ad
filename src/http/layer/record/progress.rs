//! Where a request is between its admission and its last byte, and every way to move on from there.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Progress {
    /// Its handler has yet to answer.
    Handling,
    /// A layer has refused it, and its handler runs only for the response's headers.
    Refusing,
    /// Its response ends by itself, and a close does not affect it.
    Replying,
    /// A layer is following its response, which may be a finished answer and has the time of one.
    Undecided,
    /// A layer is following its response as a stream. A close starts the flush timeout.
    Streaming,
    /// Its response is a stream of health, which does not count.
    Watching,
    /// Its response is over by its own doing, and what is left of it has the flush timeout.
    Flushing,
    /// We are ending its response or refusing it, and what is left of it has the flush timeout.
    Ending,
    /// Its time is up, and it has not been written.
    Overdue,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    LayerRefused,
    HeadSent,
    MayBeAnswer,
    MayBeStream,
    WatchBegan,
    /// What was being followed has ended without ever waiting.
    AnswerFinished,
    /// What was being followed is gone, and its head was never sent. A middleware has replaced it.
    Discarded,
    OnlyLastBytesLeft,
    EndedByUs,
    TimedOut,
    DeadlinePassed,
}

impl Progress {
    /// A step that does not apply changes nothing.
    pub(super) fn after(self, step: Step) -> Self {
        use Progress::*;
        match (self, step) {
            (Streaming | Flushing | Ending, Step::TimedOut) => Overdue,
            (Undecided, Step::DeadlinePassed) => Overdue,
            (Ending | Overdue, _) => self,
            (_, Step::EndedByUs) => Ending,
            (_, Step::OnlyLastBytesLeft) => Flushing,
            (Handling, Step::LayerRefused) => Refusing,
            (Handling | Refusing, Step::HeadSent) => Replying,
            (Handling | Refusing | Streaming, Step::MayBeAnswer) => Undecided,
            (Handling | Refusing | Undecided, Step::MayBeStream) => Streaming,
            (Handling | Refusing, Step::WatchBegan) => Watching,
            (Undecided | Streaming, Step::AnswerFinished) => Replying,
            (Undecided | Streaming | Replying, Step::Discarded) => Handling,
            _ => self,
        }
    }

    /// Whether no layer has taken the response in hand.
    pub(crate) fn is_with_the_handler(self) -> bool {
        matches!(self, Self::Handling | Self::Refusing)
    }

    /// Whether we have ended the response, or given up on it.
    pub(super) fn was_ended(self) -> bool {
        matches!(self, Self::Ending | Self::Overdue)
    }

    /// Whether the flush timeout applies, once it has been started.
    pub(super) fn can_run_out_of_time(self) -> bool {
        matches!(self, Self::Streaming | Self::Flushing | Self::Ending)
    }

    /// Whether a stop waits for the request until its deadline.
    pub(super) fn is_ordinary(self) -> bool {
        matches!(self, Self::Handling | Self::Refusing | Self::Replying | Self::Undecided)
    }
}

#[cfg(test)]
mod tests {
    use super::Progress::*;
    use super::Step::*;
    use super::*;

    const STEPS: [Step; 11] = [
        LayerRefused,
        HeadSent,
        MayBeAnswer,
        MayBeStream,
        WatchBegan,
        AnswerFinished,
        Discarded,
        OnlyLastBytesLeft,
        EndedByUs,
        TimedOut,
        DeadlinePassed,
    ];

    #[test]
    fn a_response_that_we_are_ending_can_only_run_out_of_time() {
        for step in STEPS {
            assert_eq!(Ending.after(step), if step == TimedOut { Overdue } else { Ending });
            assert_eq!(Overdue.after(step), Overdue);
        }
    }

    #[test]
    fn the_flush_timeout_never_ends_ordinary_work() {
        for progress in [Handling, Refusing, Replying, Undecided] {
            assert!(progress.is_ordinary());
            assert_eq!(progress.after(TimedOut), progress);
        }
    }
}
