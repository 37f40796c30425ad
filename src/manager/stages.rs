//! A stream of a manager's stages.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::stream::{FusedStream, Stream};
use tokio::time::Instant;

use crate::registry::{Listener, poll_budget};
use crate::schedule::plan::Stage;
use crate::scope::{Notice, Scope};

/// The stream from [`ShutdownManager::stages`](crate::ShutdownManager::stages).
///
/// # Cancel safety
///
/// Taking its next item is cancel safe.
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct Stages {
    scope: Scope,
    changed: Listener,
    /// The stage and the deadline last yielded.
    told: Option<(Stage, Option<Instant>)>,
}

impl Stages {
    pub(super) fn new(scope: &Scope) -> Self {
        Self { scope: scope.clone(), changed: scope.changed(), told: None }
    }
}

impl Stream for Stages {
    type Item = Notice;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Notice>> {
        while !self.is_terminated() {
            // The first notice is ready at once, so a loop over new streams could starve the runtime.
            ready!(if self.told.is_some() { self.changed.poll_fired(cx) } else { poll_budget(cx) });
            self.changed.rearm();
            let status = self.scope.status();
            let deadline = status.plan.filter(|_| status.stage < Stage::Closing);
            let latest = (status.stage, deadline.map(|plan| plan.close_at));
            if self.told.replace(latest) != Some(latest) {
                return Poll::Ready(Some(Notice::of(status)));
            }
        }
        Poll::Ready(None)
    }
}

impl FusedStream for Stages {
    fn is_terminated(&self) -> bool {
        matches!(self.told, Some((Stage::Stopped, _)))
    }
}
