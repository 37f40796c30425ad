//! The future of a report.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::ShutdownManager;
use crate::registry::Listener;
use crate::scope::{ReportCell, ShutdownReport};

/// A future of the report of a [shutdown](ShutdownManager::shutdown) or a
/// [drain](ShutdownManager::drain).
///
/// # Cancel safety
///
/// It only watches. Dropping it, polled or not, changes nothing.
#[derive(Clone, Debug)]
pub struct Shutdown {
    /// Keeps the scope in its tree, so that a parent's shutdown still reaches it.
    manager: ShutdownManager,
    begun: Listener,
    report: Arc<ReportCell>,
}

impl Shutdown {
    pub(crate) fn new(manager: &ShutdownManager, report: Arc<ReportCell>) -> Self {
        Self { manager: manager.clone(), begun: report.on_begun(), report }
    }
}

impl Future for Shutdown {
    type Output = ShutdownReport;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<ShutdownReport> {
        if !self.report.is_begun() {
            ready!(self.begun.poll_fired(cx));
        }
        if self.report.get().is_none() {
            self.manager.as_scope().continue_report(&self.report);
        }
        let Some(report) = self.report.get() else {
            // The report of many scopes takes several steps. Other tasks get a turn between them.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        };
        Poll::Ready(report.clone())
    }
}
