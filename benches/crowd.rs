//! Stops a server in another process under 10,000 SSE connections, and one under 100,000 gRPC
//! streams. Every client must get its ending. It needs `ulimit -n` above 10,100, and a Unix.

#[path = "support/servers.rs"]
mod servers;

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Instant;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use http_body_util::BodyExt;
use stream_shutdown::ShutdownManager;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use self::servers::{GrpcClient, proto};

const SSE_CLIENTS: usize = 10_000;
const GRPC_CONNECTIONS: usize = 100;
const STREAMS_EACH: usize = 1000;
const AN_HOUR_MS: u32 = 3_600_000;

/// Resolves to whether the client got its ending.
type Ending = BoxFuture<'static, bool>;

async fn serve(protocol: &str) {
    let streams = ShutdownManager::close_immediately();
    streams.shutdown_on_signal().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("{}", listener.local_addr().unwrap());
    match protocol {
        "SSE" => println!("{}", servers::axum(listener, Some(&streams)).await),
        _ => println!("{}", servers::tonic(listener, Some(&streams)).await),
    }
}

async fn sse_client(address: SocketAddr) -> Ending {
    let mut socket = TcpStream::connect(address).await.expect("enough file descriptors");
    let request = format!("GET /events?every_ms={AN_HOUR_MS} HTTP/1.1\r\nhost: localhost\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.read_u8().await.unwrap();
    Box::pin(async move {
        let mut rest = String::new();
        let is_clean =
            socket.read_to_string(&mut rest).await.is_ok() && rest.ends_with("0\r\n\r\n");
        is_clean && rest.contains("event: shutdown\n")
    })
}

async fn grpc_stream(mut client: GrpcClient) -> Ending {
    let ticks = proto::TicksRequest { every_ms: Some(AN_HOUR_MS), ..Default::default() };
    let answer = client.call("Ticks", ticks).await.collect();
    let is_unavailable = |trailers: &http::HeaderMap| trailers["grpc-status"] == "14";
    answer
        .map(move |body| body.is_ok_and(|body| body.trailers().is_some_and(is_unavailable)))
        .boxed()
}

async fn stop_under(protocol: &str, connect: impl AsyncFnOnce(SocketAddr) -> Vec<Ending>) {
    let mut server = Command::new(std::env::current_exe().unwrap());
    let mut server =
        server.env("SERVE", protocol).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut output = BufReader::new(server.stdout.take().unwrap()).lines();
    let address = output.next_line().await.unwrap().unwrap().parse().unwrap();
    let clients: Vec<_> = connect(address).await.into_iter().map(tokio::spawn).collect();

    let (kill, signalled) = (format!("kill {}", server.id().unwrap()), Instant::now());
    assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    assert!(server.wait().await.unwrap().success());
    let took = signalled.elapsed();

    let (all, mut ended) = (clients.len(), 0);
    for client in clients {
        ended += usize::from(client.await.unwrap());
    }
    println!("{protocol}: {ended} of {all} got their ending, {took:.2?} from signal to exit");
    println!("  {}", output.next_line().await.unwrap().unwrap());
    assert_eq!(ended, all);
}

#[tokio::main]
async fn main() {
    if let Ok(protocol) = std::env::var("SERVE") {
        return serve(&protocol).await;
    }
    stop_under("SSE", async |address| {
        stream::repeat(address)
            .take(SSE_CLIENTS)
            .map(sse_client)
            .buffer_unordered(64)
            .collect()
            .await
    })
    .await;
    stop_under("gRPC", async |address| {
        let clients = stream::repeat(address).take(GRPC_CONNECTIONS).then(GrpcClient::connect);
        let streams = clients.flat_map(|client| stream::repeat(client).take(STREAMS_EACH));
        streams.map(grpc_stream).buffer_unordered(64).collect().await
    })
    .await;
}
