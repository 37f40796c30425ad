//! What a scope keeps for the end of its shutdown. `ending` fills it in.

#![cfg_attr(not(all(feature = "http", feature = "lifecycle")), allow(dead_code))]

use super::abandoned::Abandoned;
use crate::registry::Waiting;

/// The servers and lifecycles that go on waiting once the streams are closed.
#[derive(Clone, Copy, Default)]
pub(super) struct Flushes {
    /// How many have yet to end their wait for this scope.
    pub(super) own: u32,
    /// The same for the scopes below it.
    pub(super) below: u32,
    /// One of either kind has ended since the scope stopped.
    pub(super) has_one_ended: bool,
}

impl Flushes {
    pub(super) fn are_to_come(self) -> bool {
        self.own > 0 || self.below > 0
    }
}

/// What the last report must say of things that are gone by then, in or below the scope.
#[derive(Clone, Default)]
pub(super) struct Notes {
    /// The oldest few requests that ran out of time.
    pub(super) out_of_time: Vec<Waiting>,
    pub(super) abandoned: Abandoned,
}
