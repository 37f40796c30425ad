//! Counting from the moment that a scope begins to drain.
//!
//! Each report counts from its own scope's moment, so a scope keeps a tally for that of each
//! ancestor. Scopes that begin together share one, which makes it one tally in the usual case.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use super::{Id, Node, Nodes};
use crate::registry::Tally;

const MOST_REMOVED_NAMES: usize = 64;

pub(super) struct Period {
    pub(super) serial: u64,
    /// Its `open` and `held` stay zero.
    pub(super) own: Tally,
    pub(super) removed: Option<Box<Removed>>,
}

/// The counts of scopes that no longer exist.
#[derive(Default)]
pub(super) struct Removed {
    pub(super) named: BTreeMap<Arc<str>, Tally>,
    /// Those whose names there was no room for.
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

    /// Adds a scope that is being removed, and those that were removed from below it.
    pub(super) fn add_scope(&mut self, name: &Arc<str>, period: &Period) {
        period.removed.iter().for_each(|below| self.add_all(below));
        self.add(name, period.own);
    }
}

impl Node {
    fn periods(&self) -> &[Period] {
        self.stop.as_ref().map_or(&[], |stop| &stop.periods)
    }

    pub(super) fn period(&self, serial: Option<u64>) -> Option<&Period> {
        self.periods().iter().find(|period| Some(period.serial) == serial)
    }

    pub(super) fn add_to_periods(&mut self, tally: Tally) {
        for period in self.stop.iter_mut().flat_map(|stop| &mut stop.periods) {
            period.own = period.own.plus(Tally { open: 0, held: 0, ..tally });
        }
    }

    /// What happened before must have been collected.
    pub(super) fn begin_period(&mut self, serial: u64) {
        if let Some(stop) = &mut self.stop {
            stop.periods.reserve_exact(1);
            stop.periods.push(Period { serial, own: Tally::default(), removed: None });
        }
    }

    pub(super) fn period_serials(&self) -> impl Iterator<Item = u64> {
        self.periods().iter().map(|period| period.serial)
    }
}

impl Nodes {
    /// Moves the counts of a scope that is about to be removed to its parent.
    pub(super) fn keep_counts_of_removed(&mut self, id: Id) {
        self.remove_from_drafts(id);
        let node = &mut self[id];
        let (Some(parent), name) = (node.parent, node.name().clone()) else { return };
        let periods = node.stop.as_mut().map(|stop| mem::take(&mut stop.periods));
        let Some(above) = &mut self[parent].stop else { return };
        for mut period in periods.into_iter().flatten() {
            if let Some(same) = above.periods.iter_mut().find(|it| it.serial == period.serial) {
                // Moving the names, where that is possible, keeps deep nesting cheap.
                let removed =
                    same.removed.get_or_insert_with(|| period.removed.take().unwrap_or_default());
                removed.add_scope(&name, &period);
            }
        }
    }
}
