//! Connections, and cutting them.

use std::io::{ErrorKind, IoSlice};
use std::time::Duration;

use futures::{StreamExt, stream};
use stream_shutdown::ShutdownManager;
use stream_shutdown::http::Connections;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter, duplex, empty, join, stderr};

const FLUSH: Duration = Duration::from_secs(5);

#[tokio::test(start_paused = true)]
async fn a_cut_wakes_and_fails_every_operation() {
    let streams = ShutdownManager::close_immediately();
    let connections = Connections::new(&streams);
    let (mut clients, mut tasks) = (Vec::new(), Vec::new());
    for operation in 0..5 {
        let (client, server) = duplex(1);
        let mut io = connections.wrap(BufWriter::with_capacity(4, server));
        clients.push(client);
        tasks.push(tokio::spawn(async move {
            io.write_all(b"ab").await?;
            match operation {
                0 => io.read_u8().await.map(drop),
                1 => io.write_all(b"cdefgh").await,
                2 => io.write_vectored(&[IoSlice::new(b"cdefgh")]).await.map(drop),
                3 => io.flush().await,
                _ => io.shutdown().await,
            }
        }));
    }
    streams.shutdown();
    let report = connections.flush().await;
    assert_eq!((report.connections_cut(), report.elapsed()), (5, FLUSH));
    assert!(report.to_string().ends_with(", connections cut: 5"));
    for task in tasks {
        assert_eq!(task.await.unwrap().unwrap_err().kind(), ErrorKind::ConnectionAborted);
    }
    assert!(connections.wrap(duplex(1).0).flush().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn bytes_pass_until_then_and_closing_in_time_ends_the_wait() {
    let streams = ShutdownManager::close_immediately();
    let connections = Connections::new(&streams);
    let (mut client, server) = duplex(16);
    let mut incoming = connections.listener(stream::iter([Ok::<_, ()>(server)]));
    let mut io = incoming.next().await.unwrap().unwrap();
    streams.shutdown();

    let talk = async move {
        client.write_u8(1).await.unwrap();
        assert_eq!(io.read_u8().await.unwrap(), 1);
        assert_eq!(io.write_vectored(&[IoSlice::new(b"a"), IoSlice::new(b"b")]).await.unwrap(), 2);
        assert_eq!(io.write(b"cd").await.unwrap(), 2);
        io.shutdown().await.unwrap();
        let mut heard = String::new();
        client.read_to_string(&mut heard).await.unwrap();
        assert_eq!(heard, "abcd");
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    let ((), report) = tokio::join!(talk, connections.flush());
    assert_eq!((report.connections_cut(), report.elapsed()), (0, Duration::from_secs(1)));
}

#[test]
fn vectored_writes_are_offered_only_if_the_socket_has_them() {
    let connections = Connections::new(&ShutdownManager::close_immediately());
    assert!(connections.wrap(join(empty(), Vec::new())).is_write_vectored());
    assert!(!connections.wrap(join(empty(), stderr())).is_write_vectored());
}

#[tokio::test(start_paused = true)]
async fn flushing_waits_for_release_and_reports_what_is_still_held() {
    let streams = ShutdownManager::close_immediately();
    let _never_polled = streams.track(futures::stream::pending::<()>());
    streams.shutdown();
    let report = Connections::new(&streams).flush().await;
    assert_eq!((report.elapsed(), report.counts().held(), report.connections_cut()), (FLUSH, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn force_leaves_a_tenth_of_a_second_even_after_the_close() {
    let streams = ShutdownManager::close_immediately();
    let connections = Connections::new(&streams);
    let (_client, server) = duplex(1);
    let mut idle = connections.wrap(server);
    streams.shutdown();
    let force = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        streams.force();
    };
    let (report, (), _) =
        tokio::join!(connections.flush(), force, async move { idle.read_u8().await });
    assert_eq!((report.elapsed(), report.forced()), (Duration::from_millis(1100), true));
}

/// How long closing takes when the client sends more, and hangs up after `stays`.
async fn closing_time(streams: &ShutdownManager, opening: &[u8], stays: Duration) -> Duration {
    let (mut client, server) = duplex(64);
    let mut io = Connections::new(streams).wrap(server);
    client.write_all(opening).await.unwrap();
    io.read_exact(&mut vec![0; opening.len()]).await.unwrap();
    let began = tokio::time::Instant::now();
    tokio::spawn(async move {
        assert!(client.read_u8().await.is_err(), "our half closes first");
        let _ = client.write_all(&[0; 5000]).await;
        tokio::time::sleep(stays).await;
    });
    io.shutdown().await.unwrap();
    began.elapsed()
}

#[tokio::test(start_paused = true)]
async fn an_http2_client_is_waited_for_until_it_closes_too_whatever_the_stage() {
    let (streams, second) = (ShutdownManager::close_immediately(), Duration::from_secs(1));
    assert_eq!(closing_time(&streams, b"PRI * HTTP/2.0", second).await, second);
    streams.drain();
    assert_eq!(closing_time(&streams, b"PRI * HTTP/2.0", second).await, second);
    assert_eq!(closing_time(&streams, &[0x16, 3, 1], second).await, second);
    assert_eq!(closing_time(&streams, b"PRI * HTTP/2.0", 100 * FLUSH).await, FLUSH);
    assert_eq!(closing_time(&streams, b"PROPFIND / HTTP/1.1", second).await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn the_report_after_a_cut_does_not_list_what_the_cut_released() {
    let streams = ShutdownManager::close_immediately();
    let connections = Connections::new(&streams);
    let (_client, server) = duplex(1);
    let (mut io, permit) = (connections.wrap(server), streams.admit().unwrap());
    tokio::spawn(async move { (io.read_u8().await.is_err(), drop(permit)) });
    streams.shutdown();
    let report = connections.flush().await;
    assert_eq!((report.connections_cut(), report.counts().held()), (1, 0));
}

#[test]
fn a_connection_names_its_scope_when_it_is_printed() {
    let scope = ShutdownManager::close_immediately().scope("feeds").build();
    assert!(format!("{:?}", Connections::new(&scope).wrap(())).contains("\"feeds\""));
}
