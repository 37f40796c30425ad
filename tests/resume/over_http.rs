//! What our servers do to hyper's and reqwest's clients, and that each of them comes back.
//!
//! `resume` knows hyper's errors by their text, with or without the feature `tonic`. These tests
//! guard that against a change in hyper.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::body::Body;
use axum::response::sse::{Event, Sse};
use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use http::{HeaderMap, Request, Response, StatusCode, Uri, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use sse_stream::SseStream;
use stream_shutdown::{BoxError, ShutdownInProgress, ShutdownManager, client};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
#[cfg(unix)]
use tokio::net::{UnixListener, UnixSocket, UnixStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::client::{listen, soon};
use crate::recipe;
use crate::script::{Answer::*, *};

const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];

/// The type of the HTTP/2 frame that begins a request.
const HEADERS: u8 = 1;

/// Sends the two events after `Last-Event-ID`, and then stays open. At `/later` they are not ready at
/// once, so a refusal carries none of them.
fn app() -> Router {
    Router::new().fallback(async |uri: Uri, headers: HeaderMap| {
        let after = headers.get("last-event-id").map_or("0", |id| id.to_str().unwrap());
        let after: u64 = after.parse().unwrap();
        let is_later = uri.path() == "/later";
        let event = move |id: u64| async move {
            if is_later {
                sleep(millis(300)).await;
            }
            Ok::<_, Infallible>(Event::default().id(id.to_string()).data("x"))
        };
        Sse::new(stream::iter([after + 1, after + 2]).then(event).chain(stream::pending()))
    })
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Where one server after another listens.
enum Address {
    /// The socket does not listen. It keeps others from taking the port between two servers.
    Tcp(TcpSocket),
    #[cfg(unix)]
    Unix(tempfile::TempDir),
}

impl Address {
    fn tcp() -> Self {
        Self::Tcp(Self::bind(([127, 0, 0, 1], 0).into()))
    }

    /// One of each kind that this system has.
    fn all() -> Vec<Self> {
        vec![
            Self::tcp(),
            #[cfg(unix)]
            Self::Unix(tempfile::tempdir().unwrap()),
        ]
    }

    fn bind(address: SocketAddr) -> TcpSocket {
        let socket = TcpSocket::new_v4().unwrap();
        #[cfg(unix)]
        socket.set_reuseport(true).unwrap();
        #[cfg(windows)]
        socket.set_reuseaddr(true).unwrap();
        socket.bind(address).unwrap();
        socket
    }

    fn listen(reserved: &TcpSocket) -> TcpListener {
        Self::bind(reserved.local_addr().unwrap()).listen(128).unwrap()
    }

    #[cfg(unix)]
    fn file(directory: &tempfile::TempDir) -> std::path::PathBuf {
        directory.path().join("socket")
    }

    /// Listens at once. The future serves until `streams` has shut down, and then leaves no socket.
    fn serve<'a>(&'a self, streams: &ShutdownManager) -> impl Future<Output = ()> + use<'a> {
        let server = match self {
            Self::Tcp(reserved) => {
                stream_shutdown::axum::serve(Self::listen(reserved), app(), streams)
            }
            #[cfg(unix)]
            Self::Unix(directory) => {
                let listener = UnixListener::bind(Self::file(directory)).unwrap();
                stream_shutdown::axum::serve(listener, app(), streams)
            }
        };
        let server = tokio::spawn(server);
        async move {
            server.await.unwrap().unwrap();
            #[cfg(unix)]
            if let Self::Unix(directory) = self {
                std::fs::remove_file(Self::file(directory)).unwrap();
            }
        }
    }

    async fn connect(&self) -> io::Result<Box<dyn Io>> {
        Ok(match self {
            Self::Tcp(reserved) => Box::new(TcpStream::connect(reserved.local_addr()?).await?),
            #[cfg(unix)]
            Self::Unix(it) => Box::new(UnixStream::connect(Self::file(it)).await?),
        })
    }

    fn reqwest(&self, version: Version) -> (reqwest::Client, String) {
        let mut builder = reqwest::Client::builder().no_proxy();
        if version == Version::HTTP_2 {
            builder = builder.http2_prior_knowledge();
        }
        let (builder, host) = match self {
            Self::Tcp(reserved) => (builder, reserved.local_addr().unwrap().to_string()),
            #[cfg(unix)]
            Self::Unix(it) => (builder.unix_socket(Self::file(it)), "localhost".to_owned()),
        };
        (builder.build().unwrap(), format!("http://{host}"))
    }
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Sender {
    async fn over(
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        version: Version,
    ) -> hyper::Result<Self> {
        if version == Version::HTTP_2 {
            let (sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(io)).await?;
            tokio::spawn(connection);
            return Ok(Self::Http2(sender));
        }
        let (sender, connection) = http1::handshake(TokioIo::new(io)).await?;
        tokio::spawn(connection);
        Ok(Self::Http1(sender))
    }

    async fn ready(&mut self) -> hyper::Result<()> {
        match self {
            Self::Http1(sender) => sender.ready().await,
            Self::Http2(sender) => sender.ready().await,
        }
    }

    async fn send(&mut self, request: Request<Body>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Http1(sender) => sender.send_request(request).await,
            Self::Http2(sender) => sender.send_request(request).await,
        }
    }
}

