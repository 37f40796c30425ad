//! An HTTP/1 client that hangs up, or sends more, while its request is open. Plain axum is run
//! beside our servers, since its results are the right ones.

use std::convert::Infallible;
use std::future::pending;
use std::io;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State, WebSocketUpgrade};
use axum::response::Sse;
use axum::routing::{any, post};
use futures::channel::mpsc;
use futures::{FutureExt, StreamExt, stream};
use http::StatusCode;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::sleep;

use crate::client::LONG;
use crate::memory::{Memory, Pipes, head, ms, read_rest, read_until};
use crate::server::{event, manager, three_events};

/// Where a handler says what has become of it.
type Log = mpsc::UnboundedSender<&'static str>;

struct LogsDrop(Log);

impl Drop for LogsDrop {
    fn drop(&mut self) {
        let _ = self.0.unbounded_send("dropped");
    }
}

struct PipeListener(Pipes);

impl axum::serve::Listener for PipeListener {
    type Io = DuplexStream;
    type Addr = ();

    async fn accept(&mut self) -> (DuplexStream, ()) {
        match self.0.next().await {
            Some(Ok(pipe)) => (pipe, ()),
            None => pending().await,
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

struct Peer {
    server: &'static str,
    client: DuplexStream,
    log: mpsc::UnboundedReceiver<&'static str>,
}

impl Peer {
    /// One connection to each kind of server.
    fn of_each(app: Router<Log>) -> [Self; 3] {
        ["plain axum", "axum", "hyper"].map(|server| {
            let ((sender, log), (client, pipe)) = (mpsc::unbounded(), duplex(1024));
            let (listener, pipes) = mpsc::unbounded::<Result<_, Infallible>>();
            listener.unbounded_send(Ok(pipe)).unwrap();
            let (app, streams) = (app.clone().with_state(sender), manager(LONG));
            tokio::spawn(async move {
                let _open = listener;
                match server {
                    "plain axum" => _ = axum::serve(PipeListener(pipes), app).await,
                    "axum" => {
                        _ = stream_shutdown::axum::serve(PipeListener(pipes), app, &streams).await;
                    }
                    _ => _ = stream_shutdown::hyper::serve(pipes, app, &streams).await,
                }
            });
            Self { server, client, log }
        })
    }

    async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.client.write_all(bytes.as_ref()).await.unwrap();
        sleep(ms(10)).await;
    }

    async fn hang_up(&mut self) {
        self.client.shutdown().await.unwrap();
        sleep(ms(10)).await;
    }

    #[track_caller]
    fn assert_logged(&mut self, expected: Option<&str>) {
        assert_eq!(self.log.next().now_or_never().flatten(), expected, "{}", self.server);
    }
}

const POST: &str = "POST / HTTP/1.1\r\ncontent-length: 5\r\n\r\n";
const CHUNKED_POST: &str = "POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n";

async fn assert_dropped_at_hang_up(app: Router<Log>, request: &[&str]) {
    for mut peer in Peer::of_each(app) {
        for part in request {
            peer.send(part).await;
        }
        peer.assert_logged(None);
        peer.hang_up().await;
        peer.assert_logged(Some("dropped"));
    }
}

async fn wait_for_ever(log: Log) {
    let _guard = LogsDrop(log);
    pending().await
}

#[tokio::test(start_paused = true)]
async fn a_waiting_handler_and_a_silent_or_stalled_stream_are_dropped() {
    let waits = async |State(log), _: Bytes| wait_for_ever(log).await;
    // One event is more than the pipe holds, and the client does not read.
    let streams = |events| {
        async move |State(log), _: Bytes| {
            let silence = wait_for_ever(log).map(|()| Ok(event(0))).into_stream();
            Sse::new(stream::select(silence, three_events().take(events)))
        }
    };
    for route in [any(waits), any(streams(0)), any(streams(1))] {
        let app = Router::new().route("/", route);
        assert_dropped_at_hang_up(app.clone(), &["GET / HTTP/1.1\r\n\r\n"]).await;
        assert_dropped_at_hang_up(app.clone(), &[POST, "hel", "lo"]).await;
        assert_dropped_at_hang_up(app, &[CHUNKED_POST, "2\r\nhi\r\n", "0\r\n\r\n"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_is_dropped_whatever_it_has_done_with_a_whole_body() {
    let has_not_read = async |State(log), _body: Body| wait_for_ever(log).await;
    let keeps = async |State(log), mut body: Body| {
        while body.frame().await.is_some() {}
        wait_for_ever(log).await;
    };
    let passes_on = async |State(log), mut body: Body| {
        tokio::spawn(async move {
            body.frame().await;
            sleep(ms(5)).await;
        });
        wait_for_ever(log).await;
    };
    for route in [post(has_not_read), post(keeps)] {
        assert_dropped_at_hang_up(Router::new().route("/", route), &[POST, "hello"]).await;
    }
    for route in [post(keeps), post(passes_on)] {
        let app = Router::new().route("/", route);
        assert_dropped_at_hang_up(app, &[CHUNKED_POST, "2\r\nhi\r\n0\r\n\r\n"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_whose_upload_is_cut_gets_the_error_and_can_clean_up() {
    let stores = |pause| {
        async move |State(log): State<Log>, mut body: Body| {
            if let Some(pause) = pause {
                sleep(pause).await;
            }
            while let Ok(_frame) = body.frame().await.unwrap() {
                sleep(ms(100)).await;
            }
            drop(body);
            sleep(ms(100)).await;
            log.unbounded_send("cleaned up").unwrap();
        }
    };
    // After a pause, its first read finds a part waiting.
    let apps = [None, Some(ms(15))].map(|pause| Router::new().route("/", post(stores(pause))));
    for mut peer in apps.into_iter().flat_map(Peer::of_each) {
        for part in [POST, "h", "e"] {
            peer.send(part).await;
        }
        peer.hang_up().await;
        sleep(ms(500)).await;
        peer.assert_logged(Some("cleaned up"));
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_sent_while_a_handler_waits_is_not_lost() {
    let echoes = async |body: Body| {
        sleep(ms(100)).await;
        [b"<", &body.collect().await.unwrap().to_bytes()[..], b">"].concat()
    };
    for mut peer in Peer::of_each(Router::new().route("/", any(echoes))) {
        peer.send(head("GET /")).await;
        peer.send(POST).await;
        read_until(&mut peer.client, "<>").await;
        for part in ["h", "e", "llo"] {
            peer.send(part).await;
        }
        let reply = read_until(&mut peer.client, ">").await;
        assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("<hello>"), "{reply}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_finished_response_reaches_a_client_that_has_closed_its_own_half() {
    // More than the pipe holds.
    let page = "a".repeat(4000);
    // The other two use hyper's own watch for a hang-up, which cuts it short.
    let [_, mut peer, _] = Peer::of_each(Router::new().route("/", any(page.clone())));
    peer.send(head("GET /")).await;
    peer.hang_up().await;
    assert!(read_rest(peer.client).await.ends_with(&page));
}

#[tokio::test(start_paused = true)]
async fn a_byte_that_is_sent_before_an_upgrade_outlasts_an_empty_read() {
    let echoes = async |request: Request| {
        sleep(ms(100)).await;
        tokio::spawn(async {
            let mut io = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            assert_eq!(io.read(&mut []).await.unwrap(), 0);
            let byte = io.read_u8().await.unwrap();
            io.write_u8(byte).await.unwrap();
        });
        (StatusCode::SWITCHING_PROTOCOLS, [("upgrade", "echo"), ("connection", "upgrade")])
    };
    for mut peer in Peer::of_each(Router::new().route("/", any(echoes))) {
        peer.send("GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\n").await;
        peer.send("!").await;
        assert!(read_rest(peer.client).await.ends_with("\r\n\r\n!"), "{}", peer.server);
    }
}

#[tokio::test(start_paused = true)]
async fn a_frame_that_is_sent_before_the_upgrade_does_not_hide_the_close() {
    let echoes = async |upgrade: WebSocketUpgrade| {
        sleep(ms(100)).await;
        upgrade.on_upgrade(async |mut socket| {
            while let Some(Ok(message)) = socket.recv().await {
                let _ = socket.send(message).await;
            }
        })
    };
    let (app, streams) = (Router::new().route("/", any(echoes)), manager(ms(0)));
    let server =
        Memory::start(|pipes| stream_shutdown::axum::serve(PipeListener(pipes), app, &streams));
    let mut client = server.connect(1024);
    let request = "GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
        sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    client.write_all(request.as_bytes()).await.unwrap();
    sleep(ms(10)).await;
    // A text frame, and later Close, each with a mask of zeros.
    client.write_all(b"\x81\x85\0\0\0\0hello").await.unwrap();
    read_until(&mut client, "\r\n\r\n").await;
    let mut echo = [0; 7];
    client.read_exact(&mut echo).await.unwrap();
    assert_eq!(&echo, b"\x81\x05hello");

    streams.shutdown();
    assert_eq!(client.read_u8().await.unwrap(), 0x88);
    client.write_all(b"\x88\x80\0\0\0\0").await.unwrap();
    assert_eq!(server.report().await.connections_cut(), 0);
}
