//! The adapters that put a scope's ticket around a stream or a piece of work.

mod activation;
pub mod ending;
mod opening;
mod passivation;
mod permit;
mod revocable;
mod tracked;

pub use self::activation::Activation;
#[cfg(feature = "tower")]
pub(crate) use self::opening::Opening;
pub use self::passivation::Ended;
pub use self::permit::Permit;
pub use self::revocable::Revocable;
pub use self::tracked::Tracked;
