//! The `llm` example's bills.

use std::process::Stdio;

use http::Version;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::client::{Client, Reply, soon};
use crate::process::{command, send_signal};

async fn ask(client: &mut Client, tokens: u32, is_streamed: bool) -> Reply {
    let body = format!(r#"{{"messages":[{{}}],"stream":{is_streamed},"max_tokens":{tokens}}}"#);
    let headers = [("content-type", "application/json")];
    client.try_send("POST", "/v1/chat/completions", &headers, body).await.unwrap()
}

#[tokio::test]
async fn every_answer_is_billed_before_the_exit_whether_it_was_whole_or_cut() {
    let mut command = command("llm");
    command.args(["--listen", "127.0.0.1:0", "--grace", "0", "--token-ms", "20"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
    let line = soon(output.next_line()).await.unwrap().unwrap();
    let address = line.split_once("://").unwrap().1.parse().unwrap();

    let mut cut = Vec::new();
    for version in [Version::HTTP_11, Version::HTTP_2].repeat(5) {
        let mut client = Client::connect(address, version).await;
        cut.push((ask(&mut client, 10_000, true).await, client));
    }
    let mut client = Client::connect(address, Version::HTTP_11).await;
    for is_streamed in [false, true] {
        assert_eq!(ask(&mut client, 3, is_streamed).await.text().await.0, 200);
    }
    send_signal(&child, "TERM").await;

    let mut answers = Vec::new();
    for (reply, _client) in cut {
        let events = reply.events().await;
        assert_eq!(events.last().unwrap().name, "error");
        answers.push(events[0].json()["id"].as_str().unwrap().to_owned());
    }
    let mut lines = Vec::new();
    while let Some(line) = soon(output.next_line()).await.unwrap() {
        lines.push(line);
    }
    assert!(soon(child.wait()).await.unwrap().success());
    let report = lines.pop().unwrap();
    assert!(report.ends_with(" 0 still held"), "{report}");
    assert_eq!(lines.len(), 12, "{lines:#?}");
    assert!(lines.iter().filter(|line| line.ends_with(" for 3 tokens")).count() >= 2);
    for answer in answers {
        assert!(lines.iter().any(|line| line.starts_with(&format!("billed {answer} "))));
    }
}
