//! One stream's or permit's place in its scope.

use std::sync::Weak;
use std::task::{Context, Poll, Waker};

use tokio::time::Instant;

use super::error::ShutdownInProgress;
use super::handle::Scope;
use super::meters;
use super::tree::Tree;
use crate::registry::{Describe, Entry, Holder, Kind, Origin, Outcome, Site, Slot, catch_panic};
use crate::schedule::plan::{self, Stage};
use crate::schedule::{driver, policy};

/// Who asks for a ticket. Everyone gets one while the scope is running or unready.
#[derive(Clone, Copy)]
pub(crate) enum Admission<'a> {
    /// A newcomer, who gets one at no other time.
    New,
    /// Work that was admitted in this other scope. It also gets one while the scope is starting, and
    /// while it drains together with that other scope.
    StartedBy(&'a Scope),
    /// Work that is open in the scope, or below it, and needs one more ticket. It gets one until the
    /// stop is complete.
    Continuing,
}

/// It counts until it is dropped, so declare it after whatever it accounts for.
pub(crate) struct Ticket(Slot);

impl Ticket {
    /// This counts no refusal, because the caller may have another way in.
    pub(crate) fn admit(
        scope: &Scope,
        admission: Admission<'_>,
        kind: Kind,
        site: Site,
    ) -> Option<Self> {
        let expires_at = (kind == Kind::Stream).then(|| expiry(scope, true)).flatten();
        let is_ordinary = kind == Kind::Permit && !scope.policy().is_endless;
        let origin = Origin::now(site);
        let entry = Entry { kind, origin, expires_at, is_open: true, is_ordinary };
        let ticket = Self::insert(scope, entry, || scope.shared().stage().is_open())
            .or_else(|| Self::admit_late(scope, admission, entry))?;
        if kind == Kind::Stream {
            scope.shared().meters.record(1, None);
        }
        Some(ticket)
    }

    /// Once a scope is no longer open, the tree decides under its lock. The scope cannot finish
    /// between the decision and the admission.
    fn admit_late(scope: &Scope, admission: Admission<'_>, entry: Entry) -> Option<Self> {
        let asker = match admission {
            Admission::StartedBy(asker) if asker.is_related_to(scope) => Some(asker.shared()),
            Admission::Continuing => None,
            Admission::New | Admission::StartedBy(_) => return None,
        };
        scope.update(|tree, id, turn| {
            let is_admitted =
                asker.map_or(tree.may_continue(id), |it| tree.may_start(id, it, turn));
            let owner = || Box::new(scope.for_a_page()) as _;
            let (slot, _) = scope.shared().registry.insert(entry, || is_admitted, owner)?;
            tree.refresh(id, turn);
            Some(Self(slot))
        })
    }

    /// A ticket that is closed from the start, for work that came too late but runs all the same. It
    /// is held like any other, and adds nothing to the other counts.
    pub(crate) fn refused(scope: &Scope, site: Site) -> Self {
        Self::closed(scope, site, !scope.policy().is_endless)
    }

    fn closed(scope: &Scope, site: Site, is_ordinary: bool) -> Self {
        let (kind, origin) = (Kind::Permit, Origin::now(site));
        let entry = Entry { kind, origin, expires_at: None, is_open: false, is_ordinary };
        Self::insert(scope, entry, || true).expect("it is admitted whatever the stage")
    }

    /// A ticket for a task, which is never refused: once the stop is complete, it is closed from the
    /// start. A task ends by itself, so it is ordinary work even in an endless scope.
    pub(crate) fn for_task(scope: &Scope, site: Site) -> Self {
        let (kind, origin) = (Kind::Permit, Origin::now(site));
        let entry = Entry { kind, origin, expires_at: None, is_open: true, is_ordinary: true };
        let mut ticket = Self::insert(scope, entry, || scope.shared().stage().is_open())
            .or_else(|| Self::admit_late(scope, Admission::Continuing, entry))
            .unwrap_or_else(|| Self::closed(scope, site, true));
        ticket.count_as(Outcome::Dropped);
        ticket
    }

    fn insert(scope: &Scope, entry: Entry, is_admitted: impl FnOnce() -> bool) -> Option<Self> {
        let owner = || Box::new(scope.for_a_page()) as _;
        let (slot, must_notify) = scope.shared().registry.insert(entry, is_admitted, owner)?;
        if must_notify {
            scope.notify();
        }
        Some(Self(slot))
    }

