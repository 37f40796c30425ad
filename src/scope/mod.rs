//! A manager and its scopes: which stage each is in, who is admitted, and what has been counted.
//!
//! The rest of the crate sees a [`Scope`], and the [`Ticket`]s that it gives out. Reading a scope's
//! stage, admitting and polling touch only that scope. Whatever involves several is in [`tree`].

mod admission;
mod control;
mod error;
mod handle;
mod meters;
mod origin;
mod report;
mod status;
mod ticket;
mod tree;

pub(crate) use self::admission::{Entrance, Kind};
#[cfg(feature = "signal")]
pub(crate) use self::control::Trigger;
pub(crate) use self::error::LONGEST_HAND_OVER;
#[cfg(feature = "http")]
pub(crate) use self::error::Origin;
pub use self::error::{BoxError, ControlError, ShutdownInProgress};
pub(crate) use self::handle::Scope;
pub use self::report::{Counts, Held, ShutdownReport};
pub use self::status::Notice;
pub(crate) use self::status::Status;
pub(crate) use self::ticket::Ticket;
pub(crate) use self::tree::ReportCell;
