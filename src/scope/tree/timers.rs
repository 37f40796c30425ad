//! Doing what is due: passing changes down, following the clock, and closing streams.
//!
//! Each node queues its children by when they, or a scope below them, next have something to do. So
//! the timer of any scope finds its work without visiting the rest.

use std::mem;

use tokio::time::Instant;

use super::{Id, Node, Nodes, Step};
use crate::registry::Reason;
use crate::schedule::pace::Pace;
use crate::schedule::plan::{Stage, Strength};
use crate::sync::Ordering;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::scope) enum Due {
    Now,
    At(Instant),
    Never,
}

impl Due {
    fn has_come(self, step: &mut Step) -> bool {
        self != Self::Never && self <= Self::At(step.now())
    }
}

impl Nodes {
    /// Does a step's worth of what is due in and below `top`, and returns when there is more.
    pub(in crate::scope) fn advance(&mut self, top: Id, step: &mut Step) -> Due {
        self.follow_clock(top, step);
        let mut id = top;
        while !step.is_spent() {
            if let Some(child) = self.next_to_tell(id, step) {
                self.refresh(child, step);
                step.count_visit();
                id = child;
            } else if let Some(child) = self[id].first_due_child(step) {
                self.follow_clock(child, step);
                id = child;
            } else {
                self.close_overdue(id, step);
                self.close_paced(id, step);
                step.count_visit();
                let Some(parent) = self[id].parent.filter(|_| id != top) else { break };
                id = parent;
            }
        }
        if self[top].due.has_come(step) { Due::Now } else { self[top].due }
    }

    /// Only a change of stage counts as a visit, or a step might never get past deep nesting.
    fn follow_clock(&mut self, id: Id, step: &mut Step) {
        if self[id].stage_due(step) != self[id].stage {
            self.refresh(id, step);
            step.count_visit();
        }
    }

    /// Has every child refreshed, by [`Self::advance`] or when it is next used.
    pub(super) fn tell_children(&mut self, id: Id) {
        if self[id].has_children() {
            self.set_cursor(id, Some(0));
        }
    }

    fn next_to_tell(&mut self, id: Id, step: &mut Step) -> Option<Id> {
        let child = self[id].first_child_from(self[id].cursor()?);
        self.set_cursor(id, child.map(|child| child + 1));
        if child.is_none() {
            self.finish_if_empty(id, step);
            self.reschedule(id);
        }
        child
    }

    pub(super) fn set_cursor(&mut self, id: Id, cursor: Option<Id>) {
        let Some(children) = &mut self[id].children else { return };
        let before = mem::replace(&mut children.cursor, cursor);
        let was_passing_down = self.passing_down > 0;
        self.passing_down += usize::from(cursor.is_some());
        self.passing_down -= usize::from(before.is_some());
        if was_passing_down != (self.passing_down > 0) {
            // Release: pairs with the Acquire in `Tree::is_passing_down`.
            self[id].shared().tree.passing_down.store(!was_passing_down, Ordering::Release);
        }
    }

    /// Files the scope in its parent's queue, and so on up for as long as that changes anything.
    pub(super) fn reschedule(&mut self, mut id: Id) {
        loop {
            let node = &mut self[id];
            let new = node.next_due();
            let old = mem::replace(&mut node.due, new);
            let Some(parent) = node.parent.filter(|_| new != old) else { return };
            let queue = &mut self[parent].children_mut().due;
            queue.remove(&(old, id));
            if new != Due::Never {
                queue.insert((new, id));
            }
            id = parent;
        }
    }

    /// Closes streams that are still open at the end of the spread, or when there is none.
    fn close_overdue(&mut self, id: Id, step: &mut Step) {
        let node = &self[id];
        if let Some(plan) = node.plan()
            && node.stage == Stage::Closing
            && plan.end_at <= step.now()
        {
            let is_forced = plan.strength == Strength::Force;
            let reason = if is_forced { Reason::Forced } else { Reason::Closed };
            self.close(id, step.closes, reason, step);
        }
    }

    /// Closes as many streams as the scope's pace allows, in the scopes that share it.
    fn close_paced(&mut self, id: Id, step: &mut Step) {
        if let Some(pace) = self[id].pace().filter(|_| !step.is_spent()) {
            pace.fill(step.now());
        }
        while let Some(pace) = self[id].pace().filter(|it| it.allowance() > 0 && !step.is_spent())
            && let Some(scope) = pace.most_urgent()
        {
            let limit = pace.allowance().min(step.closes);
            let closed = self.close(scope, limit, Reason::Closed, step);
            self[id].pace().into_iter().for_each(|pace| pace.spend(closed));
            step.count_visit();
        }
        self.reschedule(id);
    }

    fn close(&mut self, id: Id, limit: usize, reason: Reason, step: &mut Step) -> usize {
        let closed = self[id].shared().registry.close(limit, reason, &mut step.wakers);
        step.closes -= closed;
        self.recount(id, step);
        self.finish_if_empty(id, step);
        self.reschedule(id);
        closed
    }

    /// Tells the scope's pacer how many streams it has left to close over a spread.
    pub(super) fn update_pace(&mut self, id: Id) {
        let node = &self[id];
        let (Some(stop), open) = (&node.stop, node.own.open) else { return };
        let has_spread = stop.plan.close_at < stop.plan.end_at;
        let is_paced = node.stage == Stage::Closing && has_spread && open > 0;
        let paced = is_paced.then_some((stop.pacer, stop.plan.end_at));
        if stop.paced != paced {
            self.leave_pace(id);
        }
        if let Some((pacer, deadline)) = paced
            && let Some(stop) = &mut self[pacer].stop
        {
            stop.pace.get_or_insert_with(|| Box::new(Pace::new())).set(id, deadline, open);
            self[id].stop.iter_mut().for_each(|stop| stop.paced = paced);
            self.reschedule(pacer);
        }
    }

    pub(super) fn leave_pace(&mut self, id: Id) {
        if let Some((pacer, deadline)) = self[id].stop.as_mut().and_then(|stop| stop.paced.take())
            && let Some(stop) = &mut self[pacer].stop
        {
            stop.pace.take_if(|pace| {
                pace.set(id, deadline, 0);
                pace.most_urgent().is_none()
            });
            self.reschedule(pacer);
        }
    }
}

impl Node {
    fn pace(&mut self) -> Option<&mut Pace<Id>> {
        self.stop.as_mut()?.pace.as_deref_mut()
    }

    fn first_due_child(&self, step: &mut Step) -> Option<Id> {
        let &(due, child) = self.children.as_ref()?.due.first()?;
        due.has_come(step).then_some(child)
    }

    fn next_due(&self) -> Due {
        if self.cursor().is_some() {
            return Due::Now;
        }
        let below = self.children.as_ref().and_then(|children| children.due.first());
        let below = below.map_or(Due::Never, |&(due, _)| due);
        let Some(stop) = &self.stop else { return below };
        let own = match self.stage {
            Stage::Unready => Due::At(stop.plan.drain_at),
            Stage::Draining => Due::At(stop.plan.close_at),
            Stage::Closing if self.own.open > 0 => Due::At(stop.plan.end_at),
            _ => Due::Never,
        };
        let pace = stop.pace.as_ref().map(|pace| pace.next_step().map_or(Due::Now, Due::At));
        own.min(below).min(pace.unwrap_or(Due::Never))
    }
}
