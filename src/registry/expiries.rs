//! When slots reach their maximum lifetime. Kept apart, so that other slots pay nothing for it.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

/// A page's index in its shard, and a slot's in its page.
pub(super) type Place = (u32, u8);

#[derive(Default)]
pub(super) struct Expiries {
    by_time: BTreeSet<(Instant, Place)>,
    by_place: BTreeMap<Place, Instant>,
}

impl Expiries {
    pub(super) fn insert(&mut self, place: Place, at: Instant) {
        self.by_time.insert((at, place));
        self.by_place.insert(place, at);
    }

    #[inline(never)]
    pub(super) fn remove(&mut self, place: Place) {
        if let Some(at) = self.by_place.remove(&place) {
            self.by_time.remove(&(at, place));
        }
    }

    pub(super) fn first(&self) -> Option<(Instant, Place)> {
        self.by_time.first().copied()
    }
}
