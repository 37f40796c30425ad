//! How an HTTP/1 response tells its client not to use the connection again.

use http::header::CONNECTION;
use http::response::Parts;
use http::{HeaderValue, StatusCode};

use super::client::Client;

/// Whether the connection carries something other than HTTP after a response with this status.
pub(crate) fn is_upgrade(status: StatusCode, client: &Client) -> bool {
    status == StatusCode::SWITCHING_PROTOCOLS || (client.asks_for_a_tunnel && status.is_success())
}

/// `may_break` says that the body has no length, and may yet be cut.
pub(crate) fn ask_to_close(head: &mut Parts, client: &Client, may_break: bool) {
    if !client.speaks_http1() || is_upgrade(head.status, client) {
        return;
    }
    if !(may_break && client.may_be_undici) {
        head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
    } else if !head.headers.contains_key(CONNECTION) {
        // undici, which is Node's fetch, takes a chunked body with `Connection: close` for complete even
        // if it breaks. It obeys this instead. Naming it in `Connection` keeps proxies from passing it on.
        head.headers.insert(CONNECTION, HeaderValue::from_static("keep-alive"));
        head.headers.insert("keep-alive", HeaderValue::from_static("timeout=0"));
    }
}
