//! `serve` beside plain axum and plain tonic, in alternating rounds on loopback.
//!
//! The server has one thread and the client another. Arguments filter the work by name. With
//! `ONLY=plain` or `ONLY=ours`, a few rounds run against that server alone, for callgrind to count.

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
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tonic::transport::Server;
use tower::layer::util::Identity;

use self::servers::{GrpcClient, proto};

/// Many short rounds, so that most are untouched by whatever else the machine does.
const ROUNDS: usize = 1500;
/// Where a connection's memory happens to lie matters, so each is replaced now and then.
const ROUNDS_PER_CONNECTION: usize = 50;
const CLIENTS: usize = 16;
const REQUESTS: usize = 20;
const ITEMS: u32 = 4000;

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

/// Repeats a request. Its response is known to be whole by how it ends.
async fn http1(socket: &mut TcpStream, path: &str, times: usize, ending: &[u8]) {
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

async fn tcp(address: SocketAddr) -> TcpStream {
    let tcp = TcpStream::connect(address).await.unwrap();
    tcp.set_nodelay(true).unwrap();
    tcp
}

async fn websocket(address: SocketAddr) -> WebSocketStream<TcpStream> {
    // The default buffer is zeroed for each read, and the client would be the slower side.
    let (config, tcp) = (WebSocketConfig::default().read_buffer_size(1024), tcp(address).await);
    let url = "ws://localhost/echo";
    tokio_tungstenite::client_async_with_config(url, tcp, Some(config)).await.unwrap().0
}

async fn echoes(socket: &mut WebSocketStream<TcpStream>) {
    for _ in 0..REQUESTS {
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

async fn many<T>(connect: impl AsyncFn() -> T) -> Vec<T> {
    join_all((0..CLIENTS).map(|_| connect())).await
}

/// Only `work` is timed. It does `units` of something.
async fn compare<Client>(
    name: &str,
    [plain, ours]: [SocketAddr; 2],
    units: usize,
    connect: impl AsyncFn(SocketAddr) -> Client,
    work: impl AsyncFn(&mut Client),
) {
    let filters: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if !filters.iter().all(|filter| name.contains(filter)) {
        return;
    }
    let time = async |client: &mut Client| {
        let began = Instant::now();
        work(client).await;
        began.elapsed().as_secs_f64()
    };
    if let Ok(only) = std::env::var("ONLY") {
        let mut client = connect(if only == "plain" { plain } else { ours }).await;
        for _ in 0..ROUNDS_PER_CONNECTION {
            work(&mut client).await;
        }
        return;
    }
    let (mut ratios, mut total) = (Vec::new(), 0.0);
    while ratios.len() < ROUNDS {
        let (plain, ours) = (&mut connect(plain).await, &mut connect(ours).await);
        for _ in 0..ROUNDS_PER_CONNECTION {
            // In this order, so that drift favours neither.
            let [a, b, c, d] =
                [time(plain).await, time(ours).await, time(ours).await, time(plain).await];
            ratios.push(100.0 * (a + d) / (b + c));
            total += a + d;
        }
    }
    ratios.sort_by(f64::total_cmp);
    // The true median lies between these ranks 19 times out of 20.
    let (middle, reach) = (ROUNDS / 2, ROUNDS.isqrt());
    let [low, median, high] = [middle - reach, middle, middle + reach].map(|rank| ratios[rank]);
    let rate = (2 * ROUNDS * units) as f64 / total;
    println!("{name:<18}{median:>6.1}% of plain's {rate:>9.0} a second ({low:.1} to {high:.1})");
}

async fn compare_axum(servers: [SocketAddr; 2]) {
    let connect = async |address| many(async || tcp(address).await).await;
    compare("axum requests", servers, CLIENTS * REQUESTS, connect, async |sockets| {
        join_all(sockets.iter_mut().map(|socket| http1(socket, "/", REQUESTS, b"hello"))).await;
    })
    .await;
    let path = format!("/events?every_ms=0&bytes=64&count={ITEMS}");
    compare("axum events", servers, ITEMS as usize, tcp, async |socket| {
        http1(socket, &path, 1, b"\r\n0\r\n\r\n").await;
    })
    .await;
    let connect = async |address| many(async || websocket(address).await).await;
    compare("axum WebSocket", servers, CLIENTS * REQUESTS, connect, async |sockets| {
        join_all(sockets.iter_mut().map(echoes)).await;
    })
    .await;
}

async fn compare_tonic(bare: [SocketAddr; 2], layered: [SocketAddr; 2]) {
    for (name, servers) in [("tonic calls", bare), ("layered calls", layered)] {
        compare(name, servers, CLIENTS * REQUESTS / 2, GrpcClient::connect, async |client| {
            many(async || grpc(client.clone(), "Echo", proto::Note::default(), REQUESTS / 2).await)
                .await;
        })
        .await;
    }
    let count = 4 * ITEMS;
    let ticks = proto::TicksRequest { every_ms: Some(0), count: Some(count), bytes: 64, after: 0 };
    compare("tonic messages", bare, count as usize, GrpcClient::connect, async |client| {
        grpc(client.clone(), "Ticks", ticks, 1).await;
    })
    .await;
}

fn main() {
    let [axum, tonic, layered_tonic] = start_servers();
    one_thread().block_on(async {
        compare_axum(axum).await;
        compare_tonic(tonic, layered_tonic).await;
    });
}
