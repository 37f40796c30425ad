//! What scopes do together. Orders go down the tree, and news of emptiness comes up.
//!
//! One lock guards a whole tree, and is taken before any other. These invariants hold whenever it is
//! not held:
//!
//! 1. **What is in force for a scope is its own orders merged with its parent's.** Only
//!    [`Tree::refresh`] changes it, and that visits the children of every scope that has changed,
//!    in the same turn. So an order holds for every scope below as soon as it is given.
//!
//! 2. **A scope that the tree knows as empty has no admission that has returned.** Counting a shard
//!    makes it remember whether it was empty. An admission that changes that must have the tree count
//!    again before it returns, so it waits for this lock. Work that moves from one scope to another
//!    enters the second before it leaves the first, so the tree never sees both empty. A scope that
//!    is known as not empty may in fact be empty, but then the thread that emptied it is on its way.
//!    An idle root is exempt: it has no parent to tell, and it is counted before anyone relies on it.
//!
//! 3. **A parent knows how many of its children are unfinished, hold anything, or have work.**
//!    [`Tree::pass_up`] tells it of each change. So none of those needs a walk, and a scope
//!    finishes only after all of its children.
//!
//! 4. **A scope that is drained or stopped admits nothing, and nor does any below it.**
//!    An ordinary admission reads the stage under its shard's lock, and the stage is published before
//!    the count that finishes the scope. Every other admission is decided under this lock, by
//!    [`Tree::may_continue`]. A scope that only follows its parent can be finished and still
//!    draining. It can then take new work, and is unfinished again.
//!
//! 5. **Every scope with something to do stands in the queue, under the instant at which it is due.**
//!    An entry says only when to look, and the scope's present plan says what to do. So a timer that
//!    races a resume closes nothing.
//!
//! 6. **A scope stays in the tree while it has a handle, a held slot or a child.** Removing it frees
//!    its pages, which breaks the cycle from the tree through those pages back to the tree.
//!
//! Walks use a list and not recursion, so scopes can nest to any depth.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;
use tokio::time::Instant;

use super::error::ControlError;
use super::meters::Labels;
use super::node::{Id, InForce, Node, Orders};
use super::roster::Roster;
use super::shared::Shared;
use super::turn::{Log, Turn};
use crate::registry::{Listener, Reason};
use crate::schedule::pace::Pace;
use crate::schedule::plan::{self, Plan, Stage, Strength, Timing};
use crate::schedule::policy::Policy;

pub(crate) const PROGRESS_LOG_EVERY: Duration = Duration::from_secs(1);
/// A line of progress takes a walk, so a tree waits one more interval for each this many scopes.
const SCOPES_PER_PROGRESS_LOG: usize = 10_000;

#[derive(Default)]
pub(super) struct Tree {
    /// Nodes are boxed because they are large, and up to half of a slab is spare room.
    pub(super) nodes: Slab<Box<Node>>,
    queue: BTreeSet<(Instant, Id)>,
    labels: Labels,
    pub(super) roster: Roster,
}

/// Scopes that come and go.
impl Tree {
    pub(super) fn insert(&mut self, parent: Option<Id>, policy: Policy, turn: &mut Turn) -> Id {
        let above = parent.map(|parent| (parent, &*self.nodes[parent]));
        let shared_above = above.map(|(_, node)| &node.shared);
        let meters = self.labels.meters(&policy.name, shared_above.map(|shared| &shared.meters));
        let node = Node::new(Arc::new(Shared::new(shared_above, policy, meters)), above);
        let (is_finished, id) = (node.is_finished, self.nodes.insert(Box::new(node)));
        if let Some(parent) = parent {
            self.nodes[parent].children.insert(id);
            self.nodes[parent].unfinished_children += usize::from(!is_finished);
        }
        self.refresh(id, turn);
        id
    }

    /// Looks at a scope that has become empty, stopped being empty, or lost its last handle.
    pub(super) fn review(&mut self, mut id: Id, turn: &mut Turn) {
        loop {
            self.count(id, turn);
            let node = &self.nodes[id];
            // The handles are read after the count. An admission that the count has missed waits for
            // this lock (2), and whoever makes it has a handle until then.
            if node.shared.has_handles() || node.tally.held > 0 || !node.children.is_empty() {
                let is_watched = node.in_force.plan().is_some() || node.released.is_some();
                if node.parent.is_none() && !is_watched && node.shared.has_handles() {
                    node.shared.registry.stop_notifying();
                }
                return;
            }
            let Some(parent) = self.remove(id) else { return };
            id = parent;
        }
    }

