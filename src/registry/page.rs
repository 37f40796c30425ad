//! Up to 64 slots: the flags that their holders read, and the rest, which the shard's lock guards.

use std::array;
use std::panic::Location;
use std::sync::{Arc, Weak};
use std::task::Waker;

use super::tally::{Outcome, Reason};
use super::waiting::{Describe, Named};
use crate::sync::{AtomicU8, Ordering};

/// A page has one slot for each bit of a mask.
const SLOTS: usize = u64::BITS as usize;

// The values of a flag. Those below `FINISHED` are the discriminant of a `Reason`.
const FINISHED: u8 = Reason::ALL.len() as u8;
const DROPPED: u8 = FINISHED + 1;
const UNCOUNTED: u8 = FINISHED + 2;
const OPEN: u8 = FINISHED + 3;

/// The call that admitted a stream or a permit.
pub(crate) type Site = &'static Location<'static>;

/// Where and when a slot was admitted, so that a report can say who is still held.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) site: Site,
    /// The coarse clock is a few milliseconds off. The precise one would cost as much as the rest
    /// of an admission.
    pub(crate) at: coarsetime::Instant,
}

impl Origin {
    pub(crate) fn now(site: Site) -> Self {
        // Updating the library's cache would make every thread write to one atomic.
        Self { site, at: coarsetime::Instant::now_without_cache_update() }
    }
}

/// What is known of whoever holds a slot.
#[derive(Clone)]
pub(crate) struct Holder {
    pub(crate) origin: Origin,
    pub(crate) describer: Option<Weak<dyn Describe>>,
}

/// The part of a page that is read without the lock. `home` says where the page belongs.
pub(super) struct Header<H> {
    flags: [AtomicU8; SLOTS],
    pub(super) home: H,
}

impl<H> Header<H> {
    fn flag(&self, slot: u8) -> &AtomicU8 {
        &self.flags[usize::from(slot) % SLOTS]
    }

    pub(super) fn is_closed(&self, slot: u8) -> bool {
        // Relaxed is enough. A task that parks reads the flag after it has had the shard's lock, and
        // a wake-up orders the closer's store before the poll that follows it.
        self.flag(slot).load(Ordering::Relaxed) < FINISHED
    }

    /// `None` while the slot is open.
    pub(super) fn outcome(&self, slot: u8) -> Option<Outcome> {
        // Acquire pairs with the Release in `set`, so that an error shows what led to the close.
        match self.flag(slot).load(Ordering::Acquire) {
            FINISHED => Some(Outcome::Finished),
            DROPPED => Some(Outcome::Dropped),
            UNCOUNTED => Some(Outcome::Uncounted),
            flag => Reason::ALL.get(usize::from(flag)).copied().map(Outcome::Closed),
        }
    }

    fn set(&self, slot: u8, outcome: Option<Outcome>) {
        let flag = match outcome {
            Some(Outcome::Closed(reason)) => reason as u8,
            Some(Outcome::Finished) => FINISHED,
            Some(Outcome::Dropped) => DROPPED,
            Some(Outcome::Uncounted) => UNCOUNTED,
            None => OPEN,
        };
        self.flag(slot).store(flag, Ordering::Release);
    }
}

struct Occupant {
    waker: Option<Waker>,
    origin: Origin,
}

pub(super) struct Page<H> {
    pub(super) header: Arc<Header<H>>,
    // These four have a bit for each slot.
    held: u64,
    open: u64,
    ordinary: u64,
    /// The slots whose outcome is in a count that has been put by, and so can no longer change.
    settled: u64,
    /// It grows as needed, because many scopes never have more than one stream.
    occupants: Vec<Occupant>,
    /// Who can describe each slot's holder. It is kept apart, so that other slots pay nothing for it.
    describers: Vec<Option<Weak<dyn Describe>>>,
}

