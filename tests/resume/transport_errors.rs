//! Which errors of a connection are tried again.
//!
//! `resume` knows hyper's errors by their text, with or without the feature `tonic`. These tests
//! guard that against a change in hyper.

use std::io::{self, ErrorKind};

use axum::body::Body;
use futures::stream;
use http::Version;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use stream_shutdown::{BoxError, ShutdownManager};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use crate::client::soon;
use crate::endpoints::{Address, Sender, VERSIONS, request};
use crate::script::{Answer::*, *};

/// The type of the HTTP/2 frame that begins a request.
const HEADERS: u8 = 1;

/// Whether `resume` opens again after this error, rather than pass it on.
async fn is_resumed_after(error: impl Into<BoxError>) -> bool {
    read(scripted([Fails(error.into()), Finishes(1)]).0).await == "1"
}

#[tokio::test]
async fn a_request_on_a_connection_that_the_server_has_closed_is_tried_again() {
    for version in VERSIONS {
        for address in Address::all() {
            let streams = ShutdownManager::close_immediately();
            let server = address.serve(&streams);
            let mut sender = Sender::over(address.connect().await.unwrap(), version).await.unwrap();
            sender.send(request("HEAD", version, 0)).await.unwrap();
            streams.shutdown();
            soon(server).await;

            let sent = soon(sender.send(request("GET", version, 0))).await;
            assert!(is_resumed_after(sent.unwrap_err()).await, "{version:?}");
            assert!(is_resumed_after(soon(sender.ready()).await.unwrap_err()).await, "{version:?}");
        }
    }
}

/// The errors of hyper and of reqwest when a server answers a request with `bytes`, and hangs up.
/// Our servers do these things only in a race, which a test cannot bring about at will.
async fn errors_after(bytes: &'static [u8], version: Version) -> [BoxError; 2] {
    let reserved = Address::bind(([127, 0, 0, 1], 0).into());
    let listener = Address::listen(&reserved);
    tokio::spawn(async move {
        loop {
            let (mut connection, _) = listener.accept().await.unwrap();
            // This is the preface of HTTP/2, or the start of an HTTP/1.1 request.
            connection.read_exact(&mut [0; 24]).await.unwrap();
            let mut head = [0; 9];
            while version == Version::HTTP_2 && head[3] != HEADERS {
                connection.read_exact(&mut head).await.unwrap();
                connection.read_exact(&mut vec![0; head[2].into()]).await.unwrap();
            }
            connection.write_all(bytes).await.unwrap();
            connection.shutdown().await.unwrap();
            tokio::spawn(async move { connection.read_to_end(&mut Vec::new()).await });
        }
    });
    let address = Address::Tcp(reserved);
    let mut sender = Sender::over(address.connect().await.unwrap(), version).await.unwrap();
    let (http, url) = address.reqwest(version);
    [
        soon(sender.send(request("GET", version, 0))).await.unwrap_err().into(),
        soon(http.get(url).send()).await.unwrap_err().into(),
    ]
}

#[tokio::test]
async fn a_request_that_crosses_a_close_a_goaway_or_a_refused_stream_is_tried_again() {
    // Each follows an empty SETTINGS frame.
    const GOAWAY: &[u8] = b"\0\0\0\x04\0\0\0\0\0\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0";
    const REFUSED_STREAM: &[u8] = b"\0\0\0\x04\0\0\0\0\0\0\0\x04\x03\0\0\0\0\x01\0\0\0\x07";
    for (bytes, version, seen) in [
        (&b""[..], Version::HTTP_11, "IncompleteMessage"),
        (b"", Version::HTTP_2, "Io"),
        (GOAWAY, Version::HTTP_2, "GoAway"),
        (REFUSED_STREAM, Version::HTTP_2, "REFUSED_STREAM"),
    ] {
        let [of_hyper, of_reqwest] = errors_after(bytes, version).await;
        assert!(format!("{of_hyper:?}").contains(seen), "{of_hyper:?}");
        assert!(is_resumed_after(of_hyper).await, "{seen}");
        assert!(is_resumed_after(of_reqwest).await, "{seen}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_whose_connection_is_dropped_is_tried_again_even_inside_an_io_error() {
    let (near, mut far) = duplex(1024);
    let (mut sender, connection) = http1::handshake(TokioIo::new(near)).await.unwrap();
    let connection = tokio::spawn(connection);
    let response = sender.send_request(request("GET", Version::HTTP_11, 0));
    far.read_u8().await.unwrap();
    connection.abort();
    let error = response.await.unwrap_err();
    assert!(error.is_user());
    assert!(is_resumed_after(io::Error::other(error)).await);
}

#[tokio::test(start_paused = true)]
async fn the_callers_own_mistakes_and_errors_that_only_sound_like_hypers_are_passed_on() {
    let (near, _far) = duplex(1024);
    let mut sender = Sender::over(near, Version::HTTP_11).await.unwrap();
    let body = Body::from_stream(stream::iter([Err::<&[u8], _>("no such row")]));
    let error = sender.send(request("POST", Version::HTTP_11, 0).map(|_| body)).await.unwrap_err();
    assert!(!is_resumed_after(format!("upstream: {error:?}")).await);
    assert!(!is_resumed_after(error).await);
    assert!(!is_resumed_after("channel closed").await);
    assert!(!is_resumed_after(reqwest::Client::new().get("no url").build().unwrap_err()).await);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_an_open_stream_does_not_find_is_no_broken_connection() {
    let missing = io::Error::new(ErrorKind::NotFound, "no such segment");
    assert_eq!(read(scripted([Gives(1, missing.into())]).0).await, "1, no such segment");
}

#[cfg(unix)]
mod unix {
    use std::convert::Infallible;

    use futures::{StreamExt, TryStreamExt};
    use stream_shutdown::client;
    use tokio::net::{UnixListener, UnixSocket, UnixStream};
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_unix_socket_whose_file_is_absent_for_six_seconds_is_waited_for() {
        let directory = tempfile::tempdir().unwrap();
        let file = &Address::file(&directory);
        let open = |_, _| async move {
            std::os::unix::net::UnixStream::connect(file)?;
            Ok(stream::iter([Ok::<_, Infallible>(1)]))
        };
        let restart = async {
            sleep(millis(6000)).await;
            UnixListener::bind(file).unwrap()
        };
        let (items, _listener) = tokio::join!(read(client::resume(0, open, |_, _| {})), restart);
        assert_eq!(items, "1");
    }

    #[tokio::test]
    async fn a_unix_socket_whose_backlog_is_full_is_tried_again() {
        let directory = tempfile::tempdir().unwrap();
        let (file, socket) = (Address::file(&directory), UnixSocket::new_stream().unwrap());
        socket.bind(&file).unwrap();
        let _listener = socket.listen(1).unwrap();
        let attempts = stream::repeat(&file).then(UnixStream::connect).take(100);
        assert!(is_resumed_after(attempts.try_collect::<Vec<_>>().await.unwrap_err()).await);
    }
}
