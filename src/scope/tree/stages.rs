//! Which stage one scope is in, given its parent, its own order and the clock.

use std::mem;

use super::node::Stop;
use super::step::Log;
use super::{Id, Node, Nodes, Step};
use crate::registry::Reason;
use crate::schedule::plan::{Plan, Stage};
use crate::scope::Status;
use crate::sync::Ordering;

impl Nodes {
    /// Gives a new scope its parent's stage, except that under a drain it has nothing to wait for.
    pub(super) fn join_parent(&mut self, id: Id, step: &mut Step) {
        self.warn_of_clipping = true;
        let period = self.inherit(id, step);
        let node = &self[id];
        let parent_is_open = node.parent.is_some_and(|parent| self[parent].stage.is_open());
        let stage = match node.plan() {
            None => node.base_stage.unwrap_or(Stage::Running),
            Some(_) if parent_is_open => Stage::Unready,
            Some(plan) => plan.last_stage(),
        };
        self.set_stage(id, stage, period, step);
        self.reschedule(id);
    }

    /// Fetches any change that is on its way down to this scope.
    pub(in crate::scope) fn catch_up(&mut self, id: Id, step: &mut Step) {
        if self.passing_down == 0 {
            return;
        }
        let lineage: Vec<_> = std::iter::successors(Some(id), |&id| self[id].parent).collect();
        for pair in lineage.windows(2).rev() {
            if self[pair[1]].cursor().is_some_and(|cursor| cursor <= pair[0]) {
                self.refresh(pair[0], step);
            }
        }
    }

    /// Works out the scope's plan and stage afresh. Its parent must be up to date.
    pub(super) fn refresh(&mut self, id: Id, step: &mut Step) {
        let period = self.inherit(id, step);
        let stage = self[id].stage_due(step);
        self.set_stage(id, stage, period, step);
        self.finish_if_empty(id, step);
        self.reschedule(id);
    }

    /// Merges what the scope was told with what its parent was. Returns a period of counting that
    /// begins for it now, if there is one.
    fn inherit(&mut self, id: Id, step: &mut Step) -> Option<u64> {
        let node = &self[id];
        let parent = node.parent.map(|parent| &self[parent]);
        let (own, policy) = (node.overrides.as_deref(), node.scope.policy());

        let bases = [own.and_then(|own| own.base_stage), parent.and_then(|it| it.base_stage)];
        let base_stage = bases.into_iter().flatten().min();
        let hand_over = own.and_then(|own| own.hand_over.clone());
        let hand_over = hand_over.or_else(|| parent?.shared().published.hand_over());
        let mut changed = node.shared().published.set_hand_over(hand_over);

        let above = parent.and_then(|parent| parent.stop.as_deref());
        let spread = policy.timing().spread.unwrap_or_default();
        let inherited = above.map(|above| above.plan.for_scope(policy.own, spread));
        let ordered = node.order().map(|order| order.plan);
        let plan = ordered.into_iter().chain(inherited.map(|it| it.0)).reduce(Plan::merge);
        let follows = ordered.is_none() && policy.own.spread.is_none();
        let pacer = above.filter(|_| follows).map_or(id, |above| above.pacer);
        let periods: Vec<_> = parent.into_iter().flat_map(Node::period_serials).collect();

        let is_newly_clipped = node.stop.is_none() && inherited.is_some_and(|it| it.1);
        if is_newly_clipped && mem::take(&mut self.warn_of_clipping) {
            step.logs.push(Log::Clipped { scope: self[id].name().clone() });
        }
        changed |= mem::replace(&mut self[id].base_stage, base_stage) != base_stage;
        changed |= self.set_plan(id, plan, pacer, step);

        let mut begun = None;
        if let Some(stop) = &mut self[id].stop {
            let (before, own) = (stop.periods.len(), stop.own_period);
            stop.periods.retain(|it| periods.contains(&it.serial) || Some(it.serial) == own);
            changed |= stop.periods.len() != before;
        }
        for serial in periods {
            if self[id].period(Some(serial)).is_none() {
                self.recount(id, step);
                self[id].begin_period(serial);
                begun = Some(serial);
            }
        }
        if changed || begun.is_some() {
            self.tell_children(id);
        }
        begun
    }

