//! The part of a scope that the tree's lock guards, and what can be worked out from it alone.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::notes::Flushes;
use super::periods::Periods;
use super::shared::Shared;
use super::snapshot::{Line, ReportCell, Snapshot};
use super::status::{LateWork, Status};
use super::turn::Turn;
use crate::registry::{Event, Tally};
use crate::schedule::pace::Pace;
use crate::schedule::plan::{Plan, Stage, Strength};

/// A node's key in its tree.
pub(super) type Id = usize;

/// What a scope has been told itself.
#[derive(Default)]
pub(super) struct Orders {
    /// Plans are boxed, because there may be a scope for every connection, and few of them are stopping.
    pub(super) stop: Option<Box<Plan>>,
    /// The stage to be in while there is no stop, in place of running.
    pub(super) base_stage: Option<Stage>,
    pub(super) hand_over: Option<Arc<str>>,
    /// How many [holds](super::handle::Hold) there are on this scope.
    pub(super) holds: usize,
    /// A lifecycle's replacement for the default deadline.
    default_deadline: Option<Instant>,
}

impl Orders {
    /// Begins a stop, or tightens the one under way.
    pub(super) fn add_stop(&mut self, mut new: Plan) {
        if let (Strength::Shutdown, Some(deadline)) = (new.strength, self.default_deadline) {
            new.deadline = deadline;
        }
        self.stop = Some(Box::new(self.stop.as_ref().map_or(new, |old| old.merge(new))));
    }

    #[cfg(feature = "lifecycle")]
    pub(super) fn set_default_deadline(&mut self, deadline: Instant) {
        self.default_deadline = Some(deadline);
        if let Some(stop) = self.stop.as_mut().filter(|stop| stop.strength == Strength::Shutdown) {
            stop.deadline = deadline;
        }
    }
}

/// A scope's own orders merged with its parent's. This is all that its children depend on.
#[derive(Clone, Default, PartialEq)]
pub(super) struct InForce {
    plan: Option<Box<Plan>>,
    base_stage: Option<Stage>,
    hand_over: Option<Arc<str>>,
    /// The nearest scope, this one included, that was stopped on its own.
    pub(super) leader: Id,
    /// The scope whose pace it shares: the nearest that has a stop or a spread of its own.
    pub(super) pacer: Id,
    /// This scope, or one between it and the root, has a limit of its own. Those above it then wait for
    /// its ordinary work only until its deadline.
    has_own_limit: bool,
}

impl InForce {
    pub(super) fn plan(&self) -> Option<Plan> {
        self.plan.as_deref().copied()
    }
}

pub(super) struct Node {
    pub(super) shared: Arc<Shared>,
    pub(super) parent: Option<Id>,
    pub(super) children: BTreeSet<Id>,

    pub(super) orders: Orders,
    pub(super) in_force: InForce,
    /// The stage that the plan and the clock call for. It is never drained or stopped.
    pub(super) stage: Stage,
    /// What was last published.
    pub(super) status: Status,

    /// Its own slots, as they were last counted.
    pub(super) tally: Tally,
    pub(super) next_expiry: Option<Instant>,
    /// What its parent has been told: it has begun to drain, and has nothing left to wait for.
    pub(super) is_finished: bool,
    /// What its parent has been told: something is held in or below it.
    pub(super) is_holding: bool,
    /// What its parent has been told: it is shutting down, and there is ordinary work in or below it that
    /// has time left.
    pub(super) is_working: bool,
    pub(super) unfinished_children: usize,
    pub(super) holding_children: usize,
    pub(super) working_children: usize,
    /// It fires when `is_holding` becomes false.
    pub(super) released: Option<Arc<Event>>,
    pub(super) flushes: Flushes,

    /// The instant under which it stands in the tree's queue.
    pub(super) due: Option<Instant>,
    pub(super) next_progress_log: Option<Instant>,
    /// Present in a pacer that has streams to close.
    pub(super) pace: Option<Box<Pace<Id>>>,
    /// The pacer, and the deadline, under which its own open streams are filed.
    pub(super) paced: Option<(Id, Instant)>,

    pub(super) periods: Periods,
    /// The period that its own report covers.
    own_period: Option<u64>,
    pub(super) finished_at: Option<Instant>,
    drain_report: Option<Arc<ReportCell>>,
    shutdown_report: Option<Arc<ReportCell>>,
}

