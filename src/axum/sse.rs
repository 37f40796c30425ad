//! One tracked event stream, with or without a layer around it.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{Stream, StreamExt};

use super::admit::Admit;
use crate::scope::BoxError;

/// Turns a stream of events into a response that ends with a `shutdown` event, and then cleanly.
///
/// Under [`serve`](super::serve) a plain [`Sse`] ends the same way, so use this for a stream that
/// belongs to another scope, or without `serve`. An error of the stream that is, wraps or was caused
/// by a [`ShutdownInProgress`](crate::ShutdownInProgress) gives the same ending. The response sends
/// axum's default keep-alive comments. Under a layer, the kind of client and the layer's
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
    let events =
        Sse::new(events.map(private::IntoEvent::into_result)).keep_alive(KeepAlive::default());
    streams.enter().events(events.into_response()).map(Body::new)
}

/// What [`sse`] can send: an [`Event`], or a `Result` of one.
#[diagnostic::on_unimplemented(note = "map the stream's items to `Event` or `Result<Event, E>`")]
pub trait SseItem: private::IntoEvent + 'static {}

impl SseItem for Event {}
impl<E: Into<BoxError> + 'static> SseItem for Result<Event, E> {}

mod private {
    use super::{BoxError, Event, Infallible};

    pub trait IntoEvent {
        type Error: Into<BoxError>;

        fn into_result(self) -> Result<Event, Self::Error>;
    }

    impl IntoEvent for Event {
        type Error = Infallible;

        fn into_result(self) -> Result<Event, Infallible> {
            Ok(self)
        }
    }

    impl<E: Into<BoxError>> IntoEvent for Result<Event, E> {
        type Error = E;

        fn into_result(self) -> Self {
            self
        }
    }
}
