//! The adapters that put a scope's ticket around a stream or a piece of work.
//!
//! A [`Tracked`] or [`Revocable`] stream has a `registration`. A [`Permit`] is a handle to some
//! `work`, which may be `current` while its code runs. Work can have an owner, such as a request
//! whose response will be made from the streams that its handler tracks. `cuts` is what the work
//! knows of those streams.

mod activation;
mod cell;
pub(crate) mod current;
mod cuts;
pub mod ending;
mod opening;
mod passivation;
mod permit;
mod registration;
mod revocable;
mod tracked;
mod work;

pub use self::activation::Activation;
#[cfg(feature = "http")]
pub(crate) use self::cell::RevocableCell;
#[cfg(feature = "http")]
pub(crate) use self::cuts::Cut;
#[cfg(feature = "tower")]
pub(crate) use self::opening::Opening;
pub use self::passivation::Ended;
#[cfg(feature = "http")]
pub(crate) use self::permit::Marker;
pub use self::permit::Permit;
pub(crate) use self::registration::Registration;
pub use self::revocable::Revocable;
pub use self::tracked::Tracked;
#[cfg(feature = "http")]
pub(crate) use self::work::Owner;
#[cfg(any(feature = "http", feature = "lifecycle"))]
pub(crate) use self::work::Work;
