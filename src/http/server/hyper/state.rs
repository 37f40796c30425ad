//! What a connection is doing, which hyper does not say, and when it should end.
//!
//! It has no clock and no socket. Its caller says what has happened and when, and asks what is due.

use std::time::Duration;

use tokio::time::Instant;

use crate::http::server::port::{ONE_MORE_REQUEST, ROUND_TRIP};

/// How long a new connection has to send its first request.
const FIRST_REQUEST: Duration = Duration::from_secs(30);

pub(super) struct State {
    made: Instant,
    phase: Phase,
    /// Its latest request has a body, so its client may still be sending.
    has_upload: bool,
    /// It is to end though the port is open: with a GOAWAY, or on HTTP/1 after the present request.
    is_sent_away: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    New,
    /// Part of a request's head has been read.
    InHead {
        is_first: bool,
    },
    Answering(Answer),
    /// hyper has the whole response, and may not have written it.
    Flushing(Answer),
    Idle {
        since: Instant,
        was_streamed: bool,
    },
    /// It has written the response to its last request.
    Done,
    /// It no longer carries HTTP, or is about to stop doing so.
    Upgraded,
    /// hyper has been asked to close it.
    Closing,
    Http2 {
        has_had_request: bool,
    },
    SentGoaway {
        at: Instant,
        has_had_request: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Answer {
    framing: Framing,
    /// The client gets no time for another request after it.
    is_last: bool,
}

/// How the client will know that a response is over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Framing {
    Length,
    Chunks,
    /// Only the end of the connection shows it, as on HTTP/1.0.
    Close,
}

/// What a connection needs to know of a shutdown or a drain, once that refuses newcomers.
#[derive(Clone, Copy)]
pub(super) struct Stop {
    pub(super) began: Instant,
    /// Whatever arrives later would not have half of the grace period.
    pub(super) halfway: Instant,
    pub(super) port_closed: Option<Instant>,
    /// [`ONE_MORE_REQUEST`], or less if there is little time to flush.
    pub(super) one_more_request: Duration,
    /// Once the shutdown is complete, the end of its flush timeout.
    pub(super) flush_until: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    /// On HTTP/2 this sends GOAWAY. On HTTP/1 it closes the connection, and is due only when that is idle.
    /// Otherwise hyper would mark even a stream `Connection: close`.
    ShutDown,
    Cut,
}

/// Whether a connection may still bring a request once the port has closed. If so, the drain waits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum WayIn {
    No,
    Until(Instant),
    UntilItShutsDown,
}

/// What happens to a connection.
impl State {
    pub(super) fn new(now: Instant) -> Self {
        Self { made: now, phase: Phase::New, has_upload: false, is_sent_away: false }
    }

    pub(super) fn note_input(&mut self, is_http2: bool) {
        self.phase = match self.phase {
            Phase::New | Phase::InHead { .. } if is_http2 => {
                Phase::Http2 { has_had_request: false }
            }
            Phase::New => Phase::InHead { is_first: true },
            // Input that follows a request with a body may be the rest of that body, and not a new head.
            Phase::Idle { .. } if !self.has_upload => Phase::InHead { is_first: false },
            other => other,
        };
    }

    pub(super) fn begin_request(&mut self, has_body: bool, is_port_closed: bool) {
        match &mut self.phase {
            Phase::Http2 { has_had_request } | Phase::SentGoaway { has_had_request, .. } => {
                *has_had_request = true;
            }
            phase => {
                let answer = Answer { framing: Framing::Length, is_last: is_port_closed };
                *phase = Phase::Answering(answer);
                self.has_upload = has_body;
            }
        }
    }

    pub(super) fn begin_response(&mut self, framing: Framing) {
        if let Phase::Answering(answer) = &mut self.phase {
            answer.framing = framing;
        }
    }

    pub(super) fn upgrade(&mut self) {
        self.phase = Phase::Upgraded;
    }

    /// hyper is done with the response's body. `was_ended` says that we ended it.
    pub(super) fn finish_response(&mut self, was_ended: bool, stop: Option<(Stop, Instant)>) {
        let Phase::Answering(mut answer) = self.phase else { return };
        answer.is_last |= self.is_sent_away;
        if let Some((stop, now)) = stop {
            // A client that has been told to come back later needs no time for one more request. Nor does
            // one whose next request could begin too late to have half of the grace period.
            let is_late = was_ended || stop.halfway <= now + ONE_MORE_REQUEST;
            let must_leave = answer.framing != Framing::Length || stop.port_closed.is_some();
            answer.is_last |= is_late && must_leave;
        }
        self.phase = Phase::Flushing(answer);
    }

