//! The adapters that put a scope's ticket around a stream or a piece of work.
//!
//! A [`Tracked`] or [`Revocable`] stream has a `registration`. A [`Permit`] is a handle to some
//! `work`, which may be `current` while its code runs. Work can be the owner of some output, as a request
//! is of its response. The streams that its code tracks then report to it.

mod activation;
mod cell;
pub(crate) mod current;
pub mod ending;
pub(crate) mod job;
mod opening;
mod passivation;
mod permit;
mod registration;
mod revocable;
mod tracked;
pub(crate) mod work;

pub use self::activation::Activation;
#[cfg(feature = "http")]
pub(crate) use self::cell::RevocableCell;
#[cfg(feature = "tower")]
pub(crate) use self::opening::Opening;
pub use self::passivation::Ended;
#[cfg(feature = "http")]
pub(crate) use self::permit::Marker;
pub use self::permit::Permit;
pub(crate) use self::registration::Registration;
pub use self::revocable::Revocable;
pub use self::tracked::Tracked;
