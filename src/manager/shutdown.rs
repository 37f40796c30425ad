//! The future of a report.

use std::pin::Pin;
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
    _manager: ShutdownManager,
    changed: Listener,
    report: ReportCell,
}

impl Shutdown {
    pub(crate) fn new(manager: &ShutdownManager, report: ReportCell) -> Self {
        Self { _manager: manager.clone(), changed: manager.as_scope().changed(), report }
    }
}

impl Future for Shutdown {
    type Output = ShutdownReport;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<ShutdownReport> {
        loop {
            if let Some(report) = self.report.get() {
                return Poll::Ready(report.clone());
            }
            ready!(self.changed.poll_fired(cx));
            self.changed.rearm();
        }
    }
}