    /// Everything that hyper had buffered is with the system now. hyper does not flush after a body that
    /// has failed or was cut, so a response that was being flushed was whole.
    pub(super) fn note_flush(&mut self, now: Instant) {
        self.phase = match self.phase {
            Phase::Flushing(Answer { is_last: true, .. }) => Phase::Done,
            Phase::Flushing(Answer { framing, .. }) => {
                Phase::Idle { since: now, was_streamed: framing != Framing::Length }
            }
            other => other,
        };
    }

    pub(super) fn send_away(&mut self) {
        self.is_sent_away = true;
    }

    /// The server wants its HTTP/2 connections gone. It is no news to one that speaks HTTP/1.
    pub(super) fn send_away_if_http2(&mut self) {
        self.is_sent_away |= self.is_http2();
    }

    pub(super) fn shut_down(&mut self, now: Instant) {
        // An idle client may not notice the close, so it must not be waited for.
        self.has_upload &= self.phase == Phase::Done;
        self.phase = match self.phase {
            Phase::Http2 { has_had_request } => Phase::SentGoaway { at: now, has_had_request },
            _ => Phase::Closing,
        };
    }
}

/// What follows from that.
impl State {
    /// What is to be done next, and when, unless something else happens first.
    pub(super) fn next(&self, stop: Option<Stop>) -> Option<(Instant, Action)> {
        let (at_once, silent_at) = (self.made, || self.made + FIRST_REQUEST);
        let leaving = stop.filter(|stop| stop.port_closed.is_some());
        let shut_down_at = |at: Instant| Some((at, Action::ShutDown));
        let cut_at = |at: Option<Instant>| Some((at?, Action::Cut));
        match self.phase {
            Phase::New => match leaving {
                Some(stop) => shut_down_at(stop.after_a_round_trip(self.made)),
                None => cut_at(Some(silent_at())),
            },
            Phase::InHead { is_first } => {
                let flush_until = stop.and_then(|stop| stop.flush_until);
                cut_at(is_first.then(silent_at).into_iter().chain(flush_until).min())
            }
            Phase::Idle { since, .. } if self.is_sent_away => {
                shut_down_at(since + ONE_MORE_REQUEST)
            }
            Phase::Idle { since, was_streamed } => match (leaving, stop) {
                (Some(stop), _) if stop.began <= since => {
                    shut_down_at(stop.after_a_round_trip(since))
                }
                (Some(stop), _) => shut_down_at(stop.after_one_more_request(since)),
                // A streamed response may not have said `Connection: close`. Where the port stays open, its
                // client would keep coming back here until one of its answers was cut.
                (None, Some(stop)) if was_streamed => {
                    shut_down_at(stop.halfway.max(stop.after_one_more_request(since)))
                }
                _ => None,
            },
            Phase::Done => shut_down_at(at_once),
            Phase::Http2 { has_had_request: true } if self.is_sent_away || leaving.is_some() => {
                shut_down_at(at_once)
            }
            // A client that has just connected has a request to send, and a GOAWAY would fail it.
            Phase::Http2 { has_had_request: false } => match stop {
                Some(stop) if self.is_sent_away || leaving.is_some() => {
                    shut_down_at(stop.after_a_round_trip(self.made))
                }
                // Without a GOAWAY, it could not tell whether a request that it has just sent was run.
                _ => shut_down_at(silent_at()),
            },
            Phase::SentGoaway { at, has_had_request: false } => {
                cut_at(Some(silent_at().max(at + ROUND_TRIP)))
            }
            _ => None,
        }
    }

    pub(super) fn way_in(&self, port_closed: Instant) -> WayIn {
        match self.phase {
            Phase::New | Phase::Idle { .. } | Phase::Http2 { .. } => WayIn::UntilItShutsDown,
            Phase::InHead { .. } => WayIn::Until(port_closed + ROUND_TRIP),
            // hyper does not say when a client has seen its GOAWAY.
            Phase::SentGoaway { at, .. } => WayIn::Until(at + ROUND_TRIP),
            // A request that is being answered counts by itself.
            _ => WayIn::No,
        }
    }

    pub(super) fn is_http2(&self) -> bool {
        matches!(self.phase, Phase::Http2 { .. } | Phase::SentGoaway { .. })
    }

    pub(super) fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle { .. })
    }

    pub(super) fn is_upgraded(&self) -> bool {
        self.phase == Phase::Upgraded
    }

    pub(super) fn may_be_uploading(&self) -> bool {
        self.has_upload
    }

    /// Whether what is written next is the end of a streamed response, and of the connection.
    pub(super) fn is_writing_its_last_chunk(&self) -> bool {
        matches!(self.phase, Phase::Flushing(it) if it.is_last && it.framing != Framing::Length)
    }

    /// Whether an orderly close would now pass for the end of a response.
    pub(super) fn would_look_complete(&self) -> bool {
        matches!(self.phase, Phase::Answering(it) | Phase::Flushing(it) if it.framing == Framing::Close)
    }
}

