//! Where the stream is in what a query handler answers.
//!
//! These types only fill the last parameter of a [`QueryLayer`](super::QueryLayer). You need them to
//! name its type.

use futures_util::Stream;

/// One of the shapes in this module, for an answer of type `A`.
pub trait Shape<A>: sealed::Sealed {
    /// The stream in the answer.
    type Stream: Stream;
    /// The answer with a `T` in the stream's place.
    type With<T>;

    #[doc(hidden)]
    fn map<T>(answer: A, track: impl FnOnce(Self::Stream) -> T) -> Self::With<T>;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::StreamOnly {}
    impl Sealed for super::WithInitial {}
}

/// The answer is the stream.
#[derive(Debug)]
pub enum StreamOnly {}

impl<S: Stream> Shape<S> for StreamOnly {
    type Stream = S;
    type With<T> = T;

    fn map<T>(stream: S, track: impl FnOnce(S) -> T) -> T {
        track(stream)
    }
}

/// The answer is a pair: an initial result, and a stream of updates.
#[derive(Debug)]
pub enum WithInitial {}

impl<I, S: Stream> Shape<(I, S)> for WithInitial {
    type Stream = S;
    type With<T> = (I, T);

    fn map<T>((initial, updates): (I, S), track: impl FnOnce(S) -> T) -> (I, T) {
        (initial, track(updates))
    }
}
