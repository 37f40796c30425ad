//! Each recipe is a process, and gets SIGTERM while its clients are reading.

// The crate's other tests use the rest of these.
#![allow(dead_code)]

#[path = "../../support/client.rs"]
mod client;
#[path = "../../support/events.rs"]
mod events;
#[path = "../../support/grpc_client.rs"]
mod grpc_client;
#[path = "../../support/process.rs"]
mod process;
#[path = "../../../examples/grpc/service.rs"]
mod ticker;
#[path = "../../support/tls.rs"]
mod tls;

use std::time::Duration;

use self::client::*;
use self::grpc_client::{Ticker, assert_unavailable, read_ticks};
use self::process::{Exit, Process};

async fn start(recipe: &str, identity: &tls::Identity) -> Process {
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_adopting"));
    command.arg(recipe).env("CERT", &identity.certificate).env("KEY", &identity.key);
    command.env_remove(process::POD).kill_on_drop(true);
    Process::spawn(command).await
}

async fn begun(mut reply: Reply) -> Reply {
    reply.read().await.unwrap();
    reply
}

async fn assert_exits_in_time(server: Process) -> Exit {
    let exit = server.exit().await;
    assert!(exit.code == Some(0) && exit.since_signal < Duration::from_secs(4) + NOISE);
    exit
}

#[tokio::test]
async fn with_a_token_an_answer_is_cut_short_before_and_whole_after() {
    for (recipe, is_after) in [("token_before", false), ("token_after", true)] {
        let mut server = start(recipe, &tls::Identity::new()).await;
        let feed = begun(subscribe(server.address, "/events").await).await;
        let answer = begun(send(server.address, "POST", "/answer", &[], "").await).await;
        server.signal("TERM").await;
        // Both end cleanly, so only the length shows what has happened.
        assert_eq!(answer.events().await.len() == 15, is_after);
        assert_eq!(feed.events().await.pop().unwrap().name == "shutdown", is_after);
        assert_eq!(assert_exits_in_time(server).await.report, "the task has finished");
    }
}

#[tokio::test]
async fn with_tls_a_feed_is_cut_before_and_told_to_come_back_after() {
    for (recipe, is_after) in [("tls_before", false), ("tls_after", true)] {
        let (identity, mut feeds) = (tls::Identity::new(), Vec::new());
        let mut server = start(recipe, &identity).await;
        for version in VERSIONS {
            let mut client =
                Client::over(identity.connect(server.address, version).await, version).await;
            assert!(client.get("/peer").await.text().await.1.starts_with("127.0.0.1:"));
            feeds.push(begun(client.subscribe("/events").await).await);
        }
        server.signal("TERM").await;
        for mut feed in feeds {
            if is_after {
                assert_complete_until_shutdown(feed.events().await);
            } else {
                assert!(feed.read_to_end().await.is_err());
            }
        }
        assert_exits_in_time(server).await;
    }
}

#[tokio::test]
async fn with_tonic_beside_axum_a_cut_call_says_ok_before_and_unavailable_after() {
    for (recipe, is_after) in [("grpc_before", false), ("grpc_after", true)] {
        let mut server = start(recipe, &tls::Identity::new()).await;
        let grpc = Ticker::connect(server.next_address().await).await;
        let feed = begun(subscribe(server.address, "/events").await).await;
        let endless = grpc.ticks(100, None).await.unwrap();
        let finite = grpc.ticks(100, Some(15)).await.unwrap();
        server.signal("TERM").await;
        let (count, status) = read_ticks(finite).await;
        assert_eq!((count == 15, status.is_none()), (is_after, true));
        let status = read_ticks(endless).await.1;
        assert_eq!(status.inspect(|it| assert_unavailable(it, "closed")).is_some(), is_after);
        assert_eq!(feed.events().await.pop().unwrap().name == "shutdown", is_after);
        drop(grpc);
        assert_exits_in_time(server).await;
    }
}

#[tokio::test]
async fn with_an_older_tonic_a_stream_gets_unavailable_and_a_unary_call_finishes() {
    let mut server = start("old_tonic", &tls::Identity::new()).await;
    let grpc = Ticker::connect(server.address).await;
    // The calls share a connection, so the server has the echo by the time it answers the second.
    let (echo, endless) = tokio::join!(biased; grpc.echo("whole", 0), async {
        let endless = grpc.ticks(100, None).await.unwrap();
        server.signal("TERM").await;
        endless
    });
    assert_eq!(echo.unwrap(), "whole");
    // The echo takes a second, and by default the port would stay open for half a second more.
    assert!(tokio::net::TcpStream::connect(server.address).await.is_err());
    let (count, status) = read_ticks(endless).await;
    assert!(count > 15, "the stream had no grace period");
    assert_unavailable(&status.unwrap(), "closed");
    drop(grpc);
    assert_exits_in_time(server).await;
}

#[tokio::test]
async fn other_frameworks_stop_on_time_and_no_cut_looks_complete() {
    for framework in ["actix-web", "poem", "salvo", "warp"] {
        let mut server = start(framework, &tls::Identity::new()).await;
        let mut feed = begun(subscribe(server.address, "/events").await).await;
        server.signal("TERM").await;
        if matches!(framework, "poem" | "warp") {
            assert_complete_until_shutdown(feed.events().await);
        } else {
            assert!(feed.read_to_end().await.is_err(), "{framework}");
            assert!(events::whole_events(&feed.data).len() > 3, "{framework} had no grace period");
        }
        assert_exits_in_time(server).await;
    }
}

/// The page may leave out a recipe's imports, and nothing else.
#[test]
fn the_manual_shows_these_recipes() {
    let page = include_str!("../../../docs/adopting.md");
    for name in ["token_before", "token_after", "tls_after", "grpc_after", "old_tonic"] {
        let recipe = std::fs::read_to_string(format!("src/recipes/{name}.rs")).unwrap();
        assert!(page.contains(&recipe[recipe.find("pub async fn").unwrap()..]), "{name}");
    }
}
