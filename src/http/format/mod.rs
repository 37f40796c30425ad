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
mod lines;
mod multipart;
mod refusal;
mod scanner;
mod sse;
pub(crate) mod websocket;

use http::header::CONTENT_LENGTH;
use http::response::Parts;

use self::client::Call;
#[cfg(feature = "axum")]
pub(crate) use self::client::PROBES;
pub(crate) use self::client::{Client, is_preflight, is_probe};
pub use self::ending::BodyEnding;
pub(crate) use self::ending::End;
pub(crate) use self::headers::media_type;
#[cfg(feature = "axum")]
pub(crate) use self::refusal::unavailable;
pub(crate) use self::refusal::{Refusal, hides_a_refusal, refusal, refuses_by_ending};
pub(crate) use self::scanner::Scanner;

/// The scanner for a response of unknown length, if it is a stream or may be one. `declared` are the
/// media types that the user has said are streams.
pub(crate) fn scanner(
    head: &Parts,
    client: &Client,
    declared: &[Box<str>],
) -> Option<Box<dyn Scanner>> {
    let Parts { status, headers, .. } = head;
    // A response that has failed has no stream to end, and one of known length ends by itself.
    let may_stream = status.is_success() && !headers.contains_key(CONTENT_LENGTH);
    let media_type = media_type(headers).filter(|_| may_stream)?;
    let is_declared = declared.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(media_type));
    let is_events = headers::is_event_stream(media_type);
    if headers::is_compressed(headers) {
        return (is_events || is_declared).then(|| Box::new(chunks::Compressed) as _);
    }
    Some(match Call::of(media_type) {
        // A status in the headers has ended the call already.
        Some(_) if headers.contains_key(&grpc::STATUS) => return None,
        Some(Call::Grpc) => Box::new(grpc::Grpc::new()),
        // These types also serve for files, so they count only as the answer to a call.
        Some(_) if client.call.is_none() && !is_declared => return None,
        Some(Call::GrpcWeb { is_text }) => Box::new(grpc_web::GrpcWeb::new(is_text)),
        Some(Call::Connect { .. }) => Box::new(connect::Connect::new()),
        None if is_events => Box::new(sse::Events::new(client)),
        None if !is_declared => return None,
        None if lines::is_named(media_type) => Box::new(lines::Lines::default()),
        None => multipart::Multipart::new(headers)
            .map_or(Box::new(chunks::Chunks), |it| Box::new(it) as Box<dyn Scanner>),
    })
}
