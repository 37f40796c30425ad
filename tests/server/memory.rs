//! A server whose connections are pipes, so that the paused clock can time it.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use futures::StreamExt;
use futures::channel::mpsc;
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::{ShutdownManager, ShutdownReport};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::client::{Client, LONG};
use crate::loopback::Serving;

pub type Pipes = mpsc::UnboundedReceiver<Result<DuplexStream, Infallible>>;

pub struct PipeListener(pub Pipes);

impl axum::serve::Listener for PipeListener {
    type Io = DuplexStream;
    type Addr = ();

    async fn accept(&mut self) -> (DuplexStream, ()) {
        match self.0.next().await {
            Some(Ok(pipe)) => (pipe, ()),
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}

/// How long a server takes to close a listener of pipes, which for all it knows may shake hands.
pub const SWEEP: Duration = Duration::from_millis(100);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn policy(grace: u64, flush: u64) -> ShutdownManager {
    ShutdownManager::builder().grace_period(ms(grace)).flush_timeout(ms(flush)).build()
}

/// Timers fire a tick late, and a few follow one another.
#[track_caller]
pub fn assert_about(took: Duration, millis: u64) {
    assert!((ms(millis)..ms(millis + 10)).contains(&took), "{took:?}, not {millis} ms");
}

pub async fn time(future: impl Future) -> Duration {
    let began = Instant::now();
    tokio::time::timeout(LONG, future).await.expect("it never happened");
    began.elapsed()
}

pub struct Memory {
    pub listener: mpsc::UnboundedSender<Result<DuplexStream, Infallible>>,
    task: JoinHandle<std::io::Result<ShutdownReport>>,
}

impl Memory {
    pub fn start<S: Serving>(serve: impl FnOnce(Pipes) -> S) -> Self {
        let (listener, pipes) = mpsc::unbounded();
        Self { listener, task: tokio::spawn(serve(pipes)) }
    }

    pub fn http(app: Router, streams: impl Into<ShutdownLayer>) -> Self {
        Self::start(|pipes| stream_shutdown::axum::serve(PipeListener(pipes), app, streams))
    }

    /// `buffer` is how many bytes can be on their way in each direction.
    pub fn connect(&self, buffer: usize) -> DuplexStream {
        let (client, server) = duplex(buffer);
        self.listener.unbounded_send(Ok(server)).unwrap();
        client
    }

    pub async fn client(&self) -> Client {
        Client::over(self.connect(1 << 16), http::Version::HTTP_11).await
    }

    /// Sends a request with no body, and returns once the response's head has come.
    pub async fn ask(&self, method_and_path: &str) -> DuplexStream {
        let mut client = self.connect(1024);
        ask(&mut client, method_and_path).await;
        client
    }

    pub async fn report(self) -> ShutdownReport {
        tokio::time::timeout(2 * LONG, self.task).await.unwrap().unwrap().unwrap()
    }
}

pub const AS_EVENT_SOURCE: &str =
    "accept: text/event-stream\r\ncache-control: no-cache\r\nuser-agent: Mozilla/5.0\r\n";

/// A GET is sent as a browser's EventSource would send it.
pub fn head(method_and_path: &str) -> Vec<u8> {
    let headers = if method_and_path.starts_with("GET") { AS_EVENT_SOURCE } else { "" };
    format!("{method_and_path} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n").into()
}

/// Returns the response's head.
pub async fn ask(client: &mut DuplexStream, method_and_path: &str) -> String {
    client.write_all(&head(method_and_path)).await.unwrap();
    read_until(client, "\r\n\r\n").await
}

pub async fn read_until(client: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut read = Vec::new();
    while !read.ends_with(end.as_bytes()) {
        read.push(crate::client::soon(client.read_u8()).await.unwrap());
    }
    String::from_utf8(read).unwrap()
}

pub async fn read_rest(mut client: impl AsyncRead + Unpin) -> String {
    let mut read = Vec::new();
    tokio::time::timeout(LONG, client.read_to_end(&mut read)).await.unwrap().unwrap();
    String::from_utf8_lossy(&read).into()
}
