//! Heap bytes for each idle SSE connection, beside plain axum.

#[path = "support/servers.rs"]
#[expect(unused, reason = "gRPC is not measured here")]
mod servers;

use std::alloc::System;
use std::time::Duration;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use stream_shutdown::ShutdownManager;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Each takes two descriptors, and a process may have only 1,024.
const CONNECTIONS: usize = 400;

/// The client's sockets are in the figure too, and are the same for both.
fn bytes_each(streams: Option<ShutdownManager>) -> f64 {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move { servers::axum(listener, streams.as_ref()).await });
        tokio::task::yield_now().await;
        let mut clients = Vec::with_capacity(CONNECTIONS);
        let region = Region::new(ALLOCATOR);
        for _ in 0..CONNECTIONS {
            let mut client = TcpStream::connect(address).await.unwrap();
            client.write_all(b"GET /events?every_ms=600000 HTTP/1.1\r\n\r\n").await.unwrap();
            client.read_u8().await.unwrap();
            clients.push(client);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
        let change = region.change();
        (change.bytes_allocated - change.bytes_deallocated) as f64 / CONNECTIONS as f64
    })
}

fn main() {
    let (plain, ours) = (bytes_each(None), bytes_each(Some(ShutdownManager::close_immediately())));
    println!(
        "an idle SSE connection: {ours:.0} bytes, {:.2} of plain axum's {plain:.0}",
        ours / plain
    );
}
