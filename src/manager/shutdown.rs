//! The future of a report.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::registry::Listener;
use crate::scope::{ReportCell, Scope, ShutdownReport};

/// A future of the report of a [shutdown](crate::ShutdownManager::shutdown) or a
/// [drain](crate::ShutdownManager::drain).
///
/// # Cancel safety
///
/// It only watches. Dropping it, polled or not, changes nothing.
#[derive(Clone)]
pub struct Shutdown {
    /// This keeps the scope in its tree, so that a parent's shutdown still reaches it.
    scope: Scope,
    report: Arc<ReportCell>,
    filled: Listener,
}

impl Shutdown {
    pub(super) fn new(scope: &Scope, report: Arc<ReportCell>) -> Self {
        Self { scope: scope.clone(), filled: report.listen(), report }
    }
}

impl Future for Shutdown {
    type Output = ShutdownReport;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<ShutdownReport> {
        let Self { report, filled, .. } = self.get_mut();
        report.poll(filled, cx)
    }
}

impl fmt::Debug for Shutdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shutdown").field("scope", &self.scope.policy().name).finish_non_exhaustive()
    }
}
