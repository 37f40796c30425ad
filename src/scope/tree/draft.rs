//! A report that is written a few scopes at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, ptr};

use tokio::time::Instant;

use super::periods::Removed;
use super::{Id, Node, Nodes, Step};
use crate::registry::{CoarseInstant, Site, Tally};
use crate::schedule::plan::{Stage, Strength};
use crate::scope::{Held, ShutdownReport};
use crate::sync::SCOPES_PER_STEP;

const MOST_HELD_LISTED: usize = 16;
const MOST_HELD_SAMPLED: usize = 65_536;
const PLACES_PER_STEP: usize = 4096;

pub(super) struct Draft {
    pub(super) top: Id,
    depth: u32,
    /// `None` before draining, when only the open and the held are counted.
    period: Option<u64>,
    stage: Stage,
    elapsed: Duration,
    forced: bool,

    /// The scopes from `top` down to the last one visited, each with the id from which its children
    /// have yet to be visited.
    path: Vec<(Id, Id)>,
    has_begun: bool,
    scopes: BTreeMap<Arc<str>, Tally>,
    total: Tally,
    removed: Removed,

    /// How many held slots come from each scope and site, and when the oldest was admitted.
    places: BTreeMap<(Arc<str>, Site), (u64, CoarseInstant)>,
    sampled: usize,
    sampled_at: CoarseInstant,
    oldest: Vec<Held>,
}

impl Draft {
    pub(super) fn new(top: Id, node: &Node, now: Instant) -> Self {
        let stop = node.stop.as_deref();
        Self {
            top,
            depth: node.shared().depth,
            period: stop.and_then(|stop| stop.own_period),
            stage: node.stage,
            elapsed: stop
                .map_or(Duration::ZERO, |it| it.finished_at.unwrap_or(now) - it.plan.began),
            forced: stop.is_some_and(|stop| stop.plan.strength == Strength::Force),
            path: Vec::new(),
            has_begun: false,
            scopes: BTreeMap::new(),
            total: Tally::default(),
            removed: Removed::default(),
            places: BTreeMap::new(),
            sampled: 0,
            sampled_at: CoarseInstant::now(),
            oldest: Vec::new(),
        }
    }

    /// Takes one step, and returns the report if that was the last.
    pub(super) fn write(&mut self, nodes: &mut Nodes, step: &mut Step) -> Option<ShutdownReport> {
        let mut visits = 0;
        while let Some(id) = self.next_scope(nodes) {
            if visits == SCOPES_PER_STEP {
                return None;
            }
            visits += 1;
            step.count_visit();
            nodes.recount(id, step);
            self.visit(id, &nodes[id]);
        }
        self.pick_oldest().then(|| self.finish(nodes[self.top].name()))
    }

    fn next_scope(&mut self, nodes: &Nodes) -> Option<Id> {
        while let Some(&(id, from)) = self.path.last() {
            match nodes[id].first_child_from(from) {
                None => self.path.pop(),
                child => return child,
            };
        }
        (!self.has_begun).then_some(self.top)
    }

    fn visit(&mut self, id: Id, node: &Node) {
        self.has_begun = true;
        self.path.last_mut().into_iter().for_each(|(_, from)| *from = id + 1);
        self.path.push((id, 0));

        let period = node.period(self.period);
        let counted = period.map(|period| period.own).unwrap_or_default();
        self.add(node.name(), Tally { open: node.own.open, held: node.own.held, ..counted });
        if let Some(removed) = period.and_then(|period| period.removed.as_ref()) {
            self.removed.add_all(removed);
        }

        let sample = node.shared().registry.sample(MOST_HELD_SAMPLED - self.sampled);
        self.sampled += sample.len();
        for run in sample.chunk_by(|one, next| ptr::eq(one.0, next.0)) {
            let (site, born) = run[0];
            let (count, oldest) =
                self.places.entry((node.name().clone(), site)).or_insert((0, born));
            *count += run.len() as u64;
            *oldest = run.iter().fold(*oldest, |oldest, slot| oldest.min(slot.1));
        }
    }

    fn add(&mut self, name: &Arc<str>, tally: Tally) {
        let sum = self.scopes.entry(name.clone()).or_default();
        *sum = sum.plus(tally);
        self.total = self.total.plus(tally);
    }

    /// A removed scope's counts move to its parent. They would be missed if the parent has been
    /// visited and the scope has not.
    pub(super) fn note_removal(&mut self, id: Id, node: &Node) {
        let Some(level) = node.shared().depth.checked_sub(self.depth + 1) else { return };
        let level = level as usize;
        if self.path.get(level + 1).is_some_and(|&(visited, _)| visited == id) {
            self.path.truncate(level + 1);
        } else if let Some(&(parent, from)) = self.path.get(level)
            && node.parent == Some(parent)
            && id >= from
            && let Some(period) = node.period(self.period)
        {
            self.removed.add_scope(node.name(), period);
        }
    }

    /// Moves some places to the list of the oldest. Returns whether none is left.
    fn pick_oldest(&mut self) -> bool {
        for _ in 0..PLACES_PER_STEP {
            let Some(((scope, location), (count, born))) = self.places.pop_first() else { break };
            let age = self.sampled_at.duration_since(born);
            let rank = self.oldest.partition_point(|held| held.age >= age);
            if rank < MOST_HELD_LISTED {
                self.oldest.truncate(MOST_HELD_LISTED - 1);
                self.oldest.insert(rank, Held { scope, location, count, age });
            }
        }
        self.places.is_empty()
    }

    fn finish(&mut self, own_name: &Arc<str>) -> ShutdownReport {
        let Removed { named, others } = mem::take(&mut self.removed);
        named.iter().for_each(|(name, tally)| self.add(name, *tally));
        self.add(own_name, others);
        ShutdownReport {
            stage: self.stage,
            elapsed: self.elapsed,
            forced: self.forced,
            total: self.total,
            scopes: Arc::new(mem::take(&mut self.scopes)),
            held: mem::take(&mut self.oldest).into(),
            connections_cut: 0,
        }
    }
}
