//! Ways to watch a manager move along its timeline.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::stream::{FusedStream, Stream};
use tokio::time::Instant;

use crate::manager::ShutdownManager;
use crate::registry::Listener;
use crate::report::ShutdownReport;
use crate::schedule::driver;
use crate::schedule::plan::{self, Stage};
use crate::tree::{Link, ReportCell, Status};

/// A manager's stage, and how long its streams had left when the notice was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice {
    stage: Stage,
    time_left: Option<Duration>,
}

impl Notice {
    pub(crate) const CLOSING: Self =
        Self { stage: Stage::Closing, time_left: Some(Duration::ZERO) };

    pub(crate) fn of(Status { stage, plan }: Status) -> Self {
        if stage >= Stage::Closing {
            return Self { stage, ..Self::CLOSING };
        }
        Self {
            stage,
            time_left: plan.and_then(|plan| plan::time_left(plan.close_at, driver::now())),
        }
    }

    /// The stage.
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// The time until open streams begin to be closed. `None` if no stop is under way, or if its
    /// grace period has no end.
    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }
}

/// Waits until the scope's status is as `wanted`.
pub(crate) async fn until(link: &Link, wanted: impl Fn(Status) -> bool) -> Status {
    loop {
        let changed = link.changed.listen();
        let status = link.status();
        if wanted(status) {
            return status;
        }
        changed.await;
    }
}

pub(crate) async fn draining(link: &Link) -> Notice {
    Notice::of(until(link, |status| status.stage >= Stage::Draining).await)
}

/// The stream from [`ShutdownManager::stages`].
///
/// # Cancel safety
///
/// Taking its next item is cancel safe.
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct Stages {
    manager: ShutdownManager,
    changed: Listener,
    /// The stage and the deadline last yielded.
    told: Option<(Stage, Option<Instant>)>,
}

impl Stages {
    pub(crate) fn new(manager: &ShutdownManager) -> Self {
        Self { manager: manager.clone(), changed: manager.link().changed.listen(), told: None }
    }
}

impl Stream for Stages {
    type Item = Notice;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Notice>> {
        while !self.is_terminated() {
            if self.told.is_some() {
                ready!(self.changed.poll_fired(cx));
            }
            self.changed.rearm();
            let status = self.manager.link().status();
            let deadline = status.plan.filter(|_| status.stage < Stage::Closing);
            let news = (status.stage, deadline.map(|plan| plan.close_at));
            if self.told.replace(news) != Some(news) {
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
        Self { _manager: manager.clone(), changed: manager.link().changed.listen(), report }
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
