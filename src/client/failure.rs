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
    pub(super) fn of(error: &AnyError) -> Self {
        let chain = || std::iter::successors(Some(error), |&error| error.source());
        let shutdown = ShutdownInProgress::find(error);
        #[cfg(feature = "tonic")]
        let shutdown = shutdown
            .or_else(|| chain().find_map(|e| ShutdownInProgress::from_status(e.downcast_ref()?)));
        match shutdown {
            Some(shutdown) => Self::Shutdown(shutdown),
            None if chain().any(is_broken_socket) => Self::BrokenConnection,
            #[cfg(feature = "tonic")]
            None if chain().any(is_broken_call) => Self::BrokenConnection,
            None => Self::Other,
        }
    }
}

fn is_broken_socket(error: &AnyError) -> bool {
    matches!(
        error.downcast_ref().map(io::Error::kind),
        Some(
            ErrorKind::BrokenPipe
                | ErrorKind::ConnectionAborted
                | ErrorKind::ConnectionRefused
                | ErrorKind::ConnectionReset
                | ErrorKind::HostUnreachable
                | ErrorKind::NetworkDown
                | ErrorKind::NetworkUnreachable
                | ErrorKind::NotConnected
                | ErrorKind::TimedOut
                | ErrorKind::UnexpectedEof
        )
    )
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
    error.is::<tonic::ConnectError>()
        || error.downcast_ref::<hyper::Error>().is_some_and(|error| !error.is_user())
        || error.downcast_ref().is_some_and(is_from_a_proxy)
}
