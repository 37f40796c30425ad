//! Stops at the round trips of a real network, beside the plain framework. The cases of each test run
//! at once, each with a server and a relay of its own.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::Debug;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::extract::WebSocketUpgrade;
use axum::extract::ws::WebSocket;
use axum::response::sse::{Event, Sse};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use bytes::Bytes;
use futures::future::join_all;
use futures::{SinkExt, Stream, StreamExt, TryStreamExt, stream};
use http::Version;
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::{ShutdownInProgress, ShutdownManager};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{Instant, interval, sleep};
use tokio_tungstenite::tungstenite::Message;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::client::soon;
use crate::memory::ms;
use crate::relay::Relay;
use crate::ticker::Clock;
use crate::ticker::proto::ticker_client::TickerClient;
use crate::ticker::proto::ticker_server::TickerServer;
use crate::ticker::proto::{Note, TicksRequest};

/// In milliseconds.
const ROUND_TRIPS: [u64; 2] = [150, 300];
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Serve {
    /// The framework's own, with its graceful shutdown. The manager only gives it the signal.
    Plain,
    Ours,
}

/// A server at the far end of a relay.
struct Distant {
    relay: Relay,
    server: JoinHandle<()>,
}

async fn listen(round_trip: u64) -> (TcpListener, Relay) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relay = Relay::start(listener.local_addr().unwrap(), ms(round_trip)).await;
    (listener, relay)
}

impl Distant {
    async fn axum(serve: Serve, app: Router, streams: &ShutdownManager, round_trip: u64) -> Self {
        let ((listener, relay), streams) = (listen(round_trip).await, streams.clone());
        let listener = listener.tap_io(|tcp| tcp.set_nodelay(true).unwrap());
        let server = tokio::spawn(async move {
            if serve == Serve::Ours {
                stream_shutdown::axum::serve(listener, app, &streams).await.unwrap();
            } else {
                let signal = async move { _ = streams.draining().await };
                axum::serve(listener, app).with_graceful_shutdown(signal).await.unwrap();
            }
        });
        Self { relay, server }
    }

    async fn tonic(serve: Serve, streams: &ShutdownManager, round_trip: u64) -> Self {
        let ((listener, relay), streams) = (listen(round_trip).await, streams.clone());
        let (builder, routes) = (Server::builder(), Routes::new(TickerServer::new(Clock)));
        let server = tokio::spawn(async move {
            if serve == Serve::Ours {
                stream_shutdown::tonic::serve(listener, builder, routes, &streams).await.unwrap();
            } else {
                let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
                let signal = async { _ = streams.draining().await };
                builder.serve_with_incoming_shutdown(routes, incoming, signal).await.unwrap();
            }
        });
        Self { relay, server }
    }

    /// A request that fails at a closed port has not run, and every client can send it elsewhere.
    fn judge(&self, result: Result<(), impl Debug>) -> Outcome {
        match result {
            Ok(()) => Outcome::Served,
            Err(_) if self.relay.refusals() > 0 => Outcome::ClosedPort,
            Err(error) => Outcome::Lost(format!("{error:?}")),
        }
    }

    async fn stopped(self) {
        soon(self.server).await.unwrap();
    }
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Served,
    ClosedPort,
    Lost(String),
}

/// Runs the trial with each `serve`, round trip and variant, and checks that none loses its request.
async fn assert_none_is_lost<V: Copy + Debug + Ord>(
    variants: &[V],
    trial: impl AsyncFn(Serve, u64, V) -> Outcome,
) -> BTreeMap<(Serve, u64, V), Outcome> {
    let mut cases = Vec::new();
    for serve in [Serve::Plain, Serve::Ours] {
        for round_trip in ROUND_TRIPS {
            cases.extend(variants.iter().map(|&variant| (serve, round_trip, variant)));
        }
    }
    let trials = cases.iter().map(|&(serve, round_trip, it)| trial(serve, round_trip, it));
    let outcomes = soon(join_all(trials)).await;
    let outcomes = BTreeMap::from_iter(cases.into_iter().zip(outcomes));
    let lost: Vec<_> = outcomes.iter().filter(|(_, it)| matches!(it, Outcome::Lost(_))).collect();
    assert!(lost.is_empty(), "{} of {} were lost: {lost:#?}", lost.len(), outcomes.len());
    outcomes
}

fn reqwest(version: Version) -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy();
    let is_http2 = version == Version::HTTP_2;
    if is_http2 { builder.http2_prior_knowledge() } else { builder }.build().unwrap()
}

/// The first is ready at once.
fn events(every: Duration) -> impl Stream<Item = Result<Event, Infallible>> {
    stream::iter(0..).then(move |number: u64| async move {
        if number > 0 {
            sleep(every).await;
        }
        Ok(Event::default().data(number.to_string()))
    })
}

