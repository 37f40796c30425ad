//! What each signal means, given those before it. The caller passes the time, so tests need no clock.

use std::time::{Duration, Instant};

use super::os::SIGINT;

/// A terminal signals a whole process group, and a wrapper in it passes the same signal on.
const SAME_SIGNAL_WITHIN: Duration = Duration::from_millis(100);

/// How long a force has to take effect before a further signal ends the process.
const EXIT_AFTER_FORCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Escalation {
    /// The number of the signal that began the stop.
    pub(super) first_signal: Option<i32>,
    first_at: Option<Instant>,
    /// When the latest signal arrived that was not a repeat.
    last_counted: Option<Instant>,
    forced: Option<Instant>,
}

impl Escalation {
    pub(super) fn note_signal(&mut self, number: i32, now: Instant) {
        self.first_signal.get_or_insert(number);
        let since_first = now.duration_since(*self.first_at.get_or_insert(now));
        if !self.is_repeat(now) {
            self.last_counted = Some(now);
        }
        // Only a person forces. Supervisors repeat SIGTERM, and have SIGKILL when they mean it.
        if number == SIGINT && since_first > SAME_SIGNAL_WITHIN {
            self.note_forced(now);
        }
    }

    /// Whether a signal at this time is only a second delivery of the one before.
    pub(super) fn is_repeat(&self, now: Instant) -> bool {
        self.last_counted.is_some_and(|last| now.duration_since(last) <= SAME_SIGNAL_WITHIN)
    }

    pub(super) fn note_forced(&mut self, now: Instant) {
        self.forced.get_or_insert(now);
    }

    pub(super) fn is_forced(&self) -> bool {
        self.forced.is_some()
    }

    /// Whether a force has had its time, so that a signal now should end the process.
    pub(super) fn is_stuck(&self, now: Instant) -> bool {
        self.forced.is_some_and(|forced| now.duration_since(forced) >= EXIT_AFTER_FORCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it is forced, and whether the process ends, at the last of these milliseconds.
    fn after(signals: &[u64]) -> (bool, bool) {
        after_these(SIGINT, signals)
    }

    fn after_these(number: i32, signals: &[u64]) -> (bool, bool) {
        let (start, mut escalation) = (Instant::now(), Escalation::default());
        let times = signals.iter().map(|&millis| start + Duration::from_millis(millis));
        times.fold((false, false), |_, now| {
            escalation.note_signal(number, now);
            (escalation.is_forced(), escalation.is_stuck(now))
        })
    }

    #[test]
    fn signals_within_100_ms_of_the_first_are_one() {
        assert_eq!(after(&[0, 10, 100]), (false, false));
        assert_eq!(after(&[0, 101]), (true, false));
        // A key that is held down.
        assert_eq!(after(&[0, 40, 80, 120]), (true, false));
    }

    #[test]
    fn no_signal_but_ctrl_c_forces() {
        // SIGHUP and SIGTERM.
        for number in [1, 15] {
            assert_eq!(after_these(number, &[0, 500, 5000, 60_000]), (false, false));
        }
    }

    #[test]
    fn a_ctrl_c_forces_even_just_after_a_repeated_sigterm() {
        let (start, mut escalation) = (Instant::now(), Escalation::default());
        for (number, millis) in [(15, 0), (15, 500), (SIGINT, 510)] {
            escalation.note_signal(number, start + Duration::from_millis(millis));
        }
        assert!(escalation.is_forced());
    }

    #[test]
    fn only_a_signal_a_second_after_the_force_ends_the_process() {
        assert_eq!(after(&[0, 5000]), (true, false));
        assert_eq!(after(&[0, 5000, 5010, 5999]), (true, false));
        assert_eq!(after(&[0, 5000, 5999, 6000]), (true, true));
    }
}
