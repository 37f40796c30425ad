//! Reading headers as they are really sent: in any letter case, with parameters, and as lists.

use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::SizeHint;

/// The content type without its parameters.
pub(crate) fn media_type(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(CONTENT_TYPE).map(without_parameters)
}

pub(super) fn without_parameters(content_type: &HeaderValue) -> &[u8] {
    up_to(b';', content_type.as_bytes())
}

/// The Content-Length with which a response will be sent, if it will have one.
pub(crate) fn length(headers: &HeaderMap, body: SizeHint) -> Option<u64> {
    body.exact().or_else(|| headers.get(CONTENT_LENGTH)?.to_str().ok()?.trim().parse().ok())
}

/// Whether `text` has `before`, a dash and `after` in it, in any letter case. Headers have few dashes, so
/// this is quicker than parsing them.
pub(super) fn has_around_a_dash(text: &[u8], before: &str, after: &str) -> bool {
    let is = |part: Option<&[u8]>, word: &str| {
        part.is_some_and(|part| part.eq_ignore_ascii_case(word.as_bytes()))
    };
    memchr::memchr_iter(b'-', text).any(|at| {
        is(text[at + 1..].get(..after.len()), after)
            && is(at.checked_sub(before.len()).map(|start| &text[start..at]), before)
    })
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
