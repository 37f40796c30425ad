//! Reading headers as they are really sent: in any letter case, with parameters, and as lists.

use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, Response};
use http_body::Body;

/// The content type without its parameters.
pub(crate) fn media_type(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(CONTENT_TYPE).map(|content_type| up_to(b';', content_type.as_bytes()))
}

/// Whether the response will be sent with a Content-Length.
pub(crate) fn has_length(response: &Response<impl Body>) -> bool {
    response.body().size_hint().exact().is_some() || response.headers().contains_key(CONTENT_LENGTH)
}

pub(super) fn is_event_stream(media_type: &[u8]) -> bool {
    media_type.eq_ignore_ascii_case(b"text/event-stream")
}

/// The media ranges in `Accept`, less those that a weight of zero rules out.
pub(super) fn accepted(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let is_zero_weight = |parameter: &[u8]| match parameter.trim_ascii() {
        [b'q' | b'Q', b'=', weight @ ..] => weight.iter().all(|digit| b"0.".contains(digit)),
        _ => false,
    };
    list(headers, ACCEPT)
        .filter(move |range| !range.split(|&byte| byte == b';').any(is_zero_weight))
        .map(|range| up_to(b';', range))
}

pub(super) fn says_no_cache(headers: &HeaderMap) -> bool {
    list(headers, CACHE_CONTROL).any(|directive| directive.eq_ignore_ascii_case(b"no-cache"))
}

pub(super) fn is_compressed(headers: &HeaderMap) -> bool {
    list(headers, CONTENT_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"identity"))
}

fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    let items = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

pub(super) fn up_to(separator: u8, text: &[u8]) -> &[u8] {
    text[..memchr::memchr(separator, text).unwrap_or(text.len())].trim_ascii()
}
