//! Giving, carrying out and withdrawing a scope's own orders.

use super::node::{Order, Stop};
use super::step::Log;
use super::{Due, Id, Nodes, Overrides, Step};
use crate::schedule::plan::{self, Plan, Stage, Strength, Timing};
use crate::scope::{ControlError, Scope};

impl Nodes {
    /// Returns the order's serial number, unless it adds nothing to an earlier one.
    pub(in crate::scope) fn order(
        &mut self,
        id: Id,
        strength: Strength,
        timing: Timing,
        step: &mut Step,
    ) -> Option<u64> {
        let serial = self.new_serial();
        let node = &mut self[id];
        let new = Plan::new(strength, timing, node.plan(), step.now());
        let old = node.order().map(|order| order.plan);
        let plan = old.map_or(new, |old| old.merge(new));
        if old == Some(plan) {
            return None;
        }
        let stop = node.stop.get_or_insert_with(|| Stop::new(plan, id));
        stop.order = Some(Box::new(Order { plan, serial }));
        node.shared().published.fire_changed(&mut step.wakers);
        self.warn_of_clipping = true;
        // For the log, which says how many streams are open.
        self.count(id, step);
        self.tell_children(id);
        self.refresh(id, step);
        Some(serial)
    }

    /// Takes a step of an order, and returns when to take the next. `None` if it is complete, or has
    /// been replaced or withdrawn, or its scope removed.
    pub(in crate::scope) fn carry_out(
        &mut self,
        scope: &Scope,
        serial: u64,
        step: &mut Step,
    ) -> Option<Due> {
        let id = scope.shared.id;
        if !self.contains(scope) || self[id].order()?.serial != serial {
            return None;
        }
        self.catch_up(id, step);
        // So that a pace allows for streams that have left by themselves.
        if self[id].due != Due::Now && self[id].plan()?.end_at > step.now() {
            self.count(id, step);
        }
        let due = self.advance(id, step);
        (due != Due::Never || !self[id].is_finished()).then_some(due)
    }

    /// Returns false if it needs more steps to count the open streams, and `must` is false.
    pub(in crate::scope) fn log_progress(&mut self, id: Id, must: bool, step: &mut Step) -> bool {
        if !self.count(id, step) && !must {
            return false;
        }
        let (node, now) = (&self[id], step.now());
        step.logs.extend(node.plan().filter(|_| !node.is_finished()).map(|plan| {
            let deadline = if node.stage == Stage::Closing { plan.end_at } else { plan.close_at };
            Log::Progress {
                scope: node.name().clone(),
                stage: node.stage,
                open: node.total().open,
                elapsed: now - plan.began,
                left: plan::time_left(deadline, now),
            }
        }));
        true
    }

    /// `None` if it needs more steps to write the drain's report first.
    pub(in crate::scope) fn resume(
        &mut self,
        id: Id,
        step: &mut Step,
    ) -> Option<Result<(), ControlError>> {
        self.catch_up(id, step);
        let node = &self[id];
        if node.plan().is_some_and(|plan| plan.strength > Strength::Drain) {
            return Some(Err(ControlError::ShutDown));
        }
        if node.parent.is_some_and(|parent| self[parent].stop.is_some()) {
            return Some(Err(ControlError::ParentDraining));
        }
        if node.stop.is_some() {
            self.report_interrupted_drain(id, step).then_some(())?;
        }
        self[id].stop.iter_mut().for_each(|stop| stop.order = None);
        self.change(id, |own| own.hand_over = None, step);
        Some(Ok(()))
    }

    pub(in crate::scope) fn change(
        &mut self,
        id: Id,
        change: impl FnOnce(&mut Overrides),
        step: &mut Step,
    ) {
        self.catch_up(id, step);
        change(self[id].overrides.get_or_insert_default());
        // For the log, if the stage changes.
        self.count(id, step);
        self.refresh(id, step);
    }
}
