//! When reports are written, and how they reach those who wait for them.
//!
//! A report visits every scope below its own, so it is written only for a scope that has been asked
//! for one. It is begun the moment that the scope finishes. If one step is not enough, whoever
//! waits for it takes the others.

use std::sync::{Arc, OnceLock};

use super::draft::Draft;
use super::{Id, Node, Nodes, Step};
use crate::registry::{Event, Listener};
use crate::schedule::plan::{Stage, Strength};
use crate::scope::ShutdownReport;
use crate::sync::{AtomicBool, Ordering};

/// Where one report will be, for any number of waiters.
#[derive(Debug, Default)]
pub(crate) struct ReportCell {
    report: OnceLock<ShutdownReport>,
    is_begun: AtomicBool,
    begun: Arc<Event>,
}

impl ReportCell {
    pub(crate) fn get(&self) -> Option<&ShutdownReport> {
        self.report.get()
    }

    /// Whether it is written, or waits for [`Scope::continue_report`](crate::scope::Scope).
    pub(crate) fn is_begun(&self) -> bool {
        // Relaxed: it is set before `begun` fires, and whoever acts on it takes the tree's lock.
        self.is_begun.load(Ordering::Relaxed)
    }

    /// Call it before [`Self::is_begun`].
    pub(crate) fn on_begun(&self) -> Listener {
        self.begun.listen()
    }
}

#[derive(Default)]
pub(super) struct ReportCells {
    drained: Arc<ReportCell>,
    stopped: Arc<ReportCell>,
}

/// A report that needs more steps, and the cells that it is for.
pub(super) struct Unfinished {
    draft: Draft,
    cells: Vec<Arc<ReportCell>>,
}

impl Node {
    pub(super) fn forget_drain_report(&mut self, step: &mut Step) {
        step.old_reports.extend(self.reports.as_mut().map(|it| std::mem::take(&mut it.drained)));
    }
}

impl Nodes {
    /// Where the report of a stop of this strength is, or will be.
    pub(in crate::scope) fn report_cell(
        &mut self,
        id: Id,
        strength: Strength,
        step: &mut Step,
    ) -> Arc<ReportCell> {
        self.catch_up(id, step);
        let cells = self[id].reports.get_or_insert_default();
        let cell = if strength == Strength::Drain { &cells.drained } else { &cells.stopped };
        let cell = cell.clone();
        self.begin_final_reports(id, step);
        cell
    }

    /// Begins a report of things as they stand.
    pub(in crate::scope) fn live_report(&mut self, id: Id, step: &mut Step) -> Arc<ReportCell> {
        self.catch_up(id, step);
        let cell = Arc::<ReportCell>::default();
        self.begin_report(id, vec![cell.clone()], step);
        cell
    }

    /// If the scope has finished, begins the reports that have been asked for.
    pub(super) fn begin_final_reports(&mut self, id: Id, step: &mut Step) {
        let node = &self[id];
        let Some(cells) = node.reports.as_ref().filter(|_| node.is_finished()) else { return };
        let stopped = (node.stage == Stage::Stopped).then_some(&cells.stopped);
        let cells = stopped.into_iter().chain([&cells.drained]).filter(|cell| !cell.is_begun());
        self.begin_report(id, cells.cloned().collect(), step);
    }

    /// Takes a step of the report of a drain that is being resumed. Returns whether it is written.
    pub(super) fn report_interrupted_drain(&mut self, id: Id, step: &mut Step) -> bool {
        let cell = self.report_cell(id, Strength::Drain, step);
        if cell.is_begun() {
            self.continue_report(&cell, step);
        } else {
            self.begin_report(id, vec![cell.clone()], step);
        }
        cell.get().is_some()
    }

    fn begin_report(&mut self, id: Id, cells: Vec<Arc<ReportCell>>, step: &mut Step) {
        if cells.is_empty() {
            return;
        }
        let draft = Draft::new(id, &self[id], step.now());
        self.write(Unfinished { draft, cells: cells.clone() }, step);
        for cell in cells {
            cell.is_begun.store(true, Ordering::Relaxed);
            cell.begun.fire(&mut step.wakers);
        }
    }

    pub(in crate::scope) fn continue_report(&mut self, cell: &Arc<ReportCell>, step: &mut Step) {
        let is_for_cell = |it: &Unfinished| it.cells.iter().any(|own| Arc::ptr_eq(own, cell));
        if let Some(index) = self.unfinished_reports.iter().position(is_for_cell) {
            let unfinished = self.unfinished_reports.swap_remove(index);
            self.write(unfinished, step);
        }
    }

    fn write(&mut self, mut unfinished: Unfinished, step: &mut Step) {
        let Some(report) = unfinished.draft.write(self, step) else {
            return self.unfinished_reports.push(unfinished);
        };
        for cell in unfinished.cells {
            cell.report.get_or_init(|| report.clone());
        }
    }

    /// Keeps unfinished reports right when a scope is removed between two of their steps.
    pub(super) fn remove_from_drafts(&mut self, id: Id) {
        let mut reports = std::mem::take(&mut self.unfinished_reports);
        // Whoever waits for a report has a handle to its scope, so nobody waits for these.
        reports.retain(|it| it.draft.top != id);
        reports.iter_mut().for_each(|it| it.draft.note_removal(id, &self[id]));
        self.unfinished_reports = reports;
    }
}
