//! What a scope can be told and asked.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::effects::Log;
use super::{Effects, Id, Nodes, ReportCell, Scope, Status};
use crate::registry::Listener;
use crate::schedule::driver;
use crate::schedule::plan::{self, Plan, Stage, Strength, Timing};
use crate::scope::{ControlError, ShutdownReport};

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

impl Scope {
    /// Begins or tightens a stop, and returns where its report will be. Whatever is due at once is
    /// done before this returns.
    pub(crate) fn order(&self, strength: Strength, timing: Timing) -> ReportCell {
        let (id, now) = (self.shared.id, driver::now());
        let (cell, epoch, mut next) = self.shared.tree.update(|nodes, effects| {
            let node = &mut nodes[id];
            let cell = if strength == Strength::Drain { &node.drained } else { &node.stopped };
            let cell = cell.clone();
            let new = Plan::new(strength, timing, node.plan, now);
            let order = Some(node.order.map_or(new, |old| old.merge(new)));
            if order == node.order {
                return (cell, node.epoch, None);
            }
            node.order = order;
            node.epoch += 1;
            node.shared().changed.fire(&mut effects.wakers);
            nodes.refresh(id, now, effects);
            (cell, nodes[id].epoch, nodes.advance(id, now, effects))
        });
        while next.is_some_and(|next| next <= now) {
            next = self.shared.tree.update(|nodes, effects| nodes.step(id, epoch, effects));
        }
        if next.is_some() {
            self.drive(epoch, now + PROGRESS_EVERY);
        }
        cell
    }

    fn drive(&self, epoch: u64, mut progress_at: Instant) {
        let (tree, id) = (self.shared.tree.clone(), self.shared.id);
        driver::drive(self.changed(), move || {
            tree.update(|nodes, effects| {
                let next = nodes.step(id, epoch, effects)?;
                let now = driver::now();
                if now >= progress_at {
                    effects.logs.extend(nodes.progress(id, now));
                    progress_at = now + PROGRESS_EVERY;
                }
                Some(next.min(progress_at))
            })
        });
    }

    pub(crate) fn resume(&self) -> Result<(), ControlError> {
        self.shared.tree.update(|nodes, effects| {
            let node = &nodes[self.shared.id];
            if (Status { stage: node.stage, plan: node.plan }).is_shutting_down() {
                return Err(ControlError::ShutDown);
            }
            if node.parent.is_some_and(|parent| nodes[parent].plan.is_some()) {
                return Err(ControlError::ParentDraining);
            }
            let node = &mut nodes[self.shared.id];
            node.order = None;
            node.own.hand_over = None;
            nodes.refresh(self.shared.id, driver::now(), effects);
            Ok(())
        })
    }

    pub(crate) fn set_hand_over(&self, address: Option<Arc<str>>) {
        self.shared.tree.update(|nodes, effects| {
            nodes[self.shared.id].own.hand_over = address;
            nodes.refresh(self.shared.id, driver::now(), effects);
        });
    }

    /// Sets the stage that the scope is in, instead of running, while no stop is under way.
    #[cfg(feature = "lifecycle")]
    pub(crate) fn set_base_stage(&self, stage: Option<Stage>) {
        self.shared.tree.update(|nodes, effects| {
            nodes[self.shared.id].own.base_stage = stage;
            nodes.refresh(self.shared.id, driver::now(), effects);
        });
    }

    /// Returns false if the tree has the other kind of trigger.
    #[cfg(feature = "signal")]
    pub(crate) fn claim(&self, trigger: super::Trigger) -> bool {
        *self.shared.tree.0.lock().trigger.get_or_insert(trigger) == trigger
    }

    /// What [`Self::claim`] would return now.
    #[cfg(feature = "signal")]
    pub(crate) fn may_claim(&self, trigger: super::Trigger) -> bool {
        self.shared.tree.0.lock().trigger.is_none_or(|claimed| claimed == trigger)
    }

    // The rest are asked through a handle or a ticket, either of which keeps the node.

    pub(crate) fn status(&self) -> Status {
        let nodes = self.shared.tree.0.lock();
        Status { stage: nodes[self.shared.id].stage, plan: nodes[self.shared.id].plan }
    }

    #[cfg(feature = "lifecycle")]
    pub(crate) fn depth(&self) -> usize {
        self.shared.tree.0.lock()[self.shared.id].depth
    }

    pub(crate) fn stopped(&self) -> ReportCell {
        self.shared.tree.0.lock()[self.shared.id].stopped.clone()
    }

    pub(crate) fn report(&self) -> ShutdownReport {
        self.shared.tree.0.lock().report(self.shared.id, driver::now())
    }

    pub(crate) fn held(&self) -> u64 {
        self.shared.tree.0.lock().total(self.shared.id).held
    }

    pub(crate) fn watch_held(&self) -> Option<Listener> {
        self.shared.tree.0.lock().watch_held(self.shared.id)
    }
}

impl Nodes {
    /// One step of an order, unless it has been replaced or its scope removed.
    fn step(&mut self, id: Id, epoch: u64, effects: &mut Effects) -> Option<Instant> {
        self.by_id.get(&id).filter(|node| node.epoch == epoch)?;
        self.advance(id, driver::now(), effects)
    }

    fn progress(&self, id: Id, now: Instant) -> Option<Log> {
        let (node, plan) = (&self[id], self[id].plan?);
        let deadline = if node.stage == Stage::Closing { plan.end_at } else { plan.close_at };
        Some(Log::Progress {
            scope: node.shared().policy.name.clone(),
            stage: node.stage,
            open: self.total(id).open,
            elapsed: now - plan.began,
            left: plan::time_left(deadline, now),
        })
    }
}
