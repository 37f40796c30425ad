//! The TLS example.

use std::fs;

use futures::StreamExt;
use http::Version;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;

use crate::client::*;
use crate::process::{Process, command};
use crate::stubborn;
use crate::tls::Identity;

#[tokio::test]
async fn every_ending_arrives_and_a_silent_client_delays_nothing() {
    let (identity, directory) = (Identity::new(), tempfile::tempdir().unwrap());
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| directory.path().join(name));
    fs::write(&cert, &identity.certificate).unwrap();
    fs::write(&key, &identity.key).unwrap();
    let flags = format!("--cert {} --key {} --grace 0 --flush 600", cert.display(), key.display());
    let mut server = Process::start("tls", &flags).await;
    let address = server.address;
    let _silent = TcpStream::connect(address).await.unwrap();
    let _half_a_hello = stubborn::says(address, &[0x16, 3, 1]).await;

    let began = std::time::Instant::now();
    let mut streams = Vec::new();
    for version in VERSIONS {
        let connect =
            async || Client::over(identity.connect(address, version).await, version).await;
        let tls = identity.connect(address, version).await;
        let own_address = tls.get_ref().0.local_addr().unwrap().to_string();
        assert_eq!(Client::over(tls, version).await.get("/").await.text().await.1, own_address);
        streams.push((
            connect().await.subscribe("/events").await,
            connect().await.get("/events").await,
        ));
    }
    let tls = identity.connect(address, Version::HTTP_11).await;
    let (socket, _) = tokio_tungstenite::client_async("wss://localhost/ws", tls).await.unwrap();
    assert!(began.elapsed() < 2 * NOISE);

    server.signal("TERM").await;
    for (event_source, mut other) in streams {
        assert_complete_until_shutdown(event_source.events().await);
        assert!(other.read_to_end().await.is_err());
        assert!(String::from_utf8(other.data).unwrap().contains("\nretry: "));
    }
    let messages: Vec<_> = soon(socket.map(Result::unwrap).collect()).await;
    assert!(matches!(&messages[..], [Message::Close(Some(it))] if u16::from(it.code) == 1012));
    let exit = server.exit().await;
    assert!(exit.code == Some(0) && exit.since_signal < 2 * NOISE, "{}", exit.report);
}

#[tokio::test]
async fn a_file_that_cannot_be_read_is_named() {
    let output = command("tls").args(["--cert", "lost.pem", "--key", "k"]).output().await.unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("cannot read lost.pem"));
}
