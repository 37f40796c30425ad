//! The manual's recipe for server-sent events. A test checks that the manual has these very lines.

use futures::TryStreamExt;
use sse_stream::{Sse, SseStream};
use stream_shutdown::{BoxError, ShutdownInProgress, client};

pub fn events<'a>(http: &'a reqwest::Client, url: &'a str) -> client::Resuming<'a, String, Sse> {
    let open = move |last_id: String, _hand_over| async move {
        // A client that asks as a browser does is sent the `shutdown` event, with its retry hint.
        let mut request = http
            .get(url)
            .header("accept", "text/event-stream")
            .header("cache-control", "no-cache")
            .header("user-agent", "Mozilla/5.0 (compatible; my-app)");
        if !last_id.is_empty() {
            request = request.header("last-event-id", last_id);
        }
        let response = request.send().await?;
        let events = SseStream::from_bytes_stream(response.error_for_status()?.bytes_stream());
        Ok(events.err_into::<BoxError>().and_then(async |event| {
            let data = event.data.as_deref().filter(|_| event.event.as_deref() == Some("shutdown"));
            data.and_then(ShutdownInProgress::from_event_data).map_or(Ok(event), |e| Err(e.into()))
        }))
    };
    let advance = |last_id: &mut String, event: &Sse| {
        if let Some(id) = &event.id {
            last_id.clone_from(id);
        }
    };
    // These are a name that does not resolve for now, and a proxy that has no server.
    client::resume(String::new(), open, advance).retry_if(|error| {
        error.downcast_ref().is_some_and(|error: &reqwest::Error| {
            error.is_connect() || matches!(error.status().map(u16::from), Some(502..=504))
        })
    })
}
