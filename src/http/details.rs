//! The error's details on the wire: as headers and as JSON, written and read back.

use std::borrow::Cow;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use serde_json::{Value, json};

use crate::registry::Reason;
use crate::scope::{LONGEST_HAND_OVER, ShutdownInProgress};

const REASON: &str = "shutdown-reason";
const SCOPE: &str = "shutdown-scope";
const HAND_OVER: &str = "shutdown-hand-over";
const SERVER_STAYS: &str = "shutdown-server-stays";
/// `Retry-After` has only whole seconds.
const RETRY_AFTER_MS: &str = "retry-after-ms";
const GRPC_PUSHBACK_MS: &str = "grpc-retry-pushback-ms";

/// gRPC clients reject trailers over about 8 KiB, and a name may be of any length.
const LONGEST_SCOPE: usize = 256;

/// Clients read a retry hint into a signed 32-bit number.
pub(crate) fn retry_millis(error: &ShutdownInProgress) -> u32 {
    error.retry_after().as_millis().min(i32::MAX as u128) as u32
}

/// For an HTTP response. The retry hint is in `retry-after-ms`; the caller adds `Retry-After`.
pub(crate) fn to_headers(error: &ShutdownInProgress) -> HeaderMap {
    headers_with_hint_in(RETRY_AFTER_MS, error)
}

/// For a gRPC status. The retry hint is in `grpc-retry-pushback-ms`.
pub(crate) fn to_grpc_metadata(error: &ShutdownInProgress) -> HeaderMap {
    headers_with_hint_in(GRPC_PUSHBACK_MS, error)
}

fn headers_with_hint_in(hint: &'static str, error: &ShutdownInProgress) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(REASON, HeaderValue::from_static(error.reason().as_str()));
    let scope: String = error.scope().chars().take(LONGEST_SCOPE).collect();
    headers.insert(SCOPE, percent_encoded(&scope));
    if let Some(address) = error.hand_over() {
        headers.insert(HAND_OVER, percent_encoded(address));
    }
    if error.server_stays() {
        headers.insert(SERVER_STAYS, HeaderValue::from_static("true"));
    }
    headers.insert(hint, retry_millis(error).into());
    headers
}

fn percent_encoded(text: &str) -> HeaderValue {
    const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
    let encoded = utf8_percent_encode(text, UNSAFE).to_string();
    encoded.try_into().expect("percent-encoded text is visible ASCII")
}

/// The data of the `shutdown` event, on one line.
pub(crate) fn to_json(error: &ShutdownInProgress) -> String {
    let mut data = json!({
        "reason": error.reason().as_str(),
        "scope": error.scope(),
        "retry_after_ms": retry_millis(error),
        "hand_over": error.hand_over(),
    });
    if error.server_stays() {
        data["server_stays"] = true.into();
    }
    data.to_string()
}

/// # Reading it back in a client
///
/// The retry hint arrives in whole milliseconds. The hand-over address is whatever the peer sent, so
/// check it before you connect to it. A reason that this version does not know is read as
/// [`Reason::Closed`].
impl ShutdownInProgress {
    /// The error in the headers of a refusal, or in the trailers of a gRPC call. `None` if they hold
    /// none, or a malformed one.
    ///
    /// Headers carry the first 256 characters of the scope's name.
    ///
    /// ```
    /// use stream_shutdown::{Reason, ShutdownInProgress};
    ///
    /// let response = http::Response::builder()
    ///     .status(503)
    ///     .header("shutdown-reason", "refused")
    ///     .header("shutdown-scope", "root")
    ///     .header("retry-after-ms", "1500")
    ///     .body(())?;
    /// let error = ShutdownInProgress::from_headers(response.headers()).unwrap();
    /// assert_eq!((error.reason(), error.retry_after().as_millis()), (Reason::Refused, 1500));
    /// # Ok::<_, http::Error>(())
    /// ```
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        // The outer `Option` says whether the header is there, and the inner whether it is text.
        let text = |name: &str| -> Option<Option<Cow<'_, str>>> {
            Some(percent_decode(headers.get(name)?.as_bytes().trim_ascii()).decode_utf8().ok())
        };
        let retry_after = match text(GRPC_PUSHBACK_MS).or_else(|| text(RETRY_AFTER_MS)) {
            Some(millis) => Duration::from_millis(millis?.parse().ok()?),
            None => Duration::from_secs(text(RETRY_AFTER.as_str())??.parse().ok()?),
        };
        let hand_over = text(HAND_OVER).unwrap_or(Some("".into()))?;
        let server_stays = match text(SERVER_STAYS) {
            Some(flag) => flag?.to_ascii_lowercase().parse().ok()?,
            None => false,
        };
        received(&text(REASON)??, &text(SCOPE)??, retry_after, &hand_over, server_stays)
    }

    /// The error in the data of a server-sent `shutdown` event. `None` for any other text.
    ///
    /// ```
    /// use stream_shutdown::ShutdownInProgress;
    ///
    /// let data = r#"{"reason":"closed","scope":"root","retry_after_ms":1500,"hand_over":"b:80"}"#;
    /// assert_eq!(ShutdownInProgress::from_event_data(data).unwrap().hand_over(), Some("b:80"));
    /// assert!(ShutdownInProgress::from_event_data("[DONE]").is_none());
    /// ```
    pub fn from_event_data(data: &str) -> Option<Self> {
        let data: Value = serde_json::from_str(data).ok()?;
        let optional = |name| data.get(name).filter(|value| !value.is_null());
        received(
            data.get("reason")?.as_str()?,
            data.get("scope")?.as_str()?,
            Duration::from_millis(data.get("retry_after_ms")?.as_u64()?),
            optional("hand_over").map_or(Some(""), Value::as_str)?,
            optional("server_stays").map_or(Some(false), Value::as_bool)?,
        )
    }
}

fn received(
    reason: &str,
    scope: &str,
    retry_after: Duration,
    hand_over: &str,
    server_stays: bool,
) -> Option<ShutdownInProgress> {
    let known = Reason::ALL.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(reason));
    // A later version of the server may have more reasons. Its client should still come back.
    let reason = known.unwrap_or(Reason::Closed);
    if hand_over.len() > LONGEST_HAND_OVER {
        return None;
    }
    let error = ShutdownInProgress::new(reason, scope).with_retry_after(retry_after);
    Some(error.with_hand_over(hand_over).with_server_stays(server_stays))
}
