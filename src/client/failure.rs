//! Which errors a stream can be resumed after.

use std::error::Error;
use std::io::{self, ErrorKind};

use crate::scope::ShutdownInProgress;

pub(super) enum Failure {
    Shutdown(ShutdownInProgress),
    BrokenConnection,
    /// An HTTP response began, and its body broke. That is also how our servers refuse a stream of
    /// events to a client that is no browser, so the server may be well and only draining.
    BrokenResponse,
    /// The stream can give nothing more that makes sense, and opening it again would not help.
    #[cfg_attr(not(feature = "tonic"), allow(dead_code, reason = "only tonic's streams do this"))]
    Unreadable,
    Other,
}

type AnyError = dyn Error + 'static;

impl Failure {
    /// `is_open` says that the error came from a stream, and not from the attempt to open one.
    pub(super) fn of(error: &AnyError, is_open: bool) -> Self {
        if let Some(shutdown) = ShutdownInProgress::find(error) {
            return Self::Shutdown(shutdown);
        }
        #[cfg(feature = "tonic")]
        if let Some(failure) = chain(error).find_map(Self::of_call) {
            return failure;
        }
        let is_broken =
            |it| is_broken_socket(it, is_open) || is_broken_http(it) || is_timeout(it, is_open);
        if !chain(error).any(is_broken) {
            Self::Other
        } else if is_open && is_broken_response(error) {
            Self::BrokenResponse
        } else {
            Self::BrokenConnection
        }
    }

    /// UNAVAILABLE is how a proxy says that the server is gone, and gRPC defines it as worth a retry.
    ///
    /// No other code tells. tonic gives a broken connection UNKNOWN, INTERNAL or CANCELLED, and a
    /// handler may return those too. So we go by tonic's own messages, or else by the status's source.
    #[cfg(feature = "tonic")]
    fn of_call(error: &AnyError) -> Option<Self> {
        /// What tonic says, with no source, when a proxy ends the body of a server that has died.
        const CUT_SHORT: [&str; 2] =
            ["protocol error: missing grpc-status trailer", "Unexpected EOF decoding stream"];
        /// After these, tonic no longer knows where a message begins, and gives an error for each byte
        /// that is left. The first is what it makes of a proxy's error page.
        const LOST_ITS_PLACE: [&str; 2] = [
            "protocol error: received message with invalid compression flag",
            "Error, decoded message length too large",
        ];
        /// gRPC maps these HTTP statuses to UNAVAILABLE, but tonic does so only if there is no page.
        const UNAVAILABLE_PAGES: [&str; 4] =
            ["with status: 429", "with status: 502", "with status: 503", "with status: 504"];

        if error.is::<tonic::ConnectError>() {
            return Some(Self::BrokenConnection);
        }
        let status: &tonic::Status = error.downcast_ref()?;
        if let Some(shutdown) = ShutdownInProgress::from_status(status) {
            return Some(Self::Shutdown(shutdown));
        }
        let message = status.message();
        if LOST_ITS_PLACE.iter().any(|text| message.starts_with(text)) {
            let is_unavailable = UNAVAILABLE_PAGES.iter().any(|text| message.contains(text));
            return Some(if is_unavailable { Self::BrokenConnection } else { Self::Unreadable });
        }
        // Both ends time a call that has a deadline, and the server's status has no source.
        let has_timed_out = status.code() == tonic::Code::Cancelled
            && message == tonic::TimeoutExpired(()).to_string();
        let is_broken = status.code() == tonic::Code::Unavailable
            || has_timed_out
            || CUT_SHORT.iter().any(|text| message.starts_with(text));
        is_broken.then_some(Self::BrokenConnection)
    }
}

fn chain(error: &AnyError) -> impl Iterator<Item = &AnyError> {
    std::iter::successors(Some(error), |&error| cause(error))
}

/// The `source` of an `io::Error` skips the error that it wraps. This does not.
fn cause(error: &AnyError) -> Option<&AnyError> {
    let wrapped = error.downcast_ref().and_then(io::Error::get_ref);
    wrapped.map_or(error.source(), |wrapped| Some(wrapped))
}

fn is_broken_socket(error: &AnyError, is_open: bool) -> bool {
    use ErrorKind::*;
    error.downcast_ref().is_some_and(|error: &io::Error| match error.kind() {
        BrokenPipe | ConnectionAborted | ConnectionReset | NotConnected | UnexpectedEof => true,
        ConnectionRefused | HostUnreachable | NetworkDown | NetworkUnreachable | TimedOut => true,
        // While its server restarts, a Unix socket may have no file, or a full backlog. In a stream
        // that is open, these kinds are about something else.
        NotFound | WouldBlock => !is_open,
        _ => false,
    })
}

/// Whether this is an error of hyper's, which reqwest and tonic pass on, for which the caller is not
/// to blame. A reset stream, a GOAWAY and a connection that closed early have no `io::Error` in them.
///
/// A client need not depend on hyper, so we cannot name its type. We read the type and the kind from
/// `Debug`, because `Display` has phrases such as "channel closed" that other crates use too.
fn is_broken_http(error: &AnyError) -> bool {
    // hyper blames its user for `DispatchGone`, which means that the connection ended first.
    let is_broken =
        |kind: &str| !kind.starts_with("User(") || kind.starts_with("User(DispatchGone");
    format!("{error:?}").strip_prefix("hyper::Error(").is_some_and(is_broken)
}

/// A gRPC server says when it refuses, so there a broken body is nothing but a failure.
fn is_broken_response(error: &AnyError) -> bool {
    #[cfg(feature = "tonic")]
    if chain(error).any(|it| it.is::<tonic::Status>()) {
        return false;
    }
    chain(error).any(|it| format!("{it:?}").starts_with("hyper::Error(Body"))
}

/// Whether the client has given up waiting for its server. These types are private, or belong to
/// crates that a client need not have, so they too are known by their text.
fn is_timeout(error: &AnyError, is_open: bool) -> bool {
    match format!("{error:?}").as_str() {
        // This is reqwest's, for each of its timeouts.
        "TimedOut" => error.to_string() == "operation timed out",
        // This is tokio's or tower's. A stream that yields one carries on afterwards.
        "Elapsed(())" => !is_open,
        _ => false,
    }
}