    /// Returns the parent.
    fn remove(&mut self, id: Id) -> Option<Id> {
        let node = self.nodes.remove(id);
        node.shared.registry.free_pages();
        node.due.map(|due| self.queue.remove(&(due, id)));
        // Shrinking visits the whole slab, so it is tried only each time that the tree has halved.
        if self.nodes.len().is_power_of_two() && self.nodes.len() * 4 < self.nodes.capacity() {
            self.nodes.shrink_to_fit();
        }
        let parent = &mut self.nodes[node.parent?];
        parent.children.remove(&id);
        parent.unfinished_children -= usize::from(!node.is_finished);
        parent.periods.keep_counts_of(&node.shared.policy.name, node.tally, node.periods);
        node.parent
    }
}

/// Orders, which go down.
impl Tree {
    /// Begins a stop, or tightens the one under way. What takes no time is done when this returns.
    pub(super) fn stop(&mut self, id: Id, strength: Strength, timing: Timing, turn: &mut Turn) {
        let node = &mut self.nodes[id];
        let (flush_timeout, under_way) = (node.shared.policy.flush_timeout, node.in_force.plan());
        node.orders.add_stop(Plan::new(strength, timing, flush_timeout, under_way, turn.now()));
        node.next_progress_log.get_or_insert(turn.now() + PROGRESS_LOG_EVERY);
        self.refresh(id, turn);
        self.run_due(turn);
    }

    pub(super) fn resume(&mut self, id: Id, turn: &mut Turn) -> Result<(), ControlError> {
        let node = &self.nodes[id];
        if node.status.is_shutting_down() {
            return Err(ControlError::ShutDown);
        }
        if node.parent.is_some_and(|parent| self.nodes[parent].in_force.plan().is_some()) {
            return Err(ControlError::ParentDraining);
        }
        if node.in_force.plan().is_some() {
            // Whoever waits for the drain gets the report as it stands.
            let snapshot = self.snapshot(id, turn);
            self.nodes[id].report_cell(Strength::Drain).fill(|| snapshot, &mut turn.wakers);
        }
        self.nodes[id].next_progress_log = None;
        self.change(id, |orders| (orders.stop, orders.hand_over) = (None, None), turn);
        Ok(())
    }

    pub(super) fn change(&mut self, id: Id, change: impl FnOnce(&mut Orders), turn: &mut Turn) {
        change(&mut self.nodes[id].orders);
        self.refresh(id, turn);
    }

    /// Brings a scope up to date with its parent and the clock, and then each scope below it that
    /// this affects.
    pub(super) fn refresh(&mut self, top: Id, turn: &mut Turn) {
        let (mut to_visit, mut has_warned) = (vec![top], false);
        while let Some(id) = to_visit.pop() {
            let parent = self.nodes[id].parent.map(|parent| &self.nodes[parent]);
            let periods = parent.iter().flat_map(|parent| parent.periods.ids()).collect();
            let (in_force, is_clipped) =
                self.nodes[id].merge(id, parent.map_or(&InForce::default(), |it| &it.in_force));

            let node = &mut self.nodes[id];
            if is_clipped && node.in_force.plan().is_none() && !mem::replace(&mut has_warned, true)
            {
                turn.logs.push((node.name().clone(), Log::Clipped));
            }
            if node.adopt(in_force, periods, turn) {
                to_visit.extend(node.children.iter().rev());
            }
            self.publish(id, turn);
            self.close_overdue(id, turn);
            self.count(id, turn);
        }
    }

    fn publish(&mut self, id: Id, turn: &mut Turn) {
        let parent_is_complete =
            self.nodes[id].parent.is_some_and(|parent| self.nodes[parent].is_complete());
        let node = &mut self.nodes[id];
        let new = node.status_now(parent_is_complete, turn);
        let old = mem::replace(&mut node.status, new);
        if new != old {
            node.shared.set_status(new, &mut turn.wakers);
        }
        if new.stage == old.stage {
            return;
        }
        let is_complete = new.stage >= Stage::Drained;
        node.finished_at = is_complete.then(|| turn.now());
        turn.finished.extend(is_complete.then_some(id));
        self.log_stage(id, turn);
    }

