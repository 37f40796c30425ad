//! The future of a report.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use crate::registry::{Listener, poll_budget};
use crate::scope::{ReportCell, Scope, ShutdownReport};
use crate::stream::current::AwaitingStop;

/// A future of the report of a [shutdown](crate::ShutdownManager::shutdown) or a
/// [drain](crate::ShutdownManager::drain).
///
/// # Cancel safety
///
/// Dropping it, polled or not, does not affect the stop.
#[derive(Clone)]
pub struct Shutdown {
    /// This keeps the scope in its tree, so that a parent's shutdown still reaches it.
    scope: Scope,
    report: Arc<ReportCell>,
    filled: Listener,
    /// Whether it comes from the call that ordered the stop. Work often races one that only watches
    /// against a job, and that job must keep its grace period.
    is_order: bool,
    awaiting: Option<Arc<AwaitingStop>>,
}

impl Shutdown {
    pub(super) fn new(scope: &Scope, report: Arc<ReportCell>, is_order: bool) -> Self {
        Self { scope: scope.clone(), filled: report.listen(), report, is_order, awaiting: None }
    }
}

impl Future for Shutdown {
    type Output = ShutdownReport;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<ShutdownReport> {
        let Self { scope, report, filled, is_order, awaiting } = self.get_mut();
        let Poll::Ready(report) = report.poll(filled, cx) else {
            if *is_order {
                awaiting.get_or_insert_with(|| Arc::new(AwaitingStop::new(scope)));
            }
            return Poll::Pending;
        };
        *awaiting = None;
        ready!(poll_budget(cx));
        Poll::Ready(report)
    }
}

impl fmt::Debug for Shutdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shutdown").field("scope", &self.scope.policy().name).finish_non_exhaustive()
    }
}
