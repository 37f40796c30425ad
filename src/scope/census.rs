//! Counts across a subtree.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ptr;
use std::time::Duration;

use tokio::time::Instant;

use super::{Id, Nodes};
use crate::registry::{self, Listener, Tally};
use crate::schedule::plan::{Stage, Strength};
use crate::scope::{Held, ShutdownReport};

const MOST_DEPARTED_NAMES: usize = 64;
const MOST_HELD_LISTED: usize = 16;
const MOST_HELD_SAMPLED: usize = 65_536;

impl Nodes {
    pub(super) fn total(&self, top: Id) -> Tally {
        let tallies = self.subtree(top).into_iter().map(|id| self[id].shared().registry.tally());
        tallies.fold(Tally::default(), Tally::plus)
    }

    pub(super) fn start_counting(&mut self, top: Id) {
        let depth = self[top].depth;
        self[top].departed.clear();
        for id in self.subtree(top) {
            let node = &mut self[id];
            node.baselines.resize(node.baselines.len().max(depth + 1), Tally::default());
            node.baselines[depth] = node.shared().registry.tally();
        }
    }

    /// Leaves the counts of a scope that is about to be removed with the ancestors that drain.
    pub(super) fn record_removed(&mut self, id: Id) {
        let heirs = self.lineage(id).skip(1).filter(|&heir| self[heir].stage >= Stage::Draining);
        for heir in heirs.collect::<Vec<_>>() {
            let tally = self[id].tally_for(self[heir].depth);
            let mut name = self[id].shared().policy.name.clone();
            let heir = &mut self[heir];
            if heir.departed.len() >= MOST_DEPARTED_NAMES && !heir.departed.contains_key(&name) {
                name = heir.shared().policy.name.clone();
            }
            let sum = heir.departed.entry(name).or_default();
            *sum = sum.plus(tally);
        }
    }

    /// Gives the scope's report to the futures that wait for this drain or shutdown.
    pub(super) fn publish(&self, id: Id, now: Instant) {
        let node = &self[id];
        let report = self.report(id, now);
        if node.stage == Stage::Stopped {
            node.stopped.get_or_init(|| report.clone());
        }
        node.drained.get_or_init(|| report);
    }

    pub(super) fn report(&self, top: Id, now: Instant) -> ShutdownReport {
        let (ids, top) = (self.subtree(top), &self[top]);
        let is_counting = top.stage >= Stage::Draining;
        let mut scopes = if is_counting { top.departed.clone() } else { BTreeMap::new() };
        for node in ids.iter().map(|&id| &self[id]) {
            let tally = node.tally_for(top.depth);
            let sum = scopes.entry(node.shared().policy.name.clone()).or_default();
            *sum = sum.plus(if is_counting { tally } else { tally.since(tally) });
        }
        let end = top.finished_at.unwrap_or(now);
        ShutdownReport {
            stage: top.stage,
            elapsed: top.plan.map_or(Duration::ZERO, |plan| end - plan.began),
            forced: top.plan.is_some_and(|plan| plan.strength == Strength::Force),
            scopes,
            held: self.held(&ids),
            connections_cut: 0,
        }
    }

    fn held(&self, ids: &[Id]) -> Vec<Held> {
        let now = registry::coarse_now();
        let mut places = BTreeMap::new();
        let (mut sample, mut room) = (Vec::new(), MOST_HELD_SAMPLED);
        for node in ids.iter().map(|&id| &self[id]) {
            sample.clear();
            node.shared().registry.sample(room, &mut sample);
            room -= sample.len();
            for run in sample.chunk_by(|one, next| ptr::eq(one.0, next.0)) {
                let (location, born) = run[0];
                let born = run.iter().fold(born, |oldest, slot| oldest.min(slot.1));
                let scope = &node.shared().policy.name;
                let (count, oldest) = places.entry((scope, location)).or_insert((0, born));
                *count += run.len() as u64;
                *oldest = born.min(*oldest);
            }
        }
        let held = places.into_iter().map(|((scope, location), (count, born))| Held {
            scope: scope.clone(),
            location,
            count,
            age: now.duration_since(born).into(),
        });
        let mut held: Vec<_> = held.collect();
        held.sort_by_key(|held| Reverse(held.age));
        held.truncate(MOST_HELD_LISTED);
        held.shrink_to_fit();
        held
    }

    /// `None` if there was a moment during this call when nothing in or below `top` was held.
    /// Otherwise a listener that fires when it is worth asking again.
    pub(super) fn watch_held(&self, top: Id) -> Option<Listener> {
        let ids = self.subtree(top);
        let mut earlier = None;
        loop {
            let mut admitted = 0;
            // The newest scope tends to empty last, which saves looking again for each of the rest.
            for node in ids.iter().rev().map(|&id| &self[id]) {
                let emptied = node.shared().emptied.listen();
                let Some(count) = node.shared().registry.idle_or_watch() else {
                    return Some(emptied);
                };
                admitted += count;
            }
            // One pass can miss work that moves to a shard already seen. Two that agree cannot.
            if earlier.replace(admitted) == Some(admitted) {
                return None;
            }
        }
    }
}
