//! Letting a stream or a permit in, or saying why not.

use std::time::Duration;

use super::handle::Shared;
use super::tree::STREAMS_PER_STEP;
use super::{Scope, ShutdownInProgress, Ticket};
use crate::registry::{Admission, NewSlot, Outcome, Reason, Site, Slot, Wakers};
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
    #[inline]
    pub(crate) fn try_admit(
        &self,
        entrance: Entrance<'_>,
        kind: Kind,
        site: Site,
    ) -> Option<Ticket> {
        let stage = || self.shared.published.stage();
        let open_if = |is_open, otherwise| if is_open { Admission::Open } else { otherwise };
        let slot = match entrance {
            Entrance::Front => {
                self.take_slot(None, kind, site, || open_if(stage().is_open(), Admission::Refused))
            }
            Entrance::Late => self.take_slot(None, kind, site, || {
                open_if(stage() < Stage::Closing, Admission::Closed)
            }),
            Entrance::ChildOf(parent) => self.take_slot(Some(&parent.slot), kind, site, || {
                open_if(!parent.is_closed(), Admission::Refused)
            }),
        };
        slot.map(|slot| Ticket::new(slot, kind, self.shared.depth.try_into().unwrap_or(u8::MAX)))
    }

    /// Not inlined, so that its caller is, and the ticket is built where it will stay.
    #[inline(never)]
    fn take_slot(
        &self,
        parent: Option<&Slot>,
        kind: Kind,
        site: Site,
        decide: impl FnOnce() -> Admission,
    ) -> Option<NewSlot> {
        self.catch_up();
        let Shared { registry, meters, policy, .. } = &*self.shared;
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
        Some(slot)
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