    /// Returns whether anything changed.
    fn set_plan(&mut self, id: Id, plan: Option<Plan>, pacer: Id, step: &mut Step) -> bool {
        let node = &mut self[id];
        let before = node.stop.as_ref().map(|stop| (stop.plan, stop.pacer));
        match (plan, &mut node.stop) {
            (Some(plan), Some(stop)) => (stop.plan, stop.pacer) = (plan, pacer),
            (Some(plan), None) => node.stop = Some(Stop::new(plan, pacer)),
            (None, Some(_)) => {
                node.forget_drain_report(step);
                self.leave_pace(id);
                self[id].stop = None;
            }
            (None, None) => {}
        }
        self.update_pace(id);
        before != plan.map(|plan| (plan, pacer))
    }

    /// Finishes the scope if it is empty, and then any ancestor that was waiting only for it.
    pub(super) fn finish_if_empty(&mut self, id: Id, step: &mut Step) {
        let mut next = Some(id);
        while let Some(id) = next {
            let Some(last_stage) = self[id].stage_once_empty() else { return };
            self.recount(id, step);
            if self[id].own.open > 0 {
                return;
            }
            self.set_stage(id, last_stage, None, step);
            self.reschedule(id);
            next = self[id].parent;
        }
    }

    /// Publishes the stage and the plan. If the scope begins to drain, it counts in `period`, or
    /// else in a new one.
    fn set_stage(&mut self, id: Id, stage: Stage, period: Option<u64>, step: &mut Step) {
        let (old, was_finished) = (self[id].stage, self[id].is_finished());
        if old < Stage::Draining && stage >= Stage::Draining {
            let period = period.unwrap_or_else(|| self.begin_own_period(id, step));
            self[id].stop.iter_mut().for_each(|stop| stop.own_period = Some(period));
        }

        let node = &mut self[id];
        node.stage = stage;
        if node.parent.is_none() {
            node.shared().tree.root_is_stopping.store(stage > Stage::Running, Ordering::Relaxed);
        }
        node.shared().published.set_status(Status { stage, plan: node.plan() }, &mut step.wakers);
        if stage == old {
            return;
        }

        let is_finished = node.is_finished();
        if is_finished {
            // A latecomer may have got in since the scope was seen empty.
            node.shared().registry.close(usize::MAX, Reason::Closed, &mut step.wakers);
        }
        if let Some(stop) = &mut node.stop {
            stop.finished_at = is_finished.then(|| step.now());
        }
        if let Some(parent) = node.parent {
            let unfinished = &mut self[parent].children_mut().unfinished;
            *unfinished = *unfinished + usize::from(was_finished) - usize::from(is_finished);
        }
        // This takes each shard's lock, so every admission that it does not see sees the new stage.
        self.recount(id, step);
        self.begin_final_reports(id, step);

        let node = &self[id];
        step.logs.push(Log::Stage {
            scope: node.name().clone(),
            stage,
            open: if is_finished { Some(0) } else { node.exact_total().map(|total| total.open) },
            leads: node.order().is_some() || node.parent.is_none(),
        });
    }

    fn begin_own_period(&mut self, id: Id, step: &mut Step) -> u64 {
        let serial = self.new_serial();
        self.recount(id, step);
        self[id].begin_period(serial);
        self.tell_children(id);
        serial
    }
}

impl Node {
    /// The stage that its plan and the clock call for.
    pub(super) fn stage_due(&self, step: &mut Step) -> Stage {
        match self.plan() {
            None => self.base_stage.unwrap_or(Stage::Running),
            Some(_) if self.is_finished() => self.stage,
            Some(plan) if self.stage.is_open() => plan.stage_at(step.now()),
            // A scope that refuses streams does not reopen for a readiness delay.
            Some(plan) => plan.stage_at(step.now()).max(Stage::Draining),
        }
    }

    /// The stage that it finishes in, if nothing is known to hold it back.
    fn stage_once_empty(&self) -> Option<Stage> {
        let last_stage = self.plan()?.last_stage();
        let children = self.children.as_ref();
        let is_waiting = children.is_some_and(|it| it.unfinished > 0 || it.cursor.is_some());
        // An old count above zero will do: a shard that had open slots says when it has none.
        let is_waiting = is_waiting || self.own.open > 0;
        ((Stage::Draining..last_stage).contains(&self.stage) && !is_waiting).then_some(last_stage)
    }
}
