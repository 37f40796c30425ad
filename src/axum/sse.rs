//! One tracked event stream, with or without a layer around it.

use std::convert::Infallible;
use std::panic::Location;

use axum::body::Body;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{Stream, StreamExt};

use super::Admit;
use crate::http::layer::track_by_hand;
use crate::scope::BoxError;

/// Turns a stream of events into a response that ends with a `shutdown` event, and then cleanly.
///
/// Under [`serve`](super::serve) a plain [`Sse`] ends the same way, so use this for a stream that
/// belongs to another scope, or without `serve`. An error of the stream that is, wraps or was caused
/// by a [`ShutdownInProgress`](crate::ShutdownInProgress) gives the same ending. The response sends
/// axum's default keep-alive comments. Under a layer, the request's method and the layer's
/// [`ending`](crate::http::ShutdownLayer::ending) choose the ending, as for any event stream.
///
/// ```
/// use axum::extract::State;
/// use axum::response::{Response, sse::Event};
/// use stream_shutdown::ShutdownManager;
///
/// async fn ticks(State(streams): State<ShutdownManager>) -> Response {
///     let events = futures::stream::repeat_with(|| Event::default().data("tick"));
///     stream_shutdown::axum::sse(&streams, events)
/// }
/// ```
#[track_caller]
pub fn sse<S>(streams: &impl Admit, events: S) -> Response
where
    S: Stream<Item: SseItem> + Send + 'static,
{
    let site = Location::caller();
    let admission = streams.stream(site);
    let events = Sse::new(events.map(sealed::Sealed::into_result)).keep_alive(KeepAlive::default());
    track_by_hand(events.into_response(), &streams.tracked_in(), admission, site).map(Body::new)
}

/// What [`sse`] can send: an [`Event`], or a `Result` of one.
#[diagnostic::on_unimplemented(note = "map the stream's items to `Event` or `Result<Event, E>`")]
pub trait SseItem: sealed::Sealed + 'static {}

impl SseItem for Event {}
impl<E: Into<BoxError> + 'static> SseItem for Result<Event, E> {}

mod sealed {
    use super::{BoxError, Event, Infallible};

    pub trait Sealed {
        type Error: Into<BoxError>;

        fn into_result(self) -> Result<Event, Self::Error>;
    }

    impl Sealed for Event {
        type Error = Infallible;

        fn into_result(self) -> Result<Event, Infallible> {
            Ok(self)
        }
    }

    impl<E: Into<BoxError>> Sealed for Result<Event, E> {
        type Error = E;

        fn into_result(self) -> Self {
            self
        }
    }
}
