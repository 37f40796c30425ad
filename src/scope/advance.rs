//! Moves scopes along their plans.

use std::collections::BTreeMap;
use std::mem;

use tokio::time::Instant;

use super::effects::Log;
use super::{Effects, Id, Nodes, ReportCell};
use crate::registry::{Door, Reason};
use crate::schedule::driver;
use crate::schedule::pace::{self, Pace};
use crate::schedule::plan::{Plan, Stage, Strength};

/// The most streams that one step closes, so that other tasks get a turn.
pub(super) const BATCH: usize = 1024;

/// A scope that is closing over a spread: its deadline, its open streams, and itself.
type Backlog = (Instant, u64, Id);

impl Nodes {
    /// Passes orders down from `top`, and reopens the scopes that no longer have any.
    pub(super) fn refresh(&mut self, top: Id, now: Instant, effects: &mut Effects) {
        let mut clipped = None;
        for id in self.subtree(top) {
            let node = &self[id];
            let (mut plan, mut overrides) = (node.order, node.own.clone());
            if let Some(parent) = node.parent.map(|parent| &self[parent]) {
                overrides.base_stage =
                    overrides.base_stage.into_iter().chain(parent.overrides.base_stage).min();
                overrides.hand_over = overrides.hand_over.or(parent.overrides.hand_over.clone());
                if let Some(above) = parent.plan {
                    let policy = &node.shared().policy;
                    let spread = policy.timing().spread.unwrap_or_default();
                    let (inherited, is_clipped) = above.for_scope(policy.own, spread);
                    if is_clipped && node.plan.is_none() {
                        clipped.get_or_insert_with(|| policy.name.clone());
                    }
                    plan = Some(plan.map_or(inherited, |own| own.merge(inherited)));
                }
            }

            let node = &mut self[id];
            if node.overrides.hand_over != overrides.hand_over {
                *node.shared().origin.lock() =
                    super::error::Origin::new(node.scope.policy(), overrides.hand_over.clone());
            }
            let rest = overrides.base_stage.unwrap_or(Stage::Running);
            node.overrides = overrides;
            if plan.is_none() {
                node.pace = None;
                if node.plan.is_some() {
                    self.publish(id, now);
                    self[id].drained = ReportCell::default();
                }
                self.set_stage(id, rest, now, effects);
            }
            if mem::replace(&mut self[id].plan, plan) != plan {
                self[id].shared().changed.fire(&mut effects.wakers);
            }
        }
        effects.logs.extend(clipped.map(|scope| Log::Clipped { scope }));
    }

    /// Does what is due in and below `top`. Returns when more will be, unless `top` has finished.
    pub(super) fn advance(
        &mut self,
        top: Id,
        now: Instant,
        effects: &mut Effects,
    ) -> Option<Instant> {
        let ids = self.subtree(top);
        let mut budget = BATCH.max(ids.len());
        let mut next = self[top].plan?.end_at;
        let mut paced = BTreeMap::<Id, Vec<Backlog>>::new();

        // Every door shuts before anything closes, so that no sweep chases new arrivals.
        let mut closing = Vec::new();
        for &id in &ids {
            let node = &self[id];
            let Some(plan) = node.plan.filter(|_| !node.is_finished()) else { continue };
            let (due, until) = plan.stage_at(now);
            // A door that is shut does not open for a readiness delay.
            let is_shut = !matches!(node.stage, Stage::Running | Stage::Unready);
            self.set_stage(id, if is_shut { due.max(Stage::Draining) } else { due }, now, effects);
            next = next.min(until);
            closing.extend((due == Stage::Closing).then_some((id, plan)));
        }
        for (id, plan) in closing {
            if now >= plan.end_at {
                budget -=
                    self[id].shared().registry.close(budget, reason(plan), &mut effects.wakers);
            } else if let open @ 1.. = self[id].shared().registry.tally().open {
                paced.entry(self.pacer(id)).or_default().push((plan.end_at, open, id));
            }
        }
        for &id in &ids {
            let pace = self[id].pace.take();
            if let Some(backlog) = paced.remove(&id) {
                let mut pace = pace.unwrap_or(Pace::starting(now));
                budget -= self.close_paced(&mut pace, backlog, budget, now, effects);
                self[id].pace = Some(pace);
                next = next.min(if budget == 0 { now } else { now + pace::STEP });
            }
        }

        for &id in ids.iter().rev() {
            self.finish_if_empty(id, now, effects);
        }
        self.settle(top, effects);
        (!self[top].is_finished()).then_some(next)
    }

