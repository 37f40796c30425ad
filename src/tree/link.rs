//! A scope as its streams see it: the way in, and the way back to the tree.

use std::sync::Arc;
use std::time::Duration;

use super::advance::BATCH;
use super::meters::Meters;
use super::{Id, Tree};
use crate::error::{Details, ShutdownInProgress};
use crate::policy::{self, Policy};
use crate::registry::{
    self, Entrance, Event, Kind, Outcome, Owner, Reason, Registry, Site, Wakers,
};
use crate::schedule::{driver, plan};

pub(crate) type Scope = Arc<Registry<Link>>;
pub(crate) type Ticket = registry::Ticket<Link>;

pub(crate) struct Link {
    pub(super) tree: Arc<Tree>,
    pub(super) id: Id,
    pub(crate) policy: Policy,
    /// Fires when the stage or the plan changes, and when the scope is removed.
    pub(crate) changed: Arc<Event>,
    pub(super) emptied: Arc<Event>,
    meters: Meters,
}

impl Link {
    pub(super) fn new(tree: Arc<Tree>, id: Id, policy: Policy) -> Self {
        let (changed, emptied) = Default::default();
        Self { tree, id, policy, changed, emptied, meters: Meters::default() }
    }
}

impl Owner for Link {
    fn emptied(&self) {
        self.tree.update(|nodes, effects| {
            self.emptied.fire(&mut effects.wakers);
            // Another thread may have seen the scope empty first, and removed it.
            if nodes.by_id.contains_key(&self.id) {
                nodes.settle(self.id, effects);
                nodes.prune(self.id, effects);
            }
        });
    }

    #[inline]
    fn stream_released(&self, outcome: Outcome) {
        self.meters.released(&self.policy.name, outcome);
    }
}

impl Registry<Link> {
    #[inline]
    pub(crate) fn enter(
        self: &Arc<Self>,
        entrance: Entrance<'_, Link>,
        kind: Kind,
        site: Site,
    ) -> Result<Ticket, ShutdownInProgress> {
        let ticket = self.admit(entrance, kind, site).ok_or_else(|| self.refuse())?;
        if kind == Kind::Stream {
            self.owner.meters.admitted(&self.owner.policy.name);
            if let Some(lifetime) = self.owner.policy.max_lifetime {
                limit_lifetime(&ticket, lifetime);
            }
        }
        Ok(ticket)
    }

    #[cold]
    pub(crate) fn refuse(&self) -> ShutdownInProgress {
        self.count(|tally| tally.refused += 1);
        self.owner.meters.ended(&self.owner.policy.name, Outcome::Closed(Reason::Refused));
        self.error(Reason::Refused)
    }

    pub(crate) fn error(&self, reason: Reason) -> ShutdownInProgress {
        let Policy { name, retry_after: (one, other), .. } = &self.owner.policy;
        ShutdownInProgress(Box::new(Details {
            reason,
            scope: name.clone(),
            retry_after: policy::jitter(*one, *other),
            hand_over: self.hand_over(),
        }))
    }
}

impl Ticket {
    /// The error for a ticket that has been seen closed.
    pub(crate) fn error(&self) -> ShutdownInProgress {
        self.registry().error(self.reason().unwrap_or(Reason::Closed))
    }
}

/// One timer serves a shard, for as long as any of its streams has a lifetime left.
#[inline(never)]
fn limit_lifetime(ticket: &Ticket, lifetime: Duration) {
    let shortest = lifetime - lifetime / 5;
    if !ticket.expire_at(plan::after(driver::now(), policy::jitter(shortest, lifetime))) {
        return;
    }
    let (scope, shard) = (ticket.registry().clone(), ticket.shard_number());
    driver::drive(scope.owner.changed.listen(), move || {
        let (now, mut wakers) = (driver::now(), Wakers::default());
        let next = scope.expire(shard, now, BATCH, &mut wakers);
        wakers.wake();
        scope.owner.emptied();
        // A stream admitted from now on may expire before `next`, but not before this.
        next.map(|next| next.min(plan::after(now, shortest)))
    });
}