    pub(super) fn log_stage(&self, id: Id, turn: &mut Turn) {
        let node = &self.nodes[id];
        let (stage, will_flush) = (node.status.stage, node.flushes.are_to_come());
        let log = match node.orders.stop.is_some() || node.parent.is_none() {
            true => Log::Stage { stage, will_flush, open: self.open_below(id) },
            false => Log::Followed(stage),
        };
        turn.logs.push((node.name().clone(), log));
    }

    /// Whether work that is already admitted may still add to this scope (4).
    pub(super) fn may_continue(&self, id: Id) -> bool {
        !self.nodes[id].is_complete()
    }

    /// Whether work that was admitted in `asker` may start something in this scope. It may until the
    /// scope begins to close, unless the scope was stopped without the asker's.
    pub(super) fn may_start(&self, id: Id, asker: &Shared, turn: &mut Turn) -> bool {
        let (plan, leader) = (self.nodes[id].in_force.plan(), self.nodes[id].in_force.leader);
        plan.is_none_or(|plan| {
            turn.now() < plan.close_at
                && self.may_continue(id)
                && asker.is_within(&self.nodes[leader].shared)
        })
    }
}

/// Emptiness, which comes up.
impl Tree {
    pub(super) fn count(&mut self, id: Id, turn: &mut Turn) {
        let node = &mut self.nodes[id];
        (node.tally, node.next_expiry) = node.shared.registry.count(node.status.is_shutting_down());
        self.update_pace(id, turn);
        self.pass_up(id, turn);
    }

    /// Works out whether the scope is finished, holds anything, and has work. If any of that has changed,
    /// it tells the parent, which does the same.
    pub(super) fn pass_up(&mut self, mut id: Id, turn: &mut Turn) {
        loop {
            let node = &mut self.nodes[id];
            let is_on_hold = node.is_on_hold();
            let is_finished = node.stage >= Stage::Draining && node.is_empty() && !is_on_hold;
            let is_holding = node.tally.held > 0 || node.holding_children > 0 || is_on_hold;
            let is_working = node.has_work(turn) || node.working_children > 0;
            let was_working = mem::replace(&mut node.is_working, is_working);
            let was_finished = mem::replace(&mut node.is_finished, is_finished);
            let was_holding = mem::replace(&mut node.is_holding, is_holding);
            if let Some(released) = node.released.take_if(|_| !is_holding) {
                released.fire(&mut turn.wakers);
            }
            self.publish(id, turn);
            self.reschedule(id, turn);

            let has_changed =
                (was_finished, was_holding, was_working) != (is_finished, is_holding, is_working);
            let Some(parent) = self.nodes[id].parent.filter(|_| has_changed) else { return };
            let node = &mut self.nodes[parent];
            node.unfinished_children += usize::from(was_finished);
            node.unfinished_children -= usize::from(is_finished);
            node.holding_children += usize::from(is_holding);
            node.holding_children -= usize::from(was_holding);
            node.working_children += usize::from(is_working);
            node.working_children -= usize::from(was_working);
            id = parent;
        }
    }

    /// `None` if nothing is held in or below the scope, and its shutdown, if one is draining, can admit
    /// nothing more. Otherwise it fires when that may be so.
    pub(super) fn listen_for_release(&mut self, id: Id, turn: &mut Turn) -> Option<Listener> {
        self.count(id, turn);
        let node = &mut self.nodes[id];
        if node.is_holding {
            return Some(node.released.get_or_insert_default().listen());
        }
        // The caller may go on to close whatever the scope's streams use, so it waits while admitted work
        // can still start one.
        let is_in_use = node.status.is_shutting_down() && node.status.stage == Stage::Draining;
        is_in_use.then(|| node.shared.changed())
    }
}

/// What the timer does.
impl Tree {
    pub(super) fn next_due(&self) -> Option<Instant> {
        self.queue.first().map(|&(due, _)| due)
    }

    fn reschedule(&mut self, id: Id, turn: &mut Turn) {
        let node = &mut self.nodes[id];
        let new = node.next_due(turn);
        let old = mem::replace(&mut node.due, new);
        if new != old {
            old.map(|due| self.queue.remove(&(due, id)));
            new.map(|due| self.queue.insert((due, id)));
        }
    }

    pub(super) fn run_due(&mut self, turn: &mut Turn) {
        while let Some(&(due, id)) = self.queue.first()
            && due <= turn.now()
            && turn.budget > 0
        {
            self.refresh(id, turn);
            self.close_paced(id, turn);
            if self.nodes[id].logs_progress() {
                self.log_progress(id, turn);
            }
            self.reschedule(id, turn);
            turn.spend(1);
        }
    }

