//! When slots reach their maximum lifetime. It is kept apart, so that other slots pay nothing for it.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

/// A page's key in its shard, and a slot's number in its page.
pub(super) type Place = (usize, u8);

#[derive(Default)]
pub(super) struct Expiries {
    by_time: BTreeSet<(Instant, Place)>,
    by_place: BTreeMap<Place, Instant>,
}

impl Expiries {
    /// Returns whether this is now the first to expire.
    pub(super) fn insert(&mut self, place: Place, at: Instant) -> bool {
        let is_first = self.first().is_none_or(|(first, _)| at < first);
        self.by_time.insert((at, place));
        self.by_place.insert(place, at);
        is_first
    }

    #[inline]
    pub(super) fn remove(&mut self, place: Place) {
        if !self.by_place.is_empty()
            && let Some(at) = self.by_place.remove(&place)
        {
            self.by_time.remove(&(at, place));
        }
    }

    pub(super) fn first(&self) -> Option<(Instant, Place)> {
        self.by_time.first().copied()
    }
}