impl<H> Page<H> {
    pub(super) fn new(home: H) -> Self {
        let header = Header { flags: array::from_fn(|_| AtomicU8::new(OPEN)), home };
        let (occupants, describers) = (Vec::with_capacity(1), Vec::new());
        let header = Arc::new(header);
        Self { header, held: 0, open: 0, ordinary: 0, settled: 0, occupants, describers }
    }

    pub(super) fn is_full(&self) -> bool {
        self.held == u64::MAX
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held == 0
    }

    pub(super) fn is_open(&self, slot: u8) -> bool {
        self.open & (1 << slot) != 0
    }

    /// Returns what the slot was before.
    pub(super) fn set_ordinary(&mut self, slot: u8, is_ordinary: bool) -> bool {
        let was_ordinary = self.ordinary & (1 << slot) != 0;
        self.ordinary = self.ordinary & !(1 << slot) | u64::from(is_ordinary) << slot;
        was_ordinary
    }

    /// Fixes the outcome of every slot that has ended.
    pub(super) fn settle(&mut self) {
        self.settled = self.held & !self.open;
    }

    pub(super) fn is_settled(&self, slot: u8) -> bool {
        self.settled & (1 << slot) != 0
    }

    pub(super) fn first_open(&self) -> Option<u8> {
        (self.open != 0).then(|| self.open.trailing_zeros() as u8)
    }

    /// Takes the lowest free slot of a page that is not full.
    pub(super) fn insert(&mut self, origin: Origin, is_open: bool) -> u8 {
        let slot = self.held.trailing_ones() as u8;
        self.held |= 1 << slot;
        self.open |= u64::from(is_open) << slot;
        match self.occupants.get_mut(usize::from(slot)) {
            Some(occupant) => occupant.origin = origin,
            None => self.occupants.push(Occupant { waker: None, origin }),
        }
        self.header.set(slot, (!is_open).then_some(Outcome::Closed(Reason::Refused)));
        slot
    }

    pub(super) fn replace_waker(&mut self, slot: u8, waker: Waker) -> Option<Waker> {
        self.occupants[usize::from(slot)].waker.replace(waker)
    }

    pub(super) fn set_describer(&mut self, slot: u8, describer: Weak<dyn Describe>) {
        if self.describers.len() < self.occupants.len() {
            self.describers.resize(self.occupants.len(), None);
        }
        self.describers[usize::from(slot)] = Some(describer);
    }

    /// Ends an open slot, and returns its waker.
    pub(super) fn end(&mut self, slot: u8, outcome: Outcome) -> Option<Waker> {
        self.open &= !(1 << slot);
        self.header.set(slot, Some(outcome));
        self.occupants[usize::from(slot)].waker.take()
    }

    /// Frees a slot that has ended.
    pub(super) fn release(&mut self, slot: u8) {
        self.held &= !(1 << slot);
        self.settled &= !(1 << slot);
        self.describers.get_mut(usize::from(slot)).map(Option::take);
    }

    pub(super) fn held(&self) -> impl Iterator<Item = Origin> {
        let occupants = self.occupants.iter().enumerate();
        occupants.filter(|(slot, _)| self.held & (1 << slot) != 0).map(|(_, it)| it.origin)
    }

    pub(super) fn ordinary(&self) -> impl Iterator<Item = Holder> {
        (0..self.occupants.len() as u8).filter_map(|slot| self.holder_if_ordinary(slot))
    }

    pub(super) fn holder_if_ordinary(&self, slot: u8) -> Option<Holder> {
        (self.ordinary & (1 << slot) != 0).then(|| Holder {
            origin: self.occupants[usize::from(slot)].origin,
            describer: self.describers.get(usize::from(slot)).cloned().flatten(),
        })
    }

    pub(super) fn named(&self) -> impl Iterator<Item = Named> {
        let slots = self.occupants.iter().zip(&self.describers);
        slots.filter_map(|(occupant, describer)| Some((occupant.origin.at, describer.clone()?)))
    }
}
