//! What a scope can be told, and what it can be asked about the scopes below it.
//!
//! Each of these releases the tree's lock between steps, however much there is to do.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::handle::Shared;
use super::tree::{Due, Nodes, Overrides, Step};
use super::{ControlError, ReportCell, Scope, ShutdownReport};
use crate::registry::Listener;
use crate::schedule::backlog::Backlog;
use crate::schedule::driver;
use crate::schedule::plan::{Strength, Timing};

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// How many steps' worth of scopes an order visits before it leaves the rest to its timer.
const STEPS_BY_CALLER: usize = 4;

/// What turns a signal into a shutdown. A tree has one kind, or signals would bypass the order of
/// a lifecycle's phases.
#[cfg(feature = "signal")]
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trigger {
    Manager,
    #[cfg(feature = "lifecycle")]
    Lifecycle,
}

impl Scope {
    /// Begins or tightens a stop, and returns where its report will be. A stop that takes no time is
    /// complete when this returns.
    pub(crate) fn order(&self, strength: Strength, timing: Timing) -> Arc<ReportCell> {
        let (tree, id) = (&self.shared.tree, self.shared.id);
        let (cell, serial, now) = tree.update(|nodes, step| {
            let cell = nodes.report_cell(id, strength, step);
            (cell, nodes.order(id, strength, timing, step), step.now())
        });
        let Some(serial) = serial else { return cell };

        let is_immediate = self.status().plan.is_some_and(|plan| plan.end_at <= now);
        let (mut full_steps, mut backlog) = (0, Backlog::default());
        let next = loop {
            let (next, wakers) = tree.take_turn(|nodes, step| {
                let next = nodes.carry_out(self, serial, step);
                full_steps += usize::from(step.is_out_of_visits() && !is_immediate);
                (next, step.take_wakers_if_full())
            });
            backlog.wake(wakers);
            if next != Some(Due::Now) || full_steps == STEPS_BY_CALLER {
                break next;
            }
        };
        if next.is_some() {
            self.start_timer(serial, now + PROGRESS_EVERY);
        } else if cell.is_begun() {
            self.complete(&cell);
        }
        cell
    }

    fn start_timer(&self, serial: u64, mut progress_at: Instant) {
        let scope = self.uncounted();
        driver::drive(self.changed(), move || {
            scope.shared.tree.take_turn(|nodes, step| {
                let (next, now) = (nodes.carry_out(&scope, serial, step)?, step.now());
                let is_late = now >= progress_at + PROGRESS_EVERY;
                if now >= progress_at && nodes.log_progress(scope.shared.id, is_late, step) {
                    progress_at = now + PROGRESS_EVERY;
                }
                Some(match next {
                    Due::Now => now,
                    Due::At(at) => at.min(progress_at),
                    Due::Never => progress_at,
                })
            })
        });
    }

    pub(crate) fn resume(&self) -> Result<(), ControlError> {
        self.until_some(|nodes, step| nodes.resume(self.shared.id, step))?;
        self.pass_down();
        Ok(())
    }

    pub(crate) fn set_hand_over(&self, address: Option<Arc<str>>) {
        self.change(|own| own.hand_over = address);
    }

    /// Sets the stage that the scope is in, instead of running, while no stop is under way.
    #[cfg(feature = "lifecycle")]
    pub(crate) fn set_base_stage(&self, stage: Option<crate::schedule::plan::Stage>) {
        self.change(|own| own.base_stage = stage);
    }

    fn change(&self, change: impl FnOnce(&mut Overrides)) {
        self.shared.tree.update(|nodes, step| nodes.change(self.shared.id, change, step));
        self.pass_down();
    }

    /// Returns when every scope below has heard of a change.
    fn pass_down(&self) {
        self.until_some(|nodes, step| {
            (nodes.advance(self.shared.id, step) != Due::Now).then_some(())
        });
    }

    /// Returns false if the tree has the other kind of trigger.
    #[cfg(feature = "signal")]
    pub(crate) fn claim(&self, trigger: Trigger) -> bool {
        *self.shared.tree.trigger.get_or_init(|| trigger) == trigger
    }

    /// What [`Self::claim`] would return now.
    #[cfg(feature = "signal")]
    pub(crate) fn may_claim(&self, trigger: Trigger) -> bool {
        self.shared.tree.trigger.get().is_none_or(|claimed| *claimed == trigger)
    }

    /// Where the report of the scope's shutdown is, or will be.
    pub(crate) fn stopped(&self) -> Arc<ReportCell> {
        let Shared { tree, id, .. } = &*self.shared;
        tree.update(|nodes, step| nodes.report_cell(*id, Strength::Shutdown, step))
    }

    pub(crate) fn report(&self) -> ShutdownReport {
        let cell = self.shared.tree.update(|nodes, step| nodes.live_report(self.shared.id, step));
        self.complete(&cell).clone()
    }

    fn complete<'a>(&self, begun: &'a Arc<ReportCell>) -> &'a ShutdownReport {
        loop {
            match begun.get() {
                Some(report) => return report,
                None => self.continue_report(begun),
            }
        }
    }

    /// Takes a step towards a report that has been begun.
    pub(crate) fn continue_report(&self, cell: &Arc<ReportCell>) {
        self.shared.tree.take_turn(|nodes, step| nodes.continue_report(cell, step));
    }

    /// How many streams and permits are held in and below the scope.
    pub(crate) fn held(&self) -> u64 {
        let id = self.shared.id;
        self.until_some(|nodes, step| nodes.count(id, step).then(|| nodes.held(id)))
    }

    /// `None` if there was a moment during this call when nothing in or below the scope was held.
    /// Otherwise a listener that fires when it is worth asking again.
    pub(crate) fn watch_held(&self) -> Option<Listener> {
        let id = self.shared.id;
        self.until_some(|nodes, step| {
            let is_exact = nodes.count(id, step);
            // A count above zero need not be exact, since its fall to zero is never missed.
            match nodes.held(id) {
                0 => is_exact.then_some(None),
                _ => Some(Some(nodes.on_release(id))),
            }
        })
    }

    fn until_some<T>(&self, mut take_step: impl FnMut(&mut Nodes, &mut Step) -> Option<T>) -> T {
        loop {
            if let Some(result) = self.shared.tree.take_turn(&mut take_step) {
                return result;
            }
        }
    }
}