impl Node {
    /// A new scope starts out in its parent's stage. If the parent is draining, the scope is
    /// therefore finished at once.
    pub(super) fn new(shared: Arc<Shared>, parent: Option<(Id, &Self)>) -> Self {
        let stage = parent.map_or(Stage::Running, |(_, parent)| parent.stage);
        Self {
            shared,
            parent: parent.map(|(id, _)| id),
            children: BTreeSet::new(),
            orders: Orders::default(),
            in_force: InForce::default(),
            stage,
            status: Status::RUNNING,
            tally: Tally::default(),
            next_expiry: None,
            is_finished: stage >= Stage::Draining,
            is_holding: false,
            is_working: false,
            unfinished_children: 0,
            holding_children: 0,
            working_children: 0,
            released: None,
            flushes: Flushes::default(),
            due: None,
            next_progress_log: None,
            pace: None,
            paced: None,
            periods: Periods::default(),
            own_period: parent.and_then(|(_, parent)| parent.own_period),
            finished_at: None,
            drain_report: None,
            shutdown_report: None,
        }
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.shared.policy.name
    }

    /// Merges the scope's own orders with what is in force for its parent. Also returns whether the
    /// parent's deadline clips the scope's own times.
    pub(super) fn merge(&self, id: Id, parent: &InForce) -> (InForce, bool) {
        let (own, policy) = (&self.orders, &self.shared.policy);
        let spread = policy.timing().spread.unwrap_or_default();
        let (inherited, is_clipped) =
            parent.plan().map(|it| it.for_scope(policy.own, spread, policy.flush_timeout)).unzip();
        let follows = inherited.is_some() && own.stop.is_none();
        let in_force = InForce {
            plan: own
                .stop
                .as_deref()
                .copied()
                .into_iter()
                .chain(inherited)
                .reduce(Plan::merge)
                .map(Box::new),
            base_stage: own.base_stage.into_iter().chain(parent.base_stage).min(),
            hand_over: own.hand_over.clone().or_else(|| parent.hand_over.clone()),
            leader: if follows { parent.leader } else { id },
            pacer: if follows && policy.own.spread.is_none() { parent.pacer } else { id },
            has_own_limit: parent.has_own_limit
                || (self.parent.is_some() && policy.own.limit.is_some()),
        };
        (in_force, is_clipped == Some(true))
    }

    /// Adopts what is now in force, and the periods of the scopes above, and follows the clock.
    /// Returns whether the children must do the same.
    pub(super) fn adopt(
        &mut self,
        in_force: InForce,
        mut periods: Vec<u64>,
        turn: &mut Turn,
    ) -> bool {
        self.stage = match in_force.plan() {
            None => in_force.base_stage.unwrap_or(Stage::Running),
            Some(plan) if self.stage.is_open() => plan.stage_at(turn.now()),
            // A scope that already refuses streams does not reopen for a readiness delay.
            Some(plan) => plan.stage_at(turn.now()).max(Stage::Draining),
        };
        if self.in_force.plan().is_some() && in_force.plan().is_none() {
            self.drain_report = None;
        }
        if self.in_force.hand_over != in_force.hand_over {
            self.shared.set_hand_over(in_force.hand_over.clone());
        }
        self.own_period =
            (self.stage >= Stage::Draining).then(|| self.own_period.unwrap_or(turn.id));
        periods.extend(self.own_period);
        let has_new_periods = self.periods.set(&periods, || self.shared.registry.settle());
        mem::replace(&mut self.in_force, in_force) != self.in_force || has_new_periods
    }

    /// Whether nothing is open in or below the scope.
    pub(super) fn is_empty(&self) -> bool {
        self.tally.open == 0 && self.unfinished_children == 0
    }

    /// A hold keeps a shutdown from ending before its grace period has. It does not affect a drain,
    /// and does not reopen a scope that has finished.
    pub(super) fn is_on_hold(&self) -> bool {
        let is_final = self.in_force.plan().is_some_and(|plan| plan.strength > Strength::Drain);
        self.orders.holds > 0 && is_final && self.stage == Stage::Draining && !self.is_finished
    }

    /// Whether it is drained or stopped, and so admits nothing.
    pub(super) fn is_complete(&self) -> bool {
        self.status.stage >= Stage::Drained
    }

    /// Whether ordinary work in the scope itself keeps a flush waiting.
    pub(super) fn has_work(&self, turn: &mut Turn) -> bool {
        self.tally.ordinary > 0
            && self.status.is_shutting_down()
            && self.own_deadline().is_none_or(|deadline| turn.now() < deadline)
    }

    fn own_deadline(&self) -> Option<Instant> {
        self.status.deadline().filter(|_| self.in_force.has_own_limit)
    }

