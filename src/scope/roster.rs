//! Unfinished work that the counts alone would let a flush or a lifecycle miss.
//!
//! A tree has one roster, under its lock, so a scope pays nothing for it. `ending` fills it in.

#![cfg_attr(not(all(feature = "http", feature = "lifecycle")), allow(dead_code))]

use std::collections::BTreeMap;
use std::sync::Arc;

use super::shared::Shared;
use super::turn::Turn;
use crate::registry::{Event, Holder, Listener};

/// Why work is on the roster.
pub(crate) enum Listed {
    /// It is ordinary work that has given its ticket back while it awaits the stop. It goes on afterwards.
    AwaitsTheStop(Holder),
    /// It is a task that was spawned in a stopped scope, and that no wait has given up on yet.
    SpawnedLate,
}

#[derive(Default)]
pub(super) struct Roster {
    /// The key is the turn in which the entry was made.
    entries: BTreeMap<u64, (Arc<Shared>, Listed)>,
    shortened: Arc<Event>,
}

impl Roster {
    /// Returns the entry's key.
    pub(super) fn add(&mut self, scope: Arc<Shared>, why: Listed, turn: &Turn) -> u64 {
        self.entries.insert(turn.id, (scope, why));
        turn.id
    }

    pub(super) fn remove(&mut self, key: u64, turn: &mut Turn) {
        self.entries.remove(&key);
        self.shortened.fire(&mut turn.wakers);
    }

    /// Fires when an entry is next removed.
    pub(super) fn listen(&self) -> Listener {
        self.shortened.listen()
    }

    fn within(&self, top: &Shared) -> impl Iterator<Item = &Listed> {
        self.entries.values().filter(|(scope, _)| scope.is_within(top)).map(|(_, why)| why)
    }

    pub(super) fn awaiting_the_stop(&self, top: &Shared) -> impl Iterator<Item = &Holder> {
        self.within(top).filter_map(|why| match why {
            Listed::AwaitsTheStop(holder) => Some(holder),
            Listed::SpawnedLate => None,
        })
    }

    pub(super) fn has_late_tasks(&self, top: &Shared) -> bool {
        self.within(top).any(|why| matches!(why, Listed::SpawnedLate))
    }

    pub(super) fn forget_late_tasks(&mut self, top: &Shared, turn: &mut Turn) {
        self.entries.retain(|_, (scope, why)| {
            !(matches!(why, Listed::SpawnedLate) && scope.is_within(top))
        });
        self.shortened.fire(&mut turn.wakers);
    }
}