#[tokio::test]
async fn the_relay_delays_data_and_closes_and_a_closed_socket_resets() {
    let (listener, relay) = listen(150).await;
    let began = Instant::now();
    let mut client = TcpStream::connect(relay.address).await.unwrap();
    let (mut server, _) = listener.accept().await.unwrap();
    server.write_all(b"bye").await.unwrap();
    drop(server);
    assert_eq!(client.read_to_end(&mut Vec::new()).await.unwrap(), 3);
    assert!(began.elapsed() >= ms(150));

    // The server closes with its response still in its buffer, and then the client's byte arrives.
    let mut client = TcpStream::connect(relay.address).await.unwrap();
    let (server, _) = listener.accept().await.unwrap();
    let mut written = 0;
    while let Ok(ready) = tokio::time::timeout(ms(200), server.writable()).await {
        ready.unwrap();
        written += server.try_write(&[0; 1 << 16]).unwrap_or(0);
    }
    drop(server);
    client.write_all(b"?").await.unwrap();
    sleep(ms(300)).await;
    let mut received = Vec::new();
    let end = soon(client.read_to_end(&mut received)).await;
    assert!(received.len() < written, "{end:?}");

    drop(listener);
    let mut client = TcpStream::connect(relay.address).await.unwrap();
    assert_ne!(client.read_u8().await.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(relay.refusals(), 1);
}

#[tokio::test]
async fn a_lone_client_loses_no_post_that_follows_an_answer_which_ended_during_the_stop() {
    let pauses = [50, 100, 150, 200, 250, 300, 350, 400];
    assert_none_is_lost(&pauses, async |serve, round_trip, pause| {
        let streams = ShutdownManager::with_grace_period(GRACE);
        let signalled = streams.clone();
        // The signal comes with the second event of the first answer, so its head said nothing.
        let answer = async move |_: String| {
            Sse::new(events(ms(100)).take(4).enumerate().map(move |(number, event)| {
                if number == 1 {
                    signalled.shutdown();
                }
                event
            }))
        };
        let app = Router::new().route("/", post(answer));
        let distant = Distant::axum(serve, app, &streams, round_trip).await;
        let (http, url) = (reqwest(Version::HTTP_11), distant.relay.url());
        let ask = async || {
            let response = http.post(&url).body("question").send().await?.error_for_status()?;
            assert_eq!(response.text().await?.matches("data:").count(), 4);
            Ok::<_, reqwest::Error>(())
        };

        ask().await.unwrap();
        sleep(ms(pause)).await;
        let outcome = distant.judge(ask().await);
        distant.stopped().await;
        outcome
    })
    .await;
}

#[tokio::test]
async fn a_lone_grpc_stream_that_crosses_the_goaway_is_served() {
    // The call leaves this far into the round trip, and the GOAWAY arrives at half.
    let percents = [0, 15, 30, 40];
    let outcomes = assert_none_is_lost(&percents, async |serve, round_trip, percent| {
        let streams = ShutdownManager::with_grace_period(GRACE);
        let distant = Distant::tonic(serve, &streams, round_trip).await;
        let mut client = TickerClient::connect(distant.relay.url()).await.unwrap();
        client.echo(Note::default()).await.unwrap();
        // The connection is neither new nor just used.
        sleep(ms(1100)).await;

        streams.shutdown();
        sleep(ms(round_trip * percent / 100)).await;
        let call = async {
            let request = TicksRequest { count: Some(4), ..Default::default() };
            let ticks: Vec<_> = client.ticks(request).await?.into_inner().try_collect().await?;
            assert_eq!(ticks.len(), 4);
            Ok::<_, tonic::Status>(())
        };
        let outcome = distant.judge(call.await);
        distant.stopped().await;
        outcome
    })
    .await;
    // On a busy machine a call may leave after the GOAWAY, and so prove nothing.
    let mut ours = outcomes.iter().filter(|((serve, ..), _)| *serve == Serve::Ours);
    assert!(ours.any(|(_, outcome)| *outcome == Outcome::Served), "{outcomes:?}");
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum GoAway {
    Lifetime,
    DrainAndResume,
}

/// Plain axum has neither of these reasons to send a GOAWAY, and shows that the relay loses nothing.
#[tokio::test]
async fn a_download_is_whole_when_its_connection_is_sent_away_while_the_server_runs() {
    const DOWNLOAD: usize = 6_000_000;
    let reasons = [GoAway::Lifetime, GoAway::DrainAndResume];
    assert_none_is_lost(&reasons, async |serve, round_trip, reason| {
        let streams = ShutdownManager::with_grace_period(GRACE);
        let feeds = streams.scope("feeds").max_lifetime(ms(100)).build();
        let mut feed = get(async || Sse::new(events(ms(100))));
        if serve == Serve::Ours {
            feed = feed.layer(ShutdownLayer::new(&feeds));
        }
        let download = get(async || Bytes::from(vec![0; DOWNLOAD]));
        let app = Router::new().route("/feed", feed).route("/download", download);
        let distant = Distant::axum(serve, app, &streams, round_trip).await;
        let (http, url) = (reqwest(Version::HTTP_2), distant.relay.url());

        let download = http.get(format!("{url}/download")).send().await.unwrap();
        let interruption = async {
            if reason == GoAway::Lifetime {
                let feed = http.get(format!("{url}/feed")).send().await.unwrap();
                if serve == Serve::Ours {
                    assert!(feed.text().await.is_err(), "a feed that is closed must break");
                }
            } else if serve == Serve::Ours {
                streams.drain();
                sleep(ms(50)).await;
                streams.resume().unwrap();
            }
        };
        let (download, ()) = tokio::join!(download.bytes(), interruption);
        distant.judge(download.map(|bytes| assert_eq!(bytes.len(), DOWNLOAD)))
    })
    .await;
}

// The plain frameworks send no ending, so the tests below have nothing to run beside.

#[tokio::test]
async fn every_event_arrives_and_then_its_ending() {
    let trial = async |round_trip, version, is_browser: bool| {
        let (streams, sent) = (ShutdownManager::close_immediately(), Arc::<AtomicUsize>::default());
        let counted = sent.clone();
        let feed = async move || {
            Sse::new(events(ms(10)).inspect(move |_| _ = counted.fetch_add(1, SeqCst)))
        };
        let app = Router::new().route("/", get(feed));
        let distant = Distant::axum(Serve::Ours, app, &streams, round_trip).await;
        let request = reqwest(version)
            .get(distant.relay.url())
            .header("accept", "text/event-stream")
            .header("cache-control", "no-cache")
            .header("user-agent", if is_browser { "Mozilla/5.0" } else { "app/1" });
        let mut response = request.send().await.unwrap();

        streams.shutdown();
        let mut text = String::new();
        let is_clean = loop {
            match response.chunk().await {
                Ok(Some(chunk)) => text.push_str(str::from_utf8(&chunk).unwrap()),
                end => break end.is_ok(),
            }
        };
        let case = format!("{round_trip} ms, {version:?}: {text}");
        let ending = if is_browser { "event: shutdown\n" } else { ": shutdown {" };
        let (before, _) = text.split_once(ending).expect(&case);
        assert_eq!(before.matches("data:").count(), sent.load(SeqCst), "{case}");
        assert_eq!(is_clean, is_browser, "{case}");
        distant.stopped().await;
    };
    let mut trials = Vec::new();
    for round_trip in ROUND_TRIPS {
        for version in [Version::HTTP_11, Version::HTTP_2] {
            trials.extend([true, false].map(|is_browser| trial(round_trip, version, is_browser)));
        }
    }
    soon(join_all(trials)).await;
}

#[tokio::test]
async fn a_grpc_client_that_keeps_sending_gets_unavailable() {
    let trials = ROUND_TRIPS.map(async |round_trip| {
        let streams = ShutdownManager::close_immediately();
        let distant = Distant::tonic(Serve::Ours, &streams, round_trip).await;
        let mut client = TickerClient::connect(distant.relay.url()).await.unwrap();
        let notes = events(ms(10)).map(|_| Note::default());
        let mut answers = client.chat(notes).await.unwrap().into_inner();
        answers.message().await.unwrap().unwrap();

        streams.shutdown();
        let status = answers.try_collect::<Vec<_>>().await.unwrap_err();
        assert!(ShutdownInProgress::from_status(&status).is_some(), "{round_trip} ms: {status:?}");
        distant.stopped().await;
    });
    soon(join_all(trials)).await;
}

async fn send_until_closed(mut socket: WebSocket, sent: Arc<AtomicUsize>) {
    let mut ticks = interval(ms(10));
    loop {
        tokio::select! {
            heard = socket.recv() => if !matches!(heard, Some(Ok(_))) { return },
            _ = ticks.tick() => if socket.send("news".into()).await.is_ok() {
                sent.fetch_add(1, SeqCst);
            },
        }
    }
}

#[tokio::test]
async fn a_websocket_that_keeps_sending_gets_every_message_and_then_1012() {
    let trials = ROUND_TRIPS.map(async |round_trip| {
        let (streams, sent) = (ShutdownManager::close_immediately(), Arc::<AtomicUsize>::default());
        let counted = sent.clone();
        let upgrade = async |upgrade: WebSocketUpgrade| {
            upgrade.on_upgrade(|socket| send_until_closed(socket, counted))
        };
        let app = Router::new().route("/", get(upgrade));
        let distant = Distant::axum(Serve::Ours, app, &streams, round_trip).await;
        let url = format!("ws://{}", distant.relay.address);
        let (mut socket, _) = tokio_tungstenite::connect_async(url).await.unwrap();

        streams.shutdown();
        let mut received = 0;
        let close = loop {
            match socket.next().await.unwrap().unwrap() {
                Message::Close(close) => break close.unwrap(),
                _ => received += 1,
            }
            socket.send("thanks".into()).await.unwrap();
        };
        assert_eq!((u16::from(close.code), received), (1012, sent.load(SeqCst)), "{round_trip} ms");
        // This sends the answer to the Close.
        socket.flush().await.unwrap();
        distant.stopped().await;
    });
    soon(join_all(trials)).await;
}