    /// What the rest of the crate should see now.
    pub(super) fn status_now(&self, parent_is_complete: bool, turn: &mut Turn) -> Status {
        let (plan, flush_timeout) = (self.in_force.plan(), self.shared.policy.flush_timeout);
        // Admitted work may yet use an empty scope that only follows its parent.
        let is_out_of_use =
            self.orders.stop.is_some() || self.stage == Stage::Closing || parent_is_complete;
        let complete =
            plan.filter(|_| self.is_finished && self.stage >= Stage::Draining && is_out_of_use);
        let stage = complete.map_or(self.stage, Plan::last_stage);
        let has_started = self.in_force.base_stage != Some(Stage::Starting);
        let is_idle = self.is_on_hold() && self.is_empty();
        let mut status = Status { stage, plan, has_started, is_idle, ..Status::RUNNING };

        if let (Stage::Stopped, Some(plan)) = (stage, plan) {
            // The flush timeout runs from the end of the shutdown. Only a force brings it forward.
            let until = plan.flush_until(flush_timeout, turn.now());
            status.flush_until = Some(self.status.flush_until.map_or(until, |it| it.min(until)));
            status.late_work = match self.status.late_work {
                _ if self.is_working => LateWork::UnderWay,
                LateWork::UnderWay => LateWork::FlushingUntil(until),
                unchanged => unchanged,
            };
        }
        status
    }

    /// When the timer next has something to do for this scope.
    pub(super) fn next_due(&self, turn: &mut Turn) -> Option<Instant> {
        let plan = self.in_force.plan().filter(|_| !self.is_complete());
        let by_plan = plan.and_then(|plan| match self.stage {
            Stage::Unready => Some(plan.drain_at),
            Stage::Draining => Some(plan.close_at),
            _ => (self.tally.open > 0).then_some(plan.end_at),
        });
        let by_pace = self.pace.as_ref().map(|pace| pace.next_step().unwrap_or_else(|| turn.now()));
        let by_work = self.own_deadline().filter(|_| self.has_work(turn));
        let progress = self.next_progress_log.filter(|_| self.logs_progress());
        [by_plan, by_pace, by_work, progress, self.next_expiry].into_iter().flatten().min()
    }

    /// Whether the timer says what its stop is waiting for. Once it is complete, a flush does.
    pub(super) fn logs_progress(&self) -> bool {
        self.orders.stop.is_some() && !self.is_finished
    }

    /// Where the report of a stop of this strength is, or will be.
    pub(super) fn report_cell(&mut self, strength: Strength) -> &Arc<ReportCell> {
        match strength {
            Strength::Drain => self.drain_report.get_or_insert_default(),
            Strength::Shutdown | Strength::Force => self.shutdown_report.get_or_insert_default(),
        }
    }

    /// The cells that should have a report by now, and have none. A shutdown also ends a drain.
    pub(super) fn reports_owed(&mut self) -> Vec<Arc<ReportCell>> {
        let cells = match self.status.stage {
            // Nobody can ask a scope that has no handle for its report.
            _ if !self.shared.has_handles() => Vec::new(),
            Stage::Drained => vec![self.report_cell(Strength::Drain).clone()],
            Stage::Stopped => {
                let cell = self.report_cell(Strength::Shutdown).clone();
                vec![self.drain_report.get_or_insert_with(|| cell.clone()).clone(), cell]
            }
            _ => Vec::new(),
        };
        cells.into_iter().filter(|cell| !cell.is_filled()).collect()
    }

    pub(super) fn line(&self) -> Line {
        Line {
            name: self.name().clone(),
            depth: self.shared.depth,
            tally: self.tally,
            periods: self.periods.clone(),
            held: Line::held_in(&self.shared.registry),
            named: self.shared.registry.named(),
            unfinished: match self.status.stage {
                Stage::Stopped if self.tally.ordinary > 0 => self.shared.registry.ordinary(),
                _ => Vec::new(),
            },
        }
    }

    /// `lines[first]` is this scope's line.
    pub(super) fn snapshot(&self, lines: Arc<[Line]>, first: usize, now: Instant) -> Snapshot {
        let since = |plan: Plan| self.finished_at.unwrap_or(now) - plan.began;
        Snapshot {
            lines,
            first,
            period: self.own_period,
            stage: self.status.stage,
            elapsed: self.status.plan.map_or(Duration::ZERO, since),
            forced: self.status.is_forced(),
            taken_at: coarsetime::Instant::now_without_cache_update(),
        }
    }
}
