//! A scope as its streams see it: the way in, and the way back to the tree.

use std::sync::Arc;
use std::time::Duration;

use super::advance::BATCH;
use super::meters::Meters;
use super::{Id, Tree};
use crate::error::{Origin, ShutdownInProgress};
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
    #[cfg(feature = "lifecycle")]
    servers: std::sync::OnceLock<tokio::sync::watch::Sender<()>>,
}

impl Link {
    pub(super) fn new(tree: Arc<Tree>, id: Id, policy: Policy) -> Self {
        let (changed, emptied) = Default::default();
        Self {
            tree,
            id,
            policy,
            changed,
            emptied,
            meters: Meters::default(),
            #[cfg(feature = "lifecycle")]
            servers: Default::default(),
        }
    }

    /// Each server of this scope holds a receiver until it has flushed.
    #[cfg(feature = "lifecycle")]
    pub(crate) fn servers(&self) -> &tokio::sync::watch::Sender<()> {
        self.servers.get_or_init(Default::default)
    }
}

impl Owner for Link {
    type Origin = Origin;

    fn origin(&self, hand_over: Option<Arc<str>>) -> Origin {
        Origin { scope: self.policy.name.clone(), retry_after: self.policy.retry_after, hand_over }
    }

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
        // The root is the first node.
        let root = self.owner.tree.0.lock().by_id.values().next().map(|root| root.stage);
        let server_stays = root.is_some_and(|stage| stage <= plan::Stage::Running);
        ShutdownInProgress::new(self.origin(), reason, server_stays)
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
    let age = policy::between((shortest, lifetime), fastrand::u32(..));
    if !ticket.expire_at(plan::after(driver::now(), age)) {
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
