//! Counting from the moment at which a scope begins to drain.
//!
//! A report subtracts what a registry's counts were at that moment, and they never fall below that.
//! A report also covers the scopes below, which may have begun earlier or later. So each scope remembers
//! its counts as of each moment at which it, or a scope above it, began. Scopes that begin together
//! share that moment, so there is usually just one.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::registry::Tally;

/// Scopes may come and go for as long as a drain lasts, so only this many of their names are kept.
const MOST_REMOVED_NAMES: usize = 64;

#[derive(Clone)]
pub(super) struct Period {
    /// The [turn](super::turn::Turn) in which it began.
    pub(super) id: u64,
    /// The scope's own counts when it began.
    pub(super) start: Tally,
    pub(super) removed: Option<Box<Removed>>,
}

/// What was counted in scopes below this one that no longer exist.
#[derive(Clone, Default)]
pub(super) struct Removed {
    pub(super) named: BTreeMap<Arc<str>, Tally>,
    /// The sum of those whose names there was no room for.
    pub(super) others: Tally,
}

impl Removed {
    fn add(&mut self, name: &Arc<str>, tally: Tally) {
        let has_room = self.named.len() < MOST_REMOVED_NAMES;
        let sum = match self.named.get_mut(name) {
            Some(sum) => sum,
            None if has_room => self.named.entry(name.clone()).or_default(),
            None => &mut self.others,
        };
        *sum = sum.plus(tally);
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        other.named.iter().for_each(|(name, tally)| self.add(name, *tally));
        self.others = self.others.plus(other.others);
    }
}

#[derive(Clone, Default)]
pub(super) struct Periods(Vec<Period>);

impl Periods {
    pub(super) fn ids(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|period| period.id)
    }

    pub(super) fn get(&self, id: u64) -> Option<&Period> {
        self.0.iter().find(|period| period.id == id)
    }

    /// Keeps exactly the periods that are `wanted`. Those that are new start from `counts`.
    /// Returns whether anything has changed.
    pub(super) fn set(&mut self, wanted: &[u64], counts: impl Fn() -> Tally) -> bool {
        let before = self.0.len();
        self.0.retain(|period| wanted.contains(&period.id));
        let kept = self.0.len();
        for &id in wanted {
            if self.get(id).is_none() {
                self.0.reserve_exact(1);
                self.0.push(Period { id, start: counts(), removed: None });
            }
        }
        kept != before || self.0.len() != kept
    }

    /// Takes over what a child that is being removed has counted, since each of this scope's moments.
    pub(super) fn keep_counts_of(&mut self, name: &Arc<str>, counts: Tally, child: Self) {
        for mut theirs in child.0 {
            if let Some(ours) = self.0.iter_mut().find(|period| period.id == theirs.id) {
                // Moving the child's names, where that is possible, keeps deep nesting cheap.
                let removed =
                    ours.removed.get_or_insert_with(|| theirs.removed.take().unwrap_or_default());
                theirs.removed.iter().for_each(|below| removed.add_all(below));
                removed.add(name, counts.since(theirs.start));
            }
        }
    }
}