fn request(method: &str, version: Version, after: u64) -> Request<Body> {
    let request = Request::builder().method(method).version(version).uri("http://localhost/");
    request.header("last-event-id", after).body(Body::empty()).unwrap()
}

fn id(event: sse_stream::Sse) -> u64 {
    event.id.unwrap().parse().unwrap()
}

/// Takes a subscriber through a drain with refusals, a restart with nothing listening in between,
/// and a forced stop. It must see every event once, and no error.
async fn follow(address: &Address, ids: impl Stream<Item = Result<u64, BoxError>>) {
    let (seen, mut last_seen) = watch::channel(0);
    let subscriber = ids.for_each(|id| {
        seen.send_modify(|last| assert_eq!(id.unwrap(), std::mem::replace(last, *last + 1) + 1));
        future::ready(())
    });
    let mut until_seen = async |id| drop(soon(last_seen.wait_for(|last| *last >= id)).await);
    let manager = || ShutdownManager::builder().retry_after(millis(10)..=millis(10)).build();

    let deploy = async {
        let streams = manager();
        let server = address.serve(&streams);
        until_seen(2).await;
        streams.drain().await;
        while streams.report().counts().refused() == 0 {
            sleep(millis(10)).await;
        }
        streams.resume().unwrap();
        until_seen(4).await;
        streams.shutdown();
        server.await;

        sleep(millis(500)).await;
        let streams = manager();
        let server = address.serve(&streams);
        until_seen(6).await;
        streams.force();
        server.await;

        let _server = address.serve(&manager());
        until_seen(8).await;
    };
    tokio::select! {
        () = soon(deploy) => {}
        () = subscriber => panic!("an endless stream looked complete"),
    }
}

/// A GET is refused with a broken body, and a POST with 503.
async fn follow_with_hyper(address: &Address, method: &str, version: Version) {
    let open = |after, _| async move {
        let mut sender = Sender::over(address.connect().await?, version).await?;
        let response = sender.send(request(method, version, after)).await?;
        if let Some(refusal) = ShutdownInProgress::from_headers(response.headers()) {
            return Err(refusal.into());
        }
        Ok(SseStream::new(response.into_body()).map_ok(id))
    };
    let ids = client::resume(0, open, |after, id| *after = *id);
    follow(address, ids.max_wait(millis(200)).max_retries(1000)).await;
}

#[tokio::test]
async fn hyper_sees_every_event_once_across_a_drain_a_restart_and_a_forced_stop() {
    let mut runs = Vec::new();
    for (method, version) in VERSIONS.into_iter().flat_map(|it| [("GET", it), ("POST", it)]) {
        for address in Address::all() {
            runs.push(async move { follow_with_hyper(&address, method, version).await });
        }
    }
    future::join_all(runs).await;
}

#[tokio::test]
async fn a_body_that_is_broken_by_a_reset_is_resumed() {
    follow_with_hyper(&Address::tcp(), "GET", Version::HTTP_10).await;
}

/// The recipe with no `User-Agent`, which is sent a broken body in place of the `shutdown` event.
fn plain_events<'a>(
    http: &'a reqwest::Client,
    url: &'a str,
) -> client::Resuming<'a, String, sse_stream::Sse> {
    let open = move |last_id: String, _| async move {
        let request = http.get(url).header("accept", "text/event-stream");
        let request = request.header("cache-control", "no-cache").header("last-event-id", last_id);
        Ok(SseStream::from_bytes_stream(request.send().await?.bytes_stream()))
    };
    client::resume("0".to_owned(), open, |last_id, event| *last_id = event.id.clone().unwrap())
}

