//! Reading headers as they are really sent.

use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE};

const EVENT_STREAM: &[u8] = b"text/event-stream";
const GRPC: &[u8] = b"application/grpc";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Content {
    EventStream,
    /// Not grpc-web, whose trailers are in its body.
    Grpc,
    Other,
}

pub(super) fn content(headers: &HeaderMap) -> Content {
    let media_type =
        headers.get(CONTENT_TYPE).map_or(&[][..], |value| up_to(b';', value.as_bytes()));
    if media_type.eq_ignore_ascii_case(EVENT_STREAM) {
        Content::EventStream
    } else if up_to(b'+', media_type).eq_ignore_ascii_case(GRPC) {
        Content::Grpc
    } else {
        Content::Other
    }
}

/// By name: `*/*` does not count.
pub(super) fn accepts_event_stream(headers: &HeaderMap) -> bool {
    let lists = headers.get_all(ACCEPT).into_iter();
    let mut ranges = lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
    ranges.any(|range| up_to(b';', range).eq_ignore_ascii_case(EVENT_STREAM))
}

pub(super) fn is_compressed(headers: &HeaderMap) -> bool {
    let mut codings = headers.get_all(CONTENT_ENCODING).into_iter();
    codings.any(|coding| !coding.is_empty() && !coding.as_bytes().eq_ignore_ascii_case(b"identity"))
}

fn up_to(separator: u8, text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == separator).next().unwrap_or_default().trim_ascii()
}