    /// The scope whose pace this one shares.
    fn pacer(&self, id: Id) -> Id {
        let sets_pace =
            |&id: &Id| self[id].order.is_some() || self[id].shared().policy.own.spread.is_some();
        self.lineage(id).find(sets_pace).unwrap_or(id)
    }

    fn close_paced(
        &self,
        pace: &mut Pace,
        mut backlog: Vec<Backlog>,
        budget: usize,
        now: Instant,
        effects: &mut Effects,
    ) -> usize {
        backlog.sort_by_key(|&(end, ..)| end);
        let due = pace.due(backlog.iter().map(|&(end, open, _)| (end, open)), now).min(budget);
        let mut closed = 0;
        for (.., id) in backlog {
            if closed < due {
                closed += self[id].shared().registry.close(
                    due - closed,
                    Reason::Closed,
                    &mut effects.wakers,
                );
            }
        }
        pace.spend(closed);
        closed
    }

    /// Finishes the scope if it is empty, and then any parent that was waiting only for it.
    pub(super) fn settle(&mut self, id: Id, effects: &mut Effects) {
        let mut next = Some(id);
        while let Some(id) = next.filter(|&id| self[id].stage >= Stage::Draining) {
            self.finish_if_empty(id, driver::now(), effects);
            next = self[id].parent.filter(|_| self[id].is_finished());
        }
    }

    fn finish_if_empty(&mut self, id: Id, now: Instant, effects: &mut Effects) {
        let node = &self[id];
        let Some(plan) = node.plan else { return };
        if (Stage::Draining..plan.last_stage()).contains(&node.stage)
            && node.unfinished_children == 0
            && node.shared().registry.tally().open == 0
        {
            self.set_stage(id, plan.last_stage(), now, effects);
        }
    }

    pub(super) fn set_stage(&mut self, id: Id, stage: Stage, now: Instant, effects: &mut Effects) {
        let (old, was_finished) = (self[id].stage, self[id].is_finished());
        if stage == old {
            return;
        }
        if old < Stage::Draining && stage >= Stage::Draining {
            self.start_counting(id);
        }
        self[id].shared().registry.set_door(match stage {
            Stage::Running | Stage::Unready => Door::Open,
            Stage::Starting | Stage::Draining => Door::Shut,
            Stage::Closing | Stage::Drained | Stage::Stopped => Door::Sealed,
        });

        let node = &mut self[id];
        node.stage = stage;
        let is_finished = node.is_finished();
        node.finished_at = is_finished.then_some(now);
        if is_finished {
            // A latecomer may have got in between the count and the sealing of the door.
            node.shared().registry.close(usize::MAX, Reason::Closed, &mut effects.wakers);
            self.publish(id, now);
        }
        if let Some(parent) = self[id].parent {
            self[parent].unfinished_children += usize::from(was_finished);
            self[parent].unfinished_children -= usize::from(is_finished);
        }

        let node = &self[id];
        node.shared().changed.fire(&mut effects.wakers);
        effects.logs.push(Log::Stage {
            scope: node.shared().policy.name.clone(),
            stage,
            open: self.total(id).open,
            leads: node.order.is_some() || node.parent.is_none(),
        });
    }
}

fn reason(plan: Plan) -> Reason {
    if plan.strength == Strength::Force { Reason::Forced } else { Reason::Closed }
}
