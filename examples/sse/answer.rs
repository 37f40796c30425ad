//! An answer that is streamed and has an end, as a language model's is. It cannot be resumed, so it
//! has to finish within the grace period.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::sse::Event;
use axum::response::{IntoResponse, Sse};
use futures::{StreamExt, stream};
use tokio_stream::wrappers::IntervalStream;

const PAUSE: Duration = Duration::from_millis(100);

/// Sends back the words of the request as events, ten a second.
pub async fn answer(text: String) -> impl IntoResponse {
    // The head waits for the first word. Caddy and Traefik sometimes cut an answer whose head
    // arrives in the same instant as they finish sending the request's body.
    tokio::time::sleep(PAUSE).await;
    let words: Vec<_> = text.split_whitespace().map(str::to_owned).collect();
    let pace = IntervalStream::new(tokio::time::interval(PAUSE));
    let events = stream::iter(words).zip(pace).map(|(word, _)| Event::default().data(word));
    Sse::new(events.map(Ok::<_, Infallible>))
}