impl Stop {
    /// A client that connected or got its answer at `since` has yet to learn of the stop. Its next request
    /// may be a real round trip away, and is waited for if it would still have half of the grace period.
    fn after_a_round_trip(self, since: Instant) -> Instant {
        self.round_up(since + ROUND_TRIP).min(self.halfway).max(self.after_one_more_request(since))
    }

    fn after_one_more_request(self, since: Instant) -> Instant {
        self.round_up(since + self.one_more_request)
    }

    /// A request that crosses a close is lost. If the close came a fixed time after a connection's last use,
    /// a client that pauses for just that long would lose one at every stop. So closes come at regular
    /// steps from the start of the stop, which has nothing to do with any client's rhythm.
    fn round_up(self, at: Instant) -> Instant {
        let step = self.one_more_request.as_nanos().max(1);
        let since_the_start = at.saturating_duration_since(self.began).as_nanos();
        self.began + Duration::from_nanos(since_the_start.next_multiple_of(step) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Milliseconds from an instant at which the connection is made.
    struct Clock(Instant);

    impl Clock {
        fn at(&self, millis: u64) -> Instant {
            self.0 + Duration::from_millis(millis)
        }

        /// A stop that begins at 10 s and is halfway at 15 s.
        fn stop(&self, port_closed: Option<u64>) -> Stop {
            Stop {
                began: self.at(10_000),
                halfway: self.at(15_000),
                port_closed: port_closed.map(|millis| self.at(millis)),
                one_more_request: ONE_MORE_REQUEST,
                flush_until: None,
            }
        }

        /// A connection whose streamed answer began before the stop, and ends at `millis`.
        fn answered_at(&self, millis: u64, stop: Option<Stop>) -> State {
            let mut state = State::new(self.0);
            state.note_input(false);
            state.begin_request(false, false);
            state.begin_response(Framing::Chunks);
            state.finish_response(false, stop.map(|stop| (stop, self.at(millis))));
            state.note_flush(self.at(millis));
            state
        }
    }

    #[test]
    fn an_idle_connection_waits_longer_if_its_answer_ended_during_the_stop() {
        let clock = Clock(Instant::now());
        let stop = clock.stop(Some(10_000));
        let before = [(9_700, 10_000), (9_900, 10_250)];
        let during = [(11_000, 12_000), (11_010, 12_250), (14_500, 15_000), (14_800, 0)];
        for (ended, closes) in before.into_iter().chain(during) {
            let state = clock.answered_at(ended, (ended > 10_000).then_some(stop));
            assert_eq!(
                state.next(Some(stop)),
                Some((clock.at(closes), Action::ShutDown)),
                "{ended}"
            );
        }
    }

    #[test]
    fn nothing_is_due_for_a_used_connection_while_the_server_runs() {
        let clock = Clock(Instant::now());
        let mut state = clock.answered_at(100, None);
        assert_eq!(state.next(None), None);
        state.send_away_if_http2();
        state.note_input(false);
        assert_eq!(state.next(None), None);
    }

    #[test]
    fn a_request_that_comes_after_the_port_has_closed_is_the_last() {
        let clock = Clock(Instant::now());
        let (stop, mut state) = (clock.stop(Some(10_000)), clock.answered_at(9_900, None));
        state.begin_request(false, true);
        assert_eq!((state.next(Some(stop)), state.way_in(stop.began)), (None, WayIn::No));
        state.begin_response(Framing::Chunks);
        state.finish_response(false, Some((stop, clock.at(10_200))));
        assert!(state.is_writing_its_last_chunk());
        state.note_flush(clock.at(10_200));
        assert_eq!(state.next(Some(stop)), Some((clock.0, Action::ShutDown)));
    }

    #[test]
    fn half_a_head_holds_the_drain_for_a_round_trip_and_is_cut_at_the_flush_timeout() {
        let clock = Clock(Instant::now());
        let mut state = clock.answered_at(100, None);
        state.note_input(false);
        assert_eq!(state.way_in(clock.at(10_000)), WayIn::Until(clock.at(11_000)));
        let stop = Stop { flush_until: Some(clock.at(16_000)), ..clock.stop(Some(10_000)) };
        assert_eq!(state.next(Some(stop)), Some((clock.at(16_000), Action::Cut)));
    }

    #[test]
    fn a_silent_http2_connection_gets_goaway_and_then_a_round_trip() {
        let clock = Clock(Instant::now());
        let mut state = State::new(clock.0);
        assert_eq!(state.next(None), Some((clock.at(30_000), Action::Cut)));
        state.note_input(true);
        assert_eq!(state.next(None), Some((clock.at(30_000), Action::ShutDown)));
        state.shut_down(clock.at(30_000));
        assert_eq!(state.next(None), Some((clock.at(31_000), Action::Cut)));
        state.begin_request(false, false);
        assert_eq!(state.next(None), None);
        assert_eq!(state.way_in(clock.0), WayIn::Until(clock.at(31_000)));
    }
}
