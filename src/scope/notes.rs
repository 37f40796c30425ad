//! What a scope keeps for the end of its shutdown. `ending` fills it in.

#![cfg_attr(not(all(feature = "http", feature = "lifecycle")), allow(dead_code))]

use super::abandoned::Abandoned;
use crate::registry::Waiting;

/// Whether a server or a lifecycle goes on waiting once the streams are closed.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Flush {
    #[default]
    NotExpected,
    Expected,
    /// This many are waiting.
    UnderWay(u32),
    /// The last of them has made its report, or has been dropped.
    Over,
}

impl Flush {
    pub(super) fn is_to_come(self) -> bool {
        matches!(self, Self::Expected | Self::UnderWay(_))
    }
}

/// What the last report must say of things that are gone by then, in or below the scope.
#[derive(Clone, Default)]
pub(super) struct Notes {
    /// The oldest few requests that ran out of time.
    pub(super) out_of_time: Vec<Waiting>,
    pub(super) abandoned: Abandoned,
}