    /// Closes the streams whose lifetime is over, and all of them if the spread is over.
    fn close_overdue(&mut self, id: Id, turn: &mut Turn) {
        let node = &self.nodes[id];
        let registry = &node.shared.registry;
        if node.in_force.plan().is_some_and(|plan| plan.end_at <= turn.now()) {
            let reason = if node.status.is_forced() { Reason::Forced } else { Reason::Closed };
            let closed = registry.close(turn.budget, reason, &mut turn.wakers);
            turn.spend(closed);
        } else if node.next_expiry.is_some() {
            let closed = registry.expire(turn.budget, turn.now(), &mut turn.wakers);
            turn.spend(closed);
        }
    }

    /// Closes as many streams as a pacer's pace allows, in the scopes that share it.
    fn close_paced(&mut self, pacer: Id, turn: &mut Turn) {
        // The rate should allow for streams that have left by themselves, and should ignore scopes
        // whose deadline has passed. A count takes care of both.
        let mut counted = None;
        while let Some(id) = self.pace(pacer).and_then(|pace| pace.most_urgent())
            && counted.replace(id) != Some(id)
        {
            self.count(id, turn);
        }
        self.pace(pacer).into_iter().for_each(|pace| pace.fill(turn.now()));
        while let Some(pace) = self.pace(pacer)
            && let (Some(id), limit @ 1..) = (pace.most_urgent(), pace.allowance().min(turn.budget))
        {
            let registry = &self.nodes[id].shared.registry;
            let closed = registry.close(limit, Reason::Closed, &mut turn.wakers);
            self.pace(pacer).into_iter().for_each(|pace| pace.spend(closed));
            turn.spend(closed);
            self.count(id, turn);
        }
    }

    /// One of the scope's streams is leaving because another was closed, so the pace has one fewer to close.
    pub(super) fn count_towards_pace(&mut self, id: Id, turn: &mut Turn) {
        self.pace(self.nodes[id].in_force.pacer).into_iter().for_each(|pace| pace.spend(1));
        self.count(id, turn);
    }

    fn pace(&mut self, pacer: Id) -> Option<&mut Pace<Id>> {
        self.nodes[pacer].pace.as_deref_mut()
    }

    /// Tells the scope's pacer how many streams it has left to close over a spread.
    fn update_pace(&mut self, id: Id, turn: &mut Turn) {
        let node = &mut self.nodes[id];
        let (plan, pacer, open) = (node.in_force.plan(), node.in_force.pacer, node.tally.open);
        let spreading = plan.filter(|it| node.stage == Stage::Closing && turn.now() < it.end_at);
        let new = spreading.filter(|_| open > 0).map(|plan| (pacer, plan.end_at));
        let old = mem::replace(&mut node.paced, new).filter(|&old| Some(old) != new);
        for ((pacer, deadline), open) in old.zip(Some(0)).into_iter().chain(new.zip(Some(open))) {
            let pace = &mut self.nodes[pacer].pace;
            pace.get_or_insert_with(|| Box::new(Pace::new())).set(id, deadline, open);
            pace.take_if(|pace| pace.most_urgent().is_none());
            self.reschedule(pacer, turn);
        }
    }

    /// Logs what a stop is waiting for, unless that was logged a moment ago.
    pub(super) fn log_progress(&mut self, id: Id, turn: &mut Turn) {
        let intervals = self.nodes.len().div_ceil(SCOPES_PER_PROGRESS_LOG) as u32;
        let (node, now) = (&mut self.nodes[id], turn.now());
        let is_due = node.next_progress_log.is_none_or(|next| next <= now);
        let Some(plan) = node.in_force.plan().filter(|_| is_due) else { return };
        node.next_progress_log = Some(now + PROGRESS_LOG_EVERY * intervals);

        let (name, stage, elapsed) = (node.name().clone(), node.status.stage, now - plan.began);
        let deadline = if stage == Stage::Closing { plan.end_at } else { plan.close_at };
        let left = plan::time_left(node.status.connections_end_at().unwrap_or(deadline), now);
        let holding = self.walk(id, |node| node.is_holding).into_iter();
        let named = holding.flat_map(|id| self.nodes[id].shared.registry.named()).collect();
        let open = self.open_below(id);
        turn.logs.push((name, Log::Progress { stage, open, elapsed, left, named }));
    }
}
