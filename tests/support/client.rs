//! An HTTP client with a connection of its own.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, Version};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use crate::events::{self, Event};

pub const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];

pub const EVENT_SOURCE: [(&str, &str); 3] =
    [("accept", "text/event-stream"), ("cache-control", "no-cache"), ("user-agent", "Mozilla/5.0")];

/// What a deadline is allowed on a busy machine.
pub const NOISE: Duration = Duration::from_secs(2);

/// A period that a passing test never sits through.
pub const LONG: Duration = Duration::from_secs(600);

/// Turns a hang into a failure.
pub async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("it never happened")
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

pub struct Client {
    sender: Sender,
    /// Ends when the connection does.
    pub connection: JoinHandle<()>,
}

impl Client {
    pub async fn connect(address: SocketAddr, version: Version) -> Self {
        Self::over(TcpStream::connect(address).await.unwrap(), version).await
    }

    pub async fn over(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        version: Version,
    ) -> Self {
        let io = TokioIo::new(io);
        if version == Version::HTTP_2 {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), io).await.unwrap();
            let connection = tokio::spawn(async { _ = connection.await });
            Self { sender: Sender::Http2(sender), connection }
        } else {
            let (sender, connection) = http1::handshake(io).await.unwrap();
            let connection = tokio::spawn(async { _ = connection.await });
            Self { sender: Sender::Http1(sender), connection }
        }
    }

    pub async fn try_send(
        &mut self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> hyper::Result<Reply> {
        let mut request = Request::builder().method(method);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let body = Full::new(body.into());
        let response = match &mut self.sender {
            Sender::Http1(sender) => {
                sender.ready().await?;
                let request = request.uri(path).header("host", "localhost");
                soon(sender.send_request(request.body(body).unwrap())).await?
            }
            Sender::Http2(sender) => {
                let request = request.uri(format!("http://localhost{path}"));
                soon(sender.send_request(request.body(body).unwrap())).await?
            }
        };
        Ok(Reply { response, data: Vec::new(), trailers: None })
    }

    pub async fn get(&mut self, path: &str) -> Reply {
        self.try_send("GET", path, &[], "").await.unwrap()
    }

    /// Asks as a browser's EventSource does.
    pub async fn subscribe(&mut self, path: &str) -> Reply {
        self.try_send("GET", path, &EVENT_SOURCE, "").await.unwrap()
    }
}

pub async fn send(
    address: SocketAddr,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: impl Into<Bytes>,
) -> Reply {
    let mut client = Client::connect(address, Version::HTTP_11).await;
    client.try_send(method, path, headers, body).await.unwrap()
}

pub async fn get(address: SocketAddr, path: &str) -> Reply {
    send(address, "GET", path, &[], "").await
}

pub async fn subscribe(address: SocketAddr, path: &str) -> Reply {
    send(address, "GET", path, &EVENT_SOURCE, "").await
}

pub struct Reply {
    pub response: Response<Incoming>,
    pub data: Vec<u8>,
    pub trailers: Option<HeaderMap>,
}

impl Reply {
    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    /// Returns false at a clean end.
    pub async fn read(&mut self) -> hyper::Result<bool> {
        let Some(frame) = soon(self.response.frame()).await.transpose()? else { return Ok(false) };
        match frame.into_data() {
            Ok(chunk) => self.data.extend(chunk),
            Err(frame) => self.trailers = frame.into_trailers().ok(),
        }
        Ok(true)
    }

    pub async fn read_to_end(&mut self) -> hyper::Result<()> {
        while self.read().await? {}
        Ok(())
    }

    /// The status, and the whole body.
    pub async fn text(mut self) -> (u16, String) {
        self.read_to_end().await.unwrap();
        (self.status(), String::from_utf8(self.data).unwrap())
    }

    /// Every event, up to an end that must be clean.
    pub async fn events(mut self) -> Vec<Event> {
        self.read_to_end().await.unwrap();
        events::whole_events(&self.data)
    }
}

/// Checks for ids from 1 with no gap, and then one `shutdown` event, which it returns.
#[track_caller]
pub fn assert_complete_until_shutdown(mut events: Vec<Event>) -> Event {
    let last = events.pop().unwrap();
    assert_eq!((&*last.name, &last.id), ("shutdown", &None));
    events.retain(|event| event.name != "draining");
    assert!(!events.is_empty());
    for (event, id) in events.iter().zip(1..) {
        assert_eq!((&*event.name, event.id.clone()), ("", Some(id.to_string())));
    }
    last
}
