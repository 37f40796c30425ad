//! How a [`Tracked`](crate::Tracked) stream shows that it was refused or closed.
//!
//! These types only fill its second parameter. You need them to name the stream's type.

use std::fmt;

use crate::scope::ShutdownInProgress;

/// One of the endings in this module, for a source whose items are `T`.
pub trait Ending<T>: sealed::Sealed {
    /// The tracked stream's item.
    type Item;

    #[doc(hidden)]
    const REPLACES_THE_ERROR: bool = false;

    #[doc(hidden)]
    fn pass(item: T) -> Self::Item;

    #[doc(hidden)]
    fn last(&mut self, error: ShutdownInProgress) -> Option<Self::Item>;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Wrap {}
    impl Sealed for super::Convert {}
    impl<F> Sealed for super::LastItem<F> {}
    impl Sealed for super::Quiet {}
}

/// Items become `Ok`, and the error comes last. See [`track`](crate::ShutdownManager::track).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Wrap;

impl<T> Ending<T> for Wrap {
    type Item = Result<T, ShutdownInProgress>;

    fn pass(item: T) -> Self::Item {
        Ok(item)
    }

    fn last(&mut self, error: ShutdownInProgress) -> Option<Self::Item> {
        Some(Err(error))
    }
}

/// The error comes last, as the source's own error type. See
/// [`track_fallible`](crate::ShutdownManager::track_fallible).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Convert;

impl<T, E: From<ShutdownInProgress>> Ending<Result<T, E>> for Convert {
    type Item = Result<T, E>;

    fn pass(item: Result<T, E>) -> Self::Item {
        item
    }

    fn last(&mut self, error: ShutdownInProgress) -> Option<Self::Item> {
        Some(Err(error.into()))
    }
}

/// An item made from the error comes last. See [`end_with`](crate::Tracked::end_with).
pub struct LastItem<F>(pub(crate) Option<F>);

impl<T, F: FnOnce(ShutdownInProgress) -> T> Ending<T> for LastItem<F> {
    type Item = T;

    const REPLACES_THE_ERROR: bool = true;

    fn pass(item: T) -> T {
        item
    }

    fn last(&mut self, error: ShutdownInProgress) -> Option<T> {
        self.0.take().map(|make| make(error))
    }
}

impl<F> fmt::Debug for LastItem<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LastItem").finish_non_exhaustive()
    }
}

/// The stream just ends. See [`end_quietly`](crate::Tracked::end_quietly).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Quiet;

impl<T> Ending<T> for Quiet {
    type Item = T;

    const REPLACES_THE_ERROR: bool = true;

    fn pass(item: T) -> T {
        item
    }

    fn last(&mut self, _: ShutdownInProgress) -> Option<T> {
        None
    }
}