/// Runs `check` with the recipe and with `plain_events`, on each transport.
async fn with_each_reqwest_client(
    path: &str,
    check: impl AsyncFn(&Address, client::Resuming<'_, String, sse_stream::Sse>),
) {
    let (check, mut runs) = (&check, Vec::new());
    for (is_recipe, version) in VERSIONS.into_iter().flat_map(|it| [(true, it), (false, it)]) {
        for address in Address::all() {
            runs.push(async move {
                let (http, url) = address.reqwest(version);
                let url = url + path;
                let subscribe = if is_recipe { recipe::events } else { plain_events };
                // Without the recipe's own `retry_if`, to show that no ending of ours needs it.
                check(&address, subscribe(&http, &url).retry_if(|_| false)).await;
            });
        }
    }
    future::join_all(runs).await;
}

#[tokio::test]
async fn reqwest_sees_every_event_once_across_a_drain_a_restart_and_a_forced_stop() {
    with_each_reqwest_client("/", async |address, events| {
        follow(address, events.max_wait(millis(200)).max_retries(1000).map_ok(id)).await;
    })
    .await;
}

#[tokio::test]
async fn reqwest_waits_out_a_drain_with_more_refusals_than_it_has_retries() {
    with_each_reqwest_client("/later", async |address, events| {
        let streams = ShutdownManager::close_immediately();
        let _server = address.serve(&streams);
        let mut ids = events.max_wait(millis(100)).max_retries(3).map_ok(id);
        assert_eq!(soon(ids.by_ref().take(2).count()).await, 2);
        let long_drain = async {
            streams.drain().await;
            while streams.report().counts().refused() < 8 {
                sleep(millis(10)).await;
            }
            streams.resume().unwrap();
            Ok(())
        };
        let reading = ids.take(2).try_collect::<Vec<_>>();
        let (ids, ()) = soon(future::try_join(reading, long_drain)).await.unwrap();
        assert_eq!(ids, [3, 4]);
    })
    .await;
}

#[tokio::test]
async fn the_recipe_waits_for_the_servers_hint() {
    let address = Address::tcp();
    let streams = ShutdownManager::builder().retry_after(millis(1500)..=millis(1500)).build();
    let _server = address.serve(&streams);
    let (http, url) = address.reqwest(Version::HTTP_11);
    let mut ids = recipe::events(&http, &url).map_ok(id);
    assert_eq!(soon(ids.by_ref().take(2).count()).await, 2);
    let began = Instant::now();
    streams.drain().await;
    streams.resume().unwrap();
    assert_eq!(soon(ids.try_next()).await.unwrap(), Some(3));
    assert!(began.elapsed() >= millis(1500));
}

#[tokio::test]
async fn the_recipe_retries_a_proxys_error_page_and_no_other_status() {
    static REQUESTS: AtomicUsize = AtomicUsize::new(0);
    let status =
        async || StatusCode::from_u16([502, 503, 504, 404][REQUESTS.fetch_add(1, SeqCst)]).unwrap();
    let (listener, url) = listen().await;
    tokio::spawn(axum::serve(listener, Router::new().fallback(status)).into_future());
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let mut events = recipe::events(&http, &url).max_wait(millis(10));
    let error = soon(events.try_next()).await.unwrap_err().downcast::<reqwest::Error>().unwrap();
    assert_eq!(error.status(), Some(StatusCode::NOT_FOUND));
}

#[test]
fn the_manual_has_the_recipe_that_is_tested() {
    let (_heading, recipe) = include_str!("recipe.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../../docs/resuming.md").contains(recipe));
}

/// Whether `resume` opens again after this error, rather than pass it on.
async fn is_resumed_after(error: impl Into<BoxError>) -> bool {
    read(scripted([Fails(error.into()), Finishes(1)]).0).await == "1"
}

/// With no parser in between, which would end at the first error, hyper repeats it for ever.
#[tokio::test]
async fn a_bare_http2_body_that_is_broken_is_resumed() {
    let (address, streams) = (Address::tcp(), ShutdownManager::close_immediately());
    let _server = address.serve(&streams);
    let address = &address;
    let open = |(), _| async move {
        let mut sender = Sender::over(address.connect().await?, Version::HTTP_2).await?;
        Ok(sender.send(request("GET", Version::HTTP_2, 0)).await?.into_body().into_data_stream())
    };
    let mut chunks = client::resume((), open, |(), _| {});
    let mut read_up_to = async |text: &str| {
        while !str::from_utf8(&soon(chunks.try_next()).await.unwrap().unwrap())
            .unwrap()
            .contains(text)
        {}
    };
    read_up_to("id: 2").await;
    streams.drain().await;
    read_up_to(": shutdown").await;
    streams.resume().unwrap();
    read_up_to("id: 1").await;
    assert_eq!(streams.active(), 1);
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

#[cfg(unix)]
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

#[cfg(unix)]
#[tokio::test]
async fn a_unix_socket_whose_backlog_is_full_is_tried_again() {
    let directory = tempfile::tempdir().unwrap();
    let (file, socket) = (Address::file(&directory), UnixSocket::new_stream().unwrap());
    socket.bind(&file).unwrap();
    let _listener = socket.listen(1).unwrap();
    let attempts = stream::repeat(&file).then(UnixStream::connect).take(100);
    assert!(is_resumed_after(attempts.try_collect::<Vec<_>>().await.unwrap_err()).await);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_an_open_stream_does_not_find_is_no_broken_connection() {
    let missing = io::Error::new(ErrorKind::NotFound, "no such segment");
    assert_eq!(read(scripted([Gives(1, missing.into())]).0).await, "1, no such segment");
}