    pub(crate) fn scope(&self) -> &Scope {
        self.0.owner().downcast_ref().expect("the owner of a page is its scope")
    }

    /// Makes a permit's ticket a stream's, with metrics and a maximum lifetime. What it returns runs
    /// foreign code, so the caller calls that once it has released its locks.
    pub(crate) fn become_stream(&mut self, has_jitter: bool) -> Option<impl FnOnce() + use<>> {
        let scope = (self.0.kind == Kind::Permit).then(|| self.scope().clone())?;
        (self.0.kind, self.0.if_released) = (Kind::Stream, Outcome::Dropped);
        let must_notify = expiry(&scope, has_jitter).is_some_and(|at| self.0.expire_at(at));
        Some(move || {
            scope.shared().meters.record(1, None);
            if must_notify {
                scope.notify();
            }
        })
    }

    /// Says whether the holder is ordinary work, which a stop waits for until its deadline. A permit's
    /// ticket starts out so, and nothing in an endless scope becomes so. What this returns runs foreign
    /// code, so the caller calls that once it has released its locks. It is `None` until a stop begins,
    /// except in a race.
    #[must_use]
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub(crate) fn set_ordinary(&self, is_ordinary: bool) -> Option<impl FnOnce() + use<>> {
        let must_notify = self.0.set_ordinary(is_ordinary && !self.scope().policy().is_endless);
        let scope = must_notify.then(|| self.scope().clone())?;
        Some(move || scope.notify())
    }

    /// Makes the holder ordinary work even in an endless scope, because it is known to end by itself.
    pub(crate) fn insist_on_ordinary(&self) {
        if self.0.set_ordinary(true) {
            self.scope().notify();
        }
    }

    pub(crate) fn holder_if_ordinary(&self) -> Option<Holder> {
        self.0.holder_if_ordinary()
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Arranges for a close to wake this task. The caller must have just seen the ticket open.
    #[inline]
    pub(crate) fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_closed(cx)
    }

    /// Replaces the waker that a close wakes, and says who can describe the holder. It is ready if the
    /// ticket is closed already.
    pub(crate) fn park(&self, waker: Waker, describer: Option<Weak<dyn Describe>>) -> Poll<()> {
        self.0.park(waker, describer)
    }

    /// `None` unless the ticket has been closed. It runs no foreign code.
    pub(crate) fn error(&self) -> Option<ShutdownInProgress> {
        let Some(Outcome::Closed(reason)) = self.0.outcome() else { return None };
        Some(self.scope().error(reason))
    }

    /// Sets how the ticket is counted if it is dropped while still open.
    pub(crate) fn count_as(&mut self, outcome: Outcome) {
        self.0.if_released = outcome;
    }

    /// The work is done. When the ticket is dropped it is counted as finished, even if it has been closed
    /// or refused, and whatever [`Self::count_as`] is told.
    pub(crate) fn count_as_finished(&mut self) {
        self.0.has_finished = true;
    }

    /// Call it just before ending the ticket of a request, or of a stream that its handler tracks. A close
    /// of either ends both, so without this their clients would go twice as fast as a spread allows.
    pub(crate) fn count_towards_pace(&self) {
        if !self.is_closed() && self.scope().shared().stage() == Stage::Closing {
            self.scope().update(Tree::count_towards_pace);
        }
    }

    /// Ends the ticket if it is still open, and returns how it has ended. It stays held.
    pub(crate) fn end(&self, if_open: Outcome) -> Outcome {
        let ended = self.0.end(if_open);
        if ended.must_notify {
            self.scope().notify();
        }
        if let (Some(waker), Outcome::Closed(_)) = (ended.waker, ended.outcome) {
            catch_panic(|| waker.wake());
        }
        ended.outcome
    }
}

/// When a stream that begins now reaches its maximum lifetime, if the scope has one.
fn expiry(scope: &Scope, has_jitter: bool) -> Option<Instant> {
    let longest = scope.policy().max_lifetime?;
    let shortest = if has_jitter { longest - longest / 5 } else { longest };
    Some(plan::after(driver::now(), policy::between((shortest, longest), fastrand::u32(..))))
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let ended = self.0.release();
        if ended.must_notify {
            self.scope().notify();
        }
        if meters::ARE_ENABLED && self.0.kind == Kind::Stream {
            self.scope().shared().meters.record(-1, Some(ended.outcome));
        }
    }
}
