//! `serve` beside plain axum and plain tonic, in alternating rounds on loopback.
//!
//! The server has one thread and the client another. Arguments filter the work by name. With
//! `ONLY=plain` or `ONLY=ours`, one round runs against that server alone, for callgrind to count.

#[path = "support/servers.rs"]
mod servers;

use std::net::SocketAddr;
use std::time::Instant;

use futures::future::join_all;
use futures::{SinkExt, StreamExt};
use http_body_util::BodyExt;
use stream_shutdown::ShutdownManager;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tonic::transport::Server;
use tower::layer::util::Identity;

use self::servers::{GrpcClient, proto};

const ROUNDS: usize = 301;
const CLIENTS: usize = 16;
const REQUESTS: usize = 200;
const ITEMS: u32 = 50_000;

fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Pairs of a plain server and ours, all on one thread so that they share a core and a heap.
fn start_servers() -> [[SocketAddr; 2]; 3] {
    let runtime = one_thread();
    let listeners = [(); 6].map(|()| runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap());
    let [a, b, c, d, e, f] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let ([a, b, c, d, e, f], streams) = (listeners, ShutdownManager::close_immediately());
        let layered = || Server::builder().layer(Identity::new());
        runtime.block_on(async {
            tokio::join!(
                servers::axum(a, None),
                servers::axum(b, Some(&streams)),
                servers::tonic(c, None),
                servers::tonic(d, Some(&streams)),
                servers::tonic_with(layered(), e, None),
                servers::tonic_with(layered(), f, Some(&streams)),
            )
        })
    });
    [[a, b], [c, d], [e, f]]
}

/// Repeats a request on one connection. Its response is known to be whole by how it ends.
async fn http1(address: SocketAddr, path: &str, times: usize, ending: &[u8]) {
    let mut socket = TcpStream::connect(address).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n");
    let mut response = Vec::with_capacity(1 << 16);
    for _ in 0..times {
        socket.write_all(request.as_bytes()).await.unwrap();
        response.clear();
        while !response.ends_with(ending) {
            response.drain(..response.len().saturating_sub(ending.len()));
            assert!(socket.read_buf(&mut response).await.unwrap() > 0);
        }
    }
}

async fn websocket(address: SocketAddr, times: usize) {
    let tcp = TcpStream::connect(address).await.unwrap();
    tcp.set_nodelay(true).unwrap();
    // The default buffer is zeroed for each read, and the client would be the slower side.
    let config = Some(WebSocketConfig::default().read_buffer_size(1024));
    let connect = tokio_tungstenite::client_async_with_config("ws://localhost/echo", tcp, config);
    let (mut socket, _) = connect.await.unwrap();
    for _ in 0..times {
        socket.send(vec![0; 64].into()).await.unwrap();
        assert!(socket.next().await.unwrap().unwrap().is_binary());
    }
}

async fn grpc(
    mut client: GrpcClient,
    method: &str,
    message: impl prost::Message + Clone,
    times: usize,
) {
    for _ in 0..times {
        let answer = client.call(method, message.clone()).await.collect().await.unwrap();
        assert_eq!(answer.trailers().unwrap()["grpc-status"], "0");
    }
}

async fn compare(
    name: &str,
    [plain, ours]: [SocketAddr; 2],
    units: usize,
    work: impl AsyncFn(SocketAddr),
) {
    let filters: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if !filters.iter().all(|filter| name.contains(filter)) {
        return;
    }
    if let Ok(only) = std::env::var("ONLY") {
        return work(if only == "plain" { plain } else { ours }).await;
    }
    let time = async |address| {
        let began = Instant::now();
        work(address).await;
        began.elapsed().as_secs_f64()
    };
    let (mut ratios, mut total) = (Vec::new(), 0.0);
    for _ in 0..ROUNDS {
        // In this order, so that drift and going first favour neither.
        let [a, b, c, d] =
            [time(plain).await, time(ours).await, time(ours).await, time(plain).await];
        ratios.push(100.0 * (a + d) / (b + c));
        total += a + d;
    }
    ratios.sort_by(f64::total_cmp);
    // The true median lies between these ranks 19 times out of 20.
    let (middle, reach) = (ROUNDS / 2, ROUNDS.isqrt());
    let [low, median, high] = [middle - reach, middle, middle + reach].map(|rank| ratios[rank]);
    let rate = (2 * ROUNDS * units) as f64 / total;
    println!("{name:<16}{median:>6.1}% of plain's {rate:>9.0} a second ({low:.1} to {high:.1})");
}

fn main() {
    let [axum, tonic, layered_tonic] = start_servers();
    one_thread().block_on(async {
        compare("axum requests", axum, CLIENTS * REQUESTS, async |address| {
            join_all((0..CLIENTS).map(|_| http1(address, "/", REQUESTS, b"hello"))).await;
        })
        .await;
        compare("axum events", axum, ITEMS as usize, async |address| {
            let path = format!("/events?every_ms=0&bytes=64&count={ITEMS}");
            http1(address, &path, 1, b"\r\n0\r\n\r\n").await;
        })
        .await;
        compare("axum WebSocket", axum, CLIENTS * REQUESTS, async |address| {
            join_all((0..CLIENTS).map(|_| websocket(address, REQUESTS))).await;
        })
        .await;
        let calls = async |address| {
            let (client, note) = (GrpcClient::connect(address).await, proto::Note::default());
            join_all(
                (0..CLIENTS).map(|_| grpc(client.clone(), "Echo", note.clone(), REQUESTS / 4)),
            )
            .await;
        };
        compare("tonic calls", tonic, CLIENTS * REQUESTS / 4, &calls).await;
        compare("layered calls", layered_tonic, CLIENTS * REQUESTS / 4, &calls).await;
        compare("tonic messages", tonic, ITEMS as usize, async |address| {
            let ticks =
                proto::TicksRequest { every_ms: Some(0), count: Some(ITEMS), bytes: 64, after: 0 };
            grpc(GrpcClient::connect(address).await, "Ticks", ticks, 1).await;
        })
        .await;
    });
}
