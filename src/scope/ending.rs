//! What a scope is told about the end of its shutdown, by those who wait for it and those who give up.

#![cfg_attr(not(all(feature = "http", feature = "lifecycle")), allow(dead_code))]

use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, slice};

use super::handle::Scope;
use super::notes::Notes;
use super::report::ShutdownReport;
use super::roster::Listed;
use super::status::LateWork;
use super::tree::Tree;
use crate::registry::{Listener, Waiting};
use crate::schedule::driver;
use crate::schedule::plan::Stage;

/// Notes are kept in each scope, from this one up, that is shutting down.
impl Scope {
    fn note(&self, change: impl Fn(&mut Notes)) {
        for scope in self.shared().lineage().filter(|scope| scope.status().is_shutting_down()) {
            change(scope.notes.lock().get_or_insert_default());
        }
    }

    /// Names these requests in the last report. That does not make the stop unclean.
    pub(crate) fn note_out_of_time(&self, waiting: &[Waiting]) {
        self.note(|notes| _ = Waiting::add_to(&mut notes.out_of_time, waiting));
    }

    /// The request is being given up. That makes the stop unclean, unless it was waiting for its client.
    pub(crate) fn note_abandoned(&self, request: &Waiting) {
        self.note_out_of_time(slice::from_ref(request));
        self.note(|notes| notes.abandoned.add_request(request.clone()));
    }

    /// The requests that are left are about to be cut. Permits and tasks are not, and may yet finish.
    pub(crate) fn note_requests_left(&self) {
        let report = self.report_of_all_work();
        self.note_out_of_time(&report.waiting);
        self.note(|notes| notes.abandoned.add_requests_of(&report.abandoned));
    }
}

/// The last report.
impl Scope {
    /// Unlike other reports, it has the work that awaits the stop, since it is not made for that work.
    fn report_of_all_work(&self) -> ShutdownReport {
        let (snapshot, awaiting) = self.update(|tree, id, turn| {
            let awaiting = Vec::from_iter(tree.roster.awaiting_the_stop(self.shared()).cloned());
            (tree.snapshot(id, turn), awaiting)
        });
        snapshot.report_with(&awaiting)
    }

    /// The report as it stands, with the notes, and with the time since the shutdown began. Whatever is
    /// unfinished now is abandoned.
    pub(crate) fn last_report(&self) -> ShutdownReport {
        let mut report = ShutdownReport { is_last: true, ..self.report_of_all_work() };
        let notes = self.shared().notes.lock().clone().unwrap_or_default();
        let left = mem::replace(&mut report.waiting, notes.out_of_time);
        Waiting::add_to(&mut report.waiting, &left);
        report.abandoned.add_requests_of(&notes.abandoned);
        if let Some(plan) = self.status().plan {
            report.elapsed = driver::now() - plan.began;
        }
        report
    }
}

/// The work that is on the [roster](super::roster), in or below the scope.
impl Scope {
    pub(crate) fn list(&self, why: Listed) -> Listing {
        let key =
            self.update(|tree, id, turn| tree.roster.add(tree.nodes[id].shared.clone(), why, turn));
        Listing { scope: self.clone(), key }
    }

    /// Waits until a stopped scope has no ordinary work with time left, not even any that awaits the stop.
    pub(crate) async fn all_work_ended(&self) {
        while let Some((changed, shortened)) = self.listen_for_the_end_of_work() {
            futures_util::future::select(changed, shortened).await;
        }
    }

    /// Both are read in one turn, so work that trades its ticket for a listing, or back, is always seen.
    fn listen_for_the_end_of_work(&self) -> Option<(Listener, Listener)> {
        self.update(|tree, id, turn| {
            let is_awaited = tree.roster.awaiting_the_stop(self.shared()).next().is_some();
            if is_awaited || tree.nodes[id].status.late_work == LateWork::UnderWay {
                return Some((self.changed(), tree.roster.listen()));
            }
            // Any that is left has outlasted the deadline of its own scope.
            tree.roster.forget_late_tasks(self.shared(), turn);
            None
        })
    }

    /// Waits for the tasks that were spawned after the scope stopped, unless they have been given up on.
    #[cfg(feature = "lifecycle")]
    pub(crate) async fn late_tasks_ended(&self) {
        let listen =
            |tree: &Tree| tree.roster.has_late_tasks(self.shared()).then(|| tree.roster.listen());
        while let Some(shortened) = self.update(|tree, _, _| listen(tree)) {
            shortened.await;
        }
    }

    /// The late tasks so far have had their time, so no later wait is for them. They still run.
    pub(crate) fn give_up_on_late_tasks(&self) {
        self.update(|tree, _, turn| tree.roster.forget_late_tasks(self.shared(), turn));
    }
}

/// Keeps work on the roster until it is dropped. That takes the tree's lock.
pub(crate) struct Listing {
    scope: Scope,
    key: u64,
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.scope.update(|tree, _, turn| tree.roster.remove(self.key, turn));
    }
}

/// Who waits for the end of the shutdown.
impl Scope {
    pub(crate) fn log_progress(&self) {
        self.update(Tree::log_progress);
    }

    /// A server or a lifecycle will flush this scope, so its shutdown is not the end, nor that of a parent.
    pub(crate) fn expect_flush(&self) -> Flushing {
        self.update(|tree, id, _| {
            tree.nodes[id].flushes.own += 1;
            for above in Vec::from_iter(tree.lineage(id).skip(1)) {
                tree.nodes[above].flushes.below += 1;
            }
        });
        Flushing { scope: self.clone(), has_ended: AtomicBool::new(false) }
    }

    /// Whether nobody waits any longer for the scope's work. With no server or lifecycle, a caller of
    /// `released` may be waiting, unless all that is held is the `just_taken` tickets.
    pub(crate) fn is_stop_over(&self, just_taken: u64) -> bool {
        self.shared().stage() == Stage::Stopped
            && self.update(|tree, id, turn| {
                let flushes = || tree.lineage(id).map(|id| tree.nodes[id].flushes);
                if tree.nodes[id].flushes.are_to_come() || flushes().any(|it| it.own > 0) {
                    return false;
                }
                let has_one_ended = flushes().any(|it| it.has_one_ended);
                has_one_ended || tree.held_below(id, turn) <= just_taken
            })
    }
}

/// One server's or lifecycle's promise to wait for the end of a scope's shutdown. Dropping it ends it.
#[derive(Debug)]
#[must_use]
pub(crate) struct Flushing {
    scope: Scope,
    has_ended: AtomicBool,
}

impl Flushing {
    /// Call it before taking the last report, so that a task that the report misses is warned of.
    pub(crate) fn end(&self) {
        // Relaxed is enough, because it only picks the one caller that goes on.
        if self.has_ended.swap(true, Ordering::Relaxed) {
            return;
        }
        self.scope.update(|tree, own, turn| {
            for id in Vec::from_iter(tree.lineage(own)) {
                let node = &mut tree.nodes[id];
                let is_stopped = node.status.stage == Stage::Stopped;
                node.flushes.has_one_ended |= is_stopped;
                if id == own {
                    // The server or the lifecycle says itself that this scope has stopped.
                    node.flushes.own -= 1;
                } else {
                    node.flushes.below -= 1;
                    if is_stopped && !node.flushes.are_to_come() {
                        tree.log_stage(id, turn);
                    }
                }
            }
        });
    }
}

impl Drop for Flushing {
    fn drop(&mut self) {
        self.end();
    }
}
