//! A manager and its scopes: which stage each is in, who is admitted, and what has been counted.
//!
//! The rest of the crate sees a [`Scope`], and the [`Ticket`]s that it gives out. Reading a scope's
//! stage, polling, and admitting while it runs touch only its `shared` part. Whatever involves
//! several scopes is in `tree`, which is the place to start reading.

mod abandoned;
mod ending;
mod error;
mod handle;
mod meters;
mod node;
mod notes;
mod periods;
mod report;
mod roster;
mod shared;
mod snapshot;
mod status;
mod ticket;
mod tree;
mod turn;
mod walks;

#[cfg(any(feature = "lifecycle", feature = "http"))]
pub(crate) use self::ending::Flushing;
pub(crate) use self::ending::Listing;
pub(crate) use self::error::LONGEST_HAND_OVER;
pub use self::error::{BoxError, ControlError, ShutdownInProgress};
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub(crate) use self::handle::Hold;
pub(crate) use self::handle::Scope;
#[cfg(feature = "signal")]
pub(crate) use self::handle::Trigger;
pub use self::report::{Counts, Held, ShutdownReport};
pub(crate) use self::roster::Listed;
pub(crate) use self::snapshot::ReportCell;
#[cfg(any(feature = "lifecycle", feature = "http"))]
pub(crate) use self::status::LateWork;
pub use self::status::Notice;
pub(crate) use self::status::Status;
pub(crate) use self::ticket::{Admission, Ticket};
#[cfg(any(feature = "lifecycle", feature = "http"))]
pub(crate) use self::tree::PROGRESS_LOG_EVERY;
