//! The gRPC example, as a process.

use futures::{StreamExt, stream};
use http::Version;
use tonic::Code;
use tonic_health::pb::health_check_response::ServingStatus::{NotServing, Serving};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use crate::client::{Client, soon};
use crate::grpc_client::*;
use crate::process::Process;
use crate::stubborn;
use crate::ticker::proto::Note;

#[tokio::test]
async fn a_signal_gives_every_message_and_then_unavailable() {
    let mut server = Process::start("grpc", "--grace 0 --flush 600").await;
    let client = Ticker::connect(server.address).await;
    assert_eq!(client.echo("hello", 0).await.unwrap(), "hello");
    let mut readers = Vec::new();
    for every_ms in [0, 10, 99_999] {
        readers.push(tokio::spawn(read_ticks(client.ticks(every_ms, None).await.unwrap())));
    }
    let note = Note { text: "hello".into(), delay_ms: 0 };
    let mut chat = client.chat(stream::iter([note.clone()]).chain(stream::pending())).await;
    assert_eq!(soon(chat.message()).await.unwrap(), Some(note));
    let mut watch = client.watch().await;
    assert_eq!(watch.next().await, Ok(Serving));

    server.signal("TERM").await;
    for reader in readers {
        let (seen, status) = reader.await.unwrap();
        assert!(seen > 0);
        assert_unavailable(&status.unwrap(), "closed");
    }
    assert_unavailable(&soon(chat.message()).await.unwrap_err(), "closed");
    assert_eq!([watch.next().await, watch.next().await], [Ok(NotServing), Err(Code::Unavailable)]);
    drop((chat, client));
    let exit = server.exit().await;
    assert_eq!(exit.code, Some(0));
    assert!(exit.report.ends_with("4 closed, 0 refused, 0 still held"), "{}", exit.report);
}

#[tokio::test]
async fn a_stream_that_finishes_in_the_grace_period_ends_with_ok() {
    let mut server = Process::start("grpc", "--grace 600").await;
    let ticks = Ticker::connect(server.address).await.ticks(100, Some(5)).await.unwrap();
    server.signal("TERM").await;
    assert!(matches!(read_ticks(ticks).await, (5, None)));
    assert_eq!(server.exit().await.code, Some(0));
}

#[tokio::test]
async fn reflection_lists_the_services() {
    let server = Process::start("grpc", "").await;
    let mut client = ServerReflectionClient::new(Ticker::connect(server.address).await.0);
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let request = stream::iter([ServerReflectionRequest { message_request, ..Default::default() }]);
    let answer = client.server_reflection_info(request).await.unwrap().get_mut().message().await;
    let listed = format!("{answer:?}");
    assert!(
        listed.contains("ticker.Ticker") && listed.contains("grpc.health.v1.Health"),
        "{listed}"
    );
}

#[tokio::test]
async fn it_exits_on_time_whatever_its_clients_do() {
    let mut server = Process::start("grpc", stubborn::POLICY).await;
    let _mute = stubborn::mute(server.address).await;
    let mut stalled = Client::connect(server.address, Version::HTTP_2).await;
    // every_ms = 0, bytes = 65536.
    let flood = &[0, 0, 0, 0, 6, 0x10, 0, 0x20, 0x80, 0x80, 4][..];
    let headers = [("content-type", "application/grpc+proto")];
    let _unread = stalled.try_send("POST", "/ticker.Ticker/Ticks", &headers, flood).await.unwrap();
    let stuck = Ticker::connect(server.address).await;
    let never_answered = tokio::spawn(async move { stuck.echo("", u32::MAX).await });

    let client = Ticker::connect(server.address).await;
    let polite = tokio::spawn(read_ticks(client.ticks(5, None).await.unwrap()));
    let mut watch = client.watch().await;
    assert_eq!(watch.next().await, Ok(Serving));

    server.signal("TERM").await;
    let exit = server.exit().await;
    stubborn::assert_on_time(exit.since_signal);
    assert!(exit.code == Some(0) && exit.report.contains("connections cut"), "{}", exit.report);
    assert_unavailable(&polite.await.unwrap().1.unwrap(), "closed");
    assert_eq!([watch.next().await, watch.next().await], [Ok(NotServing), Err(Code::Unavailable)]);
    assert!(never_answered.await.unwrap().is_err());
}
