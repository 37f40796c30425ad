//! What a scope is told about the end of its shutdown, by those who wait for it and those who give up.

#![cfg_attr(not(all(feature = "http", feature = "lifecycle")), allow(dead_code))]

use std::{mem, slice};

use super::handle::Scope;
use super::notes::{Flush, Notes};
use super::report::ShutdownReport;
use super::shared::Shared;
use super::tree::Tree;
use crate::registry::Waiting;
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
        let report = self.report();
        self.note_out_of_time(&report.waiting);
        self.note(|notes| notes.abandoned.add_requests_of(&report.abandoned));
    }
}

impl Scope {
    pub(crate) fn log_progress(&self) {
        self.update(Tree::log_progress);
    }

    /// A server or a lifecycle will flush this scope, so its shutdown is not the end, nor that of a parent.
    pub(crate) fn expect_flush(&self) {
        for scope in self.shared().lineage() {
            let mut flush = scope.flush.lock();
            if *flush == Flush::NotExpected {
                *flush = Flush::Expected;
            }
        }
    }

    /// Says that the caller waits for the scope's work, until it takes the last report.
    pub(crate) fn begin_flush(&self) -> Flushing {
        let mut flush = self.shared().flush.lock();
        *flush = match *flush {
            Flush::UnderWay(others) => Flush::UnderWay(others + 1),
            _ => Flush::UnderWay(1),
        };
        Flushing(self.clone())
    }

    /// Whether nobody waits any longer for the scope's work. With no server or lifecycle, a caller of
    /// `released` may be waiting, unless all that is held is the `just_taken` tickets.
    pub(crate) fn is_stop_over(&self, just_taken: u64) -> bool {
        if self.shared().stage() != Stage::Stopped {
            return false;
        }
        let flush = |scope: &Shared| *scope.flush.lock();
        match self.shared().lineage().map(flush).find(|flush| *flush != Flush::NotExpected) {
            Some(flush) => flush == Flush::Over,
            None => self.held() <= just_taken,
        }
    }
}

/// One server's or lifecycle's wait for the end of a scope's shutdown.
pub(crate) struct Flushing(Scope);

impl Flushing {
    /// The report as it stands, with the notes, and with the time since the shutdown began. Whatever is
    /// unfinished now is abandoned.
    pub(crate) fn last_report(self) -> ShutdownReport {
        let scope = self.0.clone();
        // This comes first, so that a task that the report misses is warned of.
        drop(self);
        let mut report = ShutdownReport { is_last: true, ..scope.report() };
        let notes = scope.shared().notes.lock().clone().unwrap_or_default();
        let left = mem::replace(&mut report.waiting, notes.out_of_time);
        Waiting::add_to(&mut report.waiting, &left);
        report.abandoned.add_requests_of(&notes.abandoned);
        if let Some(plan) = scope.status().plan {
            report.elapsed = driver::now() - plan.began;
        }
        report
    }
}

impl Drop for Flushing {
    fn drop(&mut self) {
        let mut flush = self.0.shared().flush.lock();
        *flush = match *flush {
            Flush::UnderWay(all @ 2..) => Flush::UnderWay(all - 1),
            _ => Flush::Over,
        };
    }
}
