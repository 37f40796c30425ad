//! Reading headers as they are really sent.

use http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};

/// The content type without its parameters.
#[inline]
pub(super) fn media_type(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(CONTENT_TYPE).map(without_parameters)
}

pub(crate) fn without_parameters(content_type: &HeaderValue) -> &[u8] {
    up_to(b';', content_type.as_bytes())
}

/// The media ranges in `Accept`, less those that a weight of zero rules out.
pub(super) fn accepted(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let is_zero_weight = |parameter: &[u8]| match parameter.trim_ascii() {
        [b'q' | b'Q', b'=', weight @ ..] => weight.iter().all(|digit| b"0.".contains(digit)),
        _ => false,
    };
    let lists = headers.get_all(ACCEPT).into_iter();
    lists
        .flat_map(|list| list.as_bytes().split(|&byte| byte == b','))
        .filter(move |range| !range.split(|&byte| byte == b';').any(is_zero_weight))
        .map(|range| up_to(b';', range))
        .filter(|range| !range.is_empty())
}

pub(super) fn is_compressed(headers: &HeaderMap) -> bool {
    let mut codings = headers.get_all(CONTENT_ENCODING).into_iter();
    codings.any(|coding| !coding.is_empty() && !coding.as_bytes().eq_ignore_ascii_case(b"identity"))
}

pub(super) fn up_to(separator: u8, text: &[u8]) -> &[u8] {
    text[..memchr::memchr(separator, text).unwrap_or(text.len())].trim_ascii()
}
