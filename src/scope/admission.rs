//! Letting a stream or a permit in, or saying why not.

use std::time::Duration;

use super::advance::BATCH;
use super::{Scope, ShutdownInProgress, Ticket};
use crate::registry::{self, Outcome, Reason, Site, Wakers};
use crate::schedule::{driver, plan, policy};

/// Which rule decides an admission.
#[derive(Clone, Copy)]
pub(crate) enum Entrance<'a> {
    /// Admitted while the scope is open.
    Front,
    /// Always admitted, but closed from the start once the scope is closing.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    Late,
    /// Admitted until this ticket, which must be of the same scope, is closed.
    ChildOf(&'a Ticket),
}

/// Only streams have metrics and a maximum lifetime.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Stream,
    Permit,
}

impl Scope {
    /// Unlike [`Self::enter`], this counts no refusal.
    #[inline]
    pub(crate) fn try_admit(
        &self,
        entrance: Entrance<'_>,
        kind: Kind,
        site: Site,
    ) -> Option<Ticket> {
        let entrance = match entrance {
            Entrance::Front => registry::Entrance::Front,
            Entrance::Late => registry::Entrance::Late,
            Entrance::ChildOf(parent) => registry::Entrance::ChildOf(&parent.slot),
        };
        let slot = self.shared.registry.admit(entrance, site, || Box::new(self.uncounted()))?;
        let ticket = Ticket::new(slot, kind);
        if kind == Kind::Stream {
            self.shared.meters.admitted(&self.policy().name);
            if let Some(lifetime) = self.policy().max_lifetime {
                limit_lifetime(&ticket, lifetime);
            }
        }
        Some(ticket)
    }

    #[inline]
    pub(crate) fn enter(
        &self,
        entrance: Entrance<'_>,
        kind: Kind,
        site: Site,
    ) -> Result<Ticket, ShutdownInProgress> {
        self.try_admit(entrance, kind, site).ok_or_else(|| self.refuse())
    }

    /// Counts a refusal, and returns its error.
    #[cold]
    pub(crate) fn refuse(&self) -> ShutdownInProgress {
        self.shared.registry.count(|tally| tally.refused += 1);
        self.shared.meters.ended(&self.policy().name, Outcome::Closed(Reason::Refused));
        self.error(Reason::Refused)
    }

    pub(crate) fn error(&self, reason: Reason) -> ShutdownInProgress {
        // The root is the first node.
        let root = self.shared.tree.0.lock().by_id.values().next().map(|root| root.stage);
        let server_stays = root.is_some_and(|stage| stage <= plan::Stage::Running);
        ShutdownInProgress::new(self.shared.origin.lock().clone(), reason, server_stays)
    }

    pub(crate) fn count_failed_hook(&self) {
        self.shared.registry.count(|tally| tally.failed_hooks += 1);
    }

    pub(super) fn emptied(&self) {
        let id = self.shared.id;
        self.shared.tree.update(|nodes, effects| {
            self.shared.emptied.fire(&mut effects.wakers);
            // Another thread may have seen the scope empty first, and removed it.
            if nodes.by_id.contains_key(&id) {
                nodes.settle(id, effects);
                nodes.prune(id, effects);
            }
        });
    }
}

/// One timer serves a shard, for as long as any of its streams has a lifetime left.
#[inline(never)]
fn limit_lifetime(ticket: &Ticket, lifetime: Duration) {
    let shortest = lifetime - lifetime / 5;
    let age = policy::between((shortest, lifetime), fastrand::u32(..));
    if !ticket.slot.expire_at(plan::after(driver::now(), age)) {
        return;
    }
    let (scope, shard) = (ticket.scope().uncounted(), ticket.slot.shard_number());
    driver::drive(scope.changed(), move || {
        let (now, mut wakers) = (driver::now(), Wakers::default());
        let next = scope.shared.registry.expire(shard, now, BATCH, &mut wakers);
        wakers.wake();
        scope.emptied();
        // A stream admitted from now on may expire before `next`, but not before this.
        next.map(|next| next.min(plan::after(now, shortest)))
    });
}
