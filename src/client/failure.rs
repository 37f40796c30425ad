//! Which errors a stream can be resumed after.

use std::error::Error;
use std::io::{self, ErrorKind};

use crate::scope::ShutdownInProgress;

pub(super) enum Failure {
    Shutdown(ShutdownInProgress),
    BrokenConnection,
    Other,
}

type AnyError = dyn Error + 'static;

impl Failure {
    /// `is_open` says that the error came from a stream, and not from the attempt to open one.
    pub(super) fn of(error: &AnyError, is_open: bool) -> Self {
        let chain = || std::iter::successors(Some(error), |&error| cause(error));
        let shutdown = ShutdownInProgress::find(error);
        #[cfg(feature = "tonic")]
        let shutdown = shutdown
            .or_else(|| chain().find_map(|e| ShutdownInProgress::from_status(e.downcast_ref()?)));
        match shutdown {
            Some(shutdown) => Self::Shutdown(shutdown),
            None if chain().any(|it| is_broken_socket(it, is_open)) => Self::BrokenConnection,
            None if chain().any(is_broken_http) => Self::BrokenConnection,
            #[cfg(feature = "tonic")]
            None if chain().any(is_broken_call) => Self::BrokenConnection,
            None => Self::Other,
        }
    }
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

/// UNAVAILABLE is how a proxy says that the server is gone, and gRPC defines it as worth a retry.
///
/// No other code tells. tonic gives a broken connection UNKNOWN, INTERNAL or CANCELLED, and a handler
/// may return those too. But only a broken connection has the transport's error as its source.
#[cfg(feature = "tonic")]
fn is_broken_call(error: &AnyError) -> bool {
    /// What tonic says, with no source, when a proxy ends the body of a server that has died.
    const CUT_SHORT: [&str; 2] =
        ["protocol error: missing grpc-status trailer", "Unexpected EOF decoding stream"];
    /// What tonic says when it takes a proxy's error page for messages. nginx sends such a page.
    const ERROR_PAGES: [&str; 3] = [
        "response with status: 502 Bad Gateway",
        "response with status: 503 Service Unavailable",
        "response with status: 504 Gateway Timeout",
    ];

    let is_from_a_proxy = |status: &tonic::Status| {
        status.code() == tonic::Code::Unavailable
            || CUT_SHORT.iter().any(|text| status.message().starts_with(text))
            || ERROR_PAGES.iter().any(|text| status.message().ends_with(text))
    };
    error.is::<tonic::ConnectError>() || error.downcast_ref().is_some_and(is_from_a_proxy)
}
