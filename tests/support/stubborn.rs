//! Clients that would hold a plain server for ever.

use std::net::SocketAddr;
use std::time::Duration;

use http::Version;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::client::{Client, NOISE, Reply, soon};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const EMPTY_SETTINGS: &[u8] = &[0, 0, 0, 4, 0, 0, 0, 0, 0];

/// Grace, spread and flush, as flags and added up.
pub const POLICY: &str = "--grace 0.3 --spread 0.1 --flush 1.5";
const GRACE_AND_FLUSH: Duration = Duration::from_millis(1800);
const PROMISED: Duration = Duration::from_millis(1900 + 250);

#[track_caller]
pub fn assert_on_time(elapsed: Duration) {
    println!("{elapsed:?}, of the {PROMISED:?} that are promised");
    assert!((GRACE_AND_FLUSH..PROMISED + NOISE).contains(&elapsed), "{elapsed:?}");
}

pub async fn says(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(bytes).await.unwrap();
    socket
}

/// Silence, half a request, half a preface, and an HTTP/2 client that never acknowledges.
pub async fn mute(address: SocketAddr) -> Vec<TcpStream> {
    let mut sockets = Vec::new();
    for bytes in [&b""[..], b"GET / HTTP/1.1\r\nhost: loc", &PREFACE[..10]] {
        sockets.push(says(address, bytes).await);
    }
    let mut never_acks = says(address, &[PREFACE, EMPTY_SETTINGS].concat()).await;
    soon(never_acks.read_u8()).await.unwrap();
    sockets.push(never_acks);
    sockets
}

/// Has the response's head, and reads no further.
pub async fn stalled(address: SocketAddr, version: Version, path: &str) -> (Client, Reply) {
    let mut client = Client::connect(address, version).await;
    let reply = client.get(path).await;
    (client, reply)
}

/// Upgrades, and never answers a Close frame.
pub async fn deaf_websocket(address: SocketAddr, path: &str) -> TcpStream {
    let request = format!(
        "GET {path} HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
         sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    );
    let (mut socket, mut status) = (says(address, request.as_bytes()).await, [0; 12]);
    soon(socket.read_exact(&mut status)).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 101");
    socket
}
