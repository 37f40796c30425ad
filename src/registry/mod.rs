//! Who is open in one scope, and how they are woken and closed.
//!
//! Every stream or permit holds a [`Slot`]. Slots come in pages, and pages belong to shards, each
//! with its own lock. A poll reads one flag and takes no lock.
//!
//! 1. A slot and its flag change only under their shard's lock, and an admission is decided under
//!    that lock. So an admission that races a shutdown is either refused or seen by the next count.
//! 2. A waker is stored only in a slot that is open, and closing a slot takes its waker. So a
//!    parked task is always woken.
//! 3. A slot is counted once, when it stops being open. It is held until it is released. If it was closed
//!    and its work finished all the same, its release moves it from the one count to the other.
//! 4. Wakers are cloned before a lock is taken, and are woken or dropped after it is released.
//! 5. A shard remembers whether it had open slots, and held ones, when it was last counted. While
//!    that is out of date, every change returns `must_notify`, and its caller asks for a new count.

mod event;
mod expiries;
mod page;
mod shard;
mod shards;
mod slot;
mod tally;
mod waiting;
mod wakers;

pub(crate) use self::event::{Event, Listener};
pub(crate) use self::page::{Holder, Origin, Site};
pub(crate) use self::shards::{Entry, MOST_READ, Registry};
pub(crate) use self::slot::{Kind, Slot};
pub use self::tally::Reason;
pub(crate) use self::tally::{Outcome, Tally};
pub use self::waiting::Waiting;
#[cfg(feature = "http")]
pub(crate) use self::waiting::WaitsFor;
pub(crate) use self::waiting::{Describe, MOST_NAMED, Named};
pub(crate) use self::wakers::{Wakers, catch_panic, poll_budget};
