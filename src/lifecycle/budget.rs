//! How a lifecycle's deadline is shared among its phases. The caller passes the time that has gone by.
//!
//! The rule is that nothing is dropped while there is time that nobody else needs.

use std::time::Duration;

use super::hooks::Phase;
use crate::schedule::plan::DEFAULT_DEADLINE;

/// What a phase gets once there is no time left. It covers a forced server's flush and cut.
pub(super) const LAST_CHANCE: Duration = Duration::from_millis(500);

/// What a phase keeps for those that stop after it, unless that is more than half of what is left.
const KEPT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub(super) deadline: Duration,
    /// How long the slowest manager's own times are.
    streams_need: Duration,
    /// What the deadline leaves beyond that.
    spare: Duration,
}

impl Budget {
    /// If the user has `chosen` no deadline, it is long enough for the streams and a pod's default delay.
    pub(super) fn new(
        chosen: Option<Duration>,
        streams_need: Duration,
        pod_delay: Option<Duration>,
    ) -> Self {
        let deadline = chosen.unwrap_or(DEFAULT_DEADLINE);
        let spare = deadline.saturating_sub(streams_need);
        if chosen.is_some() || spare >= KEPT {
            return Self { deadline, streams_need, spare };
        }
        let spare = KEPT + pod_delay.unwrap_or_default();
        Self { deadline: streams_need.saturating_add(spare), streams_need, spare }
    }

    /// What is left for all that comes before the streams drain: earlier phases, and a pod's default
    /// readiness delay.
    pub(super) fn before_streams(self, elapsed: Duration) -> Duration {
        without(self.spare, KEPT).saturating_sub(elapsed)
    }

    /// How long the hooks and workers of a phase may take. `None` is until the stop is hurried, which is
    /// for a phase that has no timeout of its `own`, and `is_last` to have anything to stop.
    pub(super) fn for_hooks(
        self,
        phase: Phase,
        own: Option<Duration>,
        is_last: bool,
        elapsed: Duration,
    ) -> Option<Duration> {
        if phase > Phase::STREAMS && !is_last {
            let shared = self.before_streams(elapsed).max(LAST_CHANCE);
            return Some(own.map_or(shared, |own| own.min(shared)));
        }
        if own.is_some() || is_last {
            return own;
        }
        let left = self.deadline.saturating_sub(elapsed);
        // Later phases have to wait for the streams in any case.
        let needed = if phase == Phase::STREAMS { self.streams_need } else { Duration::ZERO };
        Some(without(left, KEPT).max(needed).max(LAST_CHANCE))
    }

    /// How long start hooks that were interrupted may take. Nothing has been served, so the streams need
    /// no time.
    pub(super) fn for_start(self) -> Duration {
        without(self.deadline, KEPT).max(LAST_CHANCE)
    }

    /// How long a phase may wait for the managers' ordinary work. It ends before the deadline even if no phase
    /// follows, so that a client that has stopped reading does not make the stop a hurried one.
    pub(super) fn for_work(
        self,
        own: Option<Duration>,
        is_last: bool,
        elapsed: Duration,
    ) -> Duration {
        let kept = if own.is_some() || is_last { LAST_CHANCE } else { KEPT };
        without(self.deadline.saturating_sub(elapsed), kept).min(own.unwrap_or(Duration::MAX))
    }
}

/// Takes `kept` off the time, or half of the time if that is less.
fn without(time: Duration, kept: Duration) -> Duration {
    time - kept.min(time / 2)
}
