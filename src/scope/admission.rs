//! Letting a stream or a permit in, or saying why not.

use std::time::Duration;

use super::handle::Shared;
use super::tree::STREAMS_PER_STEP;
use super::{Scope, ShutdownInProgress, Ticket};
use crate::registry::{Admission, NewSlot, Outcome, Reason, Site, Wakers};
use crate::schedule::plan::{self, Stage};
use crate::schedule::{driver, policy};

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
    ///
    /// The whole way to the slot is inlined. Each caller then has the code for its own entrance and
    /// kind alone, and builds the ticket where it will stay.
    #[inline(always)]
    pub(crate) fn try_admit(
        &self,
        entrance: Entrance<'_>,
        kind: Kind,
        site: Site,
    ) -> Option<Ticket> {
        self.catch_up();
        let Shared { registry, meters, policy, published, depth, .. } = &*self.shared;
        let parent = match entrance {
            Entrance::ChildOf(parent) => Some(&parent.slot),
            Entrance::Front | Entrance::Late => None,
        };
        let decide = || match entrance {
            Entrance::Front if published.stage().is_open() => Admission::Open,
            Entrance::Late if published.stage() < Stage::Closing => Admission::Open,
            Entrance::Late => Admission::Closed,
            Entrance::ChildOf(parent) if !parent.is_closed() => Admission::Open,
            Entrance::Front | Entrance::ChildOf(_) => Admission::Refused,
        };
        let (slot, notify) = registry.admit(parent, site, decide, || Box::new(self.uncounted()))?;
        if notify {
            self.notify();
        }
        if kind == Kind::Stream {
            meters.add_open(1.0);
            if let Some(lifetime) = policy.max_lifetime {
                limit_lifetime(self, &slot, lifetime);
            }
        }
        Some(Ticket::new(slot, kind, (*depth).try_into().unwrap_or(u8::MAX)))
    }

    #[inline(always)]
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
        self.catch_up();
        self.shared.registry.count(|tally| tally.refused += 1);
        self.shared.meters.ended(Outcome::Closed(Reason::Refused));
        self.error(Reason::Refused)
    }

    pub(crate) fn count_failed_hook(&self) {
        self.catch_up();
        self.shared.registry.count(|tally| tally.failed_hooks += 1);
    }
}

/// One timer serves a shard, for as long as any of its streams has a lifetime left.
#[inline(never)]
fn limit_lifetime(scope: &Scope, slot: &NewSlot, lifetime: Duration) {
    let shortest = lifetime - lifetime / 5;
    let age = policy::between((shortest, lifetime), fastrand::u32(..));
    let Some(shard) = slot.expire_at(plan::after(driver::now(), age)) else {
        return;
    };
    let scope = scope.uncounted();
    driver::drive(scope.changed(), move || {
        scope.catch_up();
        let (now, mut wakers) = (driver::now(), Wakers::default());
        let next = shard.expire(now, STREAMS_PER_STEP, &mut wakers);
        wakers.wake();
        scope.notify();
        // A stream admitted from now on may expire before `next`, but not before this.
        next.map(|next| next.min(plan::after(now, shortest)))
    });
}
