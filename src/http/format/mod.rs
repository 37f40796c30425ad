//! What a stream looks like on the wire: where its records end, how it ends, and how it is refused.
//!
//! To add a format, implement [`Scanner`] in a new file, and name it in [`scanner`]. `lines` is the
//! smallest example.

mod chunks;
mod client;
mod connect;
mod ending;
mod envelopes;
pub(crate) mod grpc;
mod grpc_web;
mod headers;
mod keep_alive;
mod lines;
mod multipart;
mod refusal;
mod scanner;
mod sse;
pub(crate) mod websocket;

use http::response::Parts;

use self::client::Call;
#[cfg(feature = "axum")]
pub(crate) use self::client::PROBES;
pub(crate) use self::client::{Client, is_preflight, is_probe};
pub use self::ending::BodyEnding;
pub(crate) use self::ending::End;
pub(crate) use self::headers::{length, media_type};
pub(crate) use self::keep_alive::ask_to_close;
#[cfg(feature = "hyper")]
pub(crate) use self::keep_alive::is_upgrade;
#[cfg(feature = "axum")]
pub(crate) use self::refusal::unavailable;
pub(crate) use self::refusal::{Refusal, hides_a_refusal, refusal, refuses_by_ending};
pub(crate) use self::scanner::Scanner;

/// The scanner for a response of unknown length, if it is a stream or may be one. `is_declared` says
/// whether the user has said that responses of a media type are streams.
pub(crate) fn scanner(
    head: &Parts,
    client: &Client,
    is_declared: impl FnOnce(&[u8]) -> bool,
) -> Option<Box<dyn Scanner>> {
    let Parts { status, headers, .. } = head;
    // A response that has failed has no stream to end.
    if !status.is_success() {
        return None;
    }
    let media_type = media_type(headers).unwrap_or_default();
    let (call, is_events) = (Call::of(media_type), headers::is_event_stream(media_type));
    // The types of calls also serve for files, so they count only as the answer to a call.
    let is_call = call.is_some() && (client.is_call() || call == Some(Call::Grpc));
    if !is_call && !is_events && !is_declared(media_type) {
        return None;
    }
    Some(match call {
        // A status in the headers has ended the call already.
        Some(_) if headers.contains_key(&grpc::STATUS) => return None,
        _ if headers::is_compressed(headers) => Box::new(chunks::Compressed { is_call }),
        Some(Call::Grpc) => Box::new(grpc::Grpc::new()),
        Some(Call::GrpcWeb { is_text }) => Box::new(grpc_web::GrpcWeb::new(is_text)),
        Some(Call::Connect) => Box::new(connect::Connect::new()),
        None if is_events => Box::new(sse::Events::new(client)),
        None if lines::is_named(media_type) => Box::new(lines::Lines::default()),
        None => multipart::Multipart::new(headers)
            .map_or(Box::new(chunks::Chunks), |it| Box::new(it) as Box<dyn Scanner>),
    })
}
