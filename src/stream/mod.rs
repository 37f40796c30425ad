//! The adapters that put a scope's ticket around a stream or a piece of work.

mod activation;
pub mod ending;
#[cfg(feature = "http")]
pub(crate) mod loan;
pub(crate) mod nested;
mod opening;
mod passivation;
mod permit;
mod revocable;
mod shared;
mod tracked;

pub use self::activation::Activation;
#[cfg(feature = "tower")]
pub(crate) use self::opening::Opening;
pub use self::passivation::Ended;
pub use self::permit::Permit;
pub use self::revocable::Revocable;
#[cfg(feature = "http")]
pub(crate) use self::shared::SharedTicket;
pub use self::tracked::Tracked;
