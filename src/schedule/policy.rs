//! The settings of one scope.
//!
//! A new setting is a field of [`Policy`], its default in [`Policy::root`], and a method of the
//! builder. Scopes inherit it with no more code. The length of a stage goes in [`Timing`].

use std::sync::Arc;
use std::time::Duration;

use crate::schedule::plan::Timing;

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(crate) name: Arc<str>,
    /// The lengths that this scope sets itself.
    pub(crate) own: Timing,
    pub(crate) inherited: Timing,
    pub(crate) is_endless: bool,
    pub(crate) max_lifetime: Option<Duration>,
    pub(crate) flush_timeout: Duration,
    pub(crate) hook_timeout: Duration,
    pub(crate) retry_after: (Duration, Duration),
}

impl Policy {
    pub(crate) fn root() -> Self {
        Self {
            name: "root".into(),
            own: Timing::default(),
            inherited: Timing::default(),
            is_endless: false,
            max_lifetime: None,
            flush_timeout: Duration::from_secs(5),
            hook_timeout: Duration::from_secs(5),
            retry_after: (Duration::from_secs(1), Duration::from_secs(5)),
        }
    }

    pub(crate) fn child(&self, name: Arc<str>) -> Self {
        Self { name, own: Timing::default(), inherited: self.timing(), ..self.clone() }
    }

    pub(crate) fn timing(&self) -> Timing {
        self.own.or(self.inherited)
    }
}

/// The shorter of the two at a `random` of zero, and the longer at `u32::MAX`.
pub(crate) fn between((one, other): (Duration, Duration), random: u32) -> Duration {
    let above = one.abs_diff(other).as_nanos() * u128::from(random) / u128::from(u32::MAX);
    one.min(other) + Duration::from_nanos(u64::try_from(above).unwrap_or(u64::MAX))
}
