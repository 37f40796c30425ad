//! Which ending an event stream gets.

use std::time::Duration;

use http::Request;
use stream_shutdown::ShutdownInProgress;
use stream_shutdown::http::{BodyEnding, ShutdownLayer};
use tokio::time::sleep;

use crate::harness::*;

const BROKEN: &str = concat!(
    r#": shutdown {"hand_over":null,"reason":"closed","retry_after_ms":2500,"scope":"root"}"#,
    "\nretry: 2500\n",
);

fn post() -> Request<()> {
    request("POST", "/", &[("accept", "application/json")])
}

fn own_bytes() -> BodyEnding {
    BodyEnding::last_bytes(|error| format!("data: {}\n\n", error.reason()))
}

#[tokio::test(start_paused = true)]
async fn a_post_gets_whole_events_a_retry_line_and_a_broken_body() {
    let streams = immediate();
    let (writer, mut reader) = open_for(&streams, post(), SSE);
    writer.send("data: one\n\ndata: t");
    reader.read();
    streams.shutdown();
    writer.send("wo\n\ndata: thr");
    assert!(reader.read().error.is_none(), "hyper gets a turn to flush");
    assert!(reader.settle().await.error.as_ref().unwrap().is::<ShutdownInProgress>());
    assert_eq!(reader.text(), format!("data: one\n\ndata: two\n\n{BROKEN}"));
    assert_eq!(counts(&streams), [0, 0, 1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_setting_chooses_the_ending_for_any_method() {
    for request in [get, post] {
        let end = async |ending| {
            let streams = immediate();
            let layer = ShutdownLayer::new(&streams).ending(ending);
            let (_writer, mut reader) = open_for(layer, request(), SSE);
            streams.shutdown();
            reader.settle().await;
            reader
        };
        let (event, broken, own) = (
            end(BodyEnding::event()).await,
            end(BodyEnding::broken()).await,
            end(own_bytes()).await,
        );
        assert_eq!((event.names(), event.error.is_some()), (vec!["shutdown".into()], false));
        assert_eq!((broken.text(), broken.error.is_some()), (BROKEN, true));
        assert_eq!((own.text(), own.error.is_some()), ("data: closed\n\n", false));
    }
}

#[test]
fn a_refused_get_has_the_chosen_ending_alone() {
    let streams = immediate();
    streams.drain();
    let (_writer, mut reader) = open(ShutdownLayer::new(&streams).ending(own_bytes()), SSE);
    assert_eq!(reader.read().text(), "data: refused\n\n");
}

#[test]
fn the_innermost_layer_that_chooses_an_ending_decides() {
    for (inner_choice, expected) in
        [(None, "data: closed\n\n"), (Some(BodyEnding::broken()), BROKEN)]
    {
        let streams = immediate();
        let inner =
            inner_choice.into_iter().fold(ShutdownLayer::new(&streams), ShutdownLayer::ending);
        let (_writer, response) = source(SSE);
        let outer = ShutdownLayer::new(&streams).ending(own_bytes());
        let mut reader = Reader::new(through_both([outer, inner], get(), response));
        streams.shutdown();
        assert_eq!(reader.read().text(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_of_ours_goes_into_a_compressed_body() {
    let streams = immediate();
    let (_writer, mut response) = source(SSE);
    response.headers_mut().insert("content-encoding", "gzip".parse().unwrap());
    let layer = ShutdownLayer::new(&streams).ending(own_bytes());
    let mut reader = Reader::new(through(layer, get(), response));
    streams.shutdown();
    assert!(reader.settle().await.error.is_some() && reader.data.is_empty());
}

#[tokio::test(start_paused = true)]
async fn draining_is_announced_only_where_the_ending_is_the_event() {
    for (request, ending, is_told) in [
        (post(), None, false),
        (get(), Some(BodyEnding::broken()), false),
        (get(), Some(own_bytes()), false),
        (post(), Some(BodyEnding::event()), true),
    ] {
        let streams = manager(GRACE);
        let layer = ShutdownLayer::new(&streams).announce_draining();
        let layer = ending.into_iter().fold(layer, ShutdownLayer::ending);
        let (_writer, mut reader) = open_for(layer, request, SSE);
        streams.shutdown();
        assert_eq!(reader.read().text().contains("draining"), is_told);
    }
}

#[tokio::test(start_paused = true)]
async fn our_events_carry_the_clients_id_until_the_handler_has_sent_one() {
    let resuming = || {
        let mut request = get();
        request.headers_mut().insert("last-event-id", 41.into());
        request
    };
    for (sent, id) in
        [("", Some("41")), ("data: id\n\n", Some("41")), ("id: 42\ndata: x\n\n", None)]
    {
        let streams = manager(GRACE);
        let layer = ShutdownLayer::new(&streams).announce_draining();
        let (writer, mut open) = open_for(layer.clone(), resuming(), SSE);
        writer.send(sent);
        open.read();
        streams.shutdown();
        open.read();
        streams.closed().await;
        let (_writer, mut refused) = open_for(layer, resuming(), SSE);
        assert_eq!(refused.read().events()[0].id.as_deref(), Some("41"));
        let ours = open.read().events().into_iter().filter(|event| !event.name.is_empty());
        assert_eq!(Vec::from_iter(ours.map(|event| event.id)), vec![id.map(String::from); 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn every_ending_says_when_the_server_stays() {
    for stays in [true, false] {
        let root = immediate();
        let scope = root.scope("feed").build();
        let ((_events, mut sse), (_messages, mut grpc)) = (open(&scope, SSE), open(&scope, GRPC));
        let (_tokens, mut answer) = open_for(&scope, post(), SSE);
        grpc.settle().await;
        if stays { &scope } else { &root }.shutdown();
        assert_eq!(sse.read().events()[0].json()["server_stays"].as_bool(), stays.then_some(true));
        assert_eq!(grpc.read().trailer("shutdown-server-stays"), stays.then_some("true"));
        assert_eq!(answer.read().text().contains(r#""server_stays":true"#), stays);
    }
}

#[tokio::test(start_paused = true)]
async fn half_an_event_is_broken_off_at_the_flush_timeout() {
    let streams = immediate();
    let (writer, mut reader) = open(&streams, SSE);
    writer.send("data: ha");
    reader.read();
    streams.drain();
    sleep(Duration::from_millis(4999)).await;
    assert_eq!((reader.read().error.is_some(), streams.active()), (false, 1));
    sleep(Duration::from_millis(2)).await;
    assert!(reader.was_woken() && reader.read().read().error.is_some());
    assert_eq!((reader.text(), writer.is_dropped(), streams.active()), ("data: ha", true, 0));
}

#[tokio::test(start_paused = true)]
async fn a_body_breaks_only_when_its_last_chunk_is_written() {
    use http_body_util::BodyExt;

    let streams = immediate();
    let (_writer, response) = source(SSE);
    let mut body = through(&streams, post(), response).into_body();
    streams.shutdown();
    let unwritten = body.frame().await.unwrap().unwrap();
    let failure = tokio::spawn(async move { body.frame().await.unwrap().is_err() });
    sleep(Duration::from_secs(1)).await;
    assert!(!failure.is_finished());
    drop(unwritten);
    assert!(tokio::time::timeout(Duration::from_secs(1), failure).await.unwrap().unwrap());
}

#[tokio::test(start_paused = true)]
async fn only_an_event_source_gets_a_clean_end() {
    let no_cache = ("cache-control", "no-cache");
    let clients: [(&str, &[_], bool); 10] = [
        ("GET", &[("accept", SSE), no_cache, BROWSER], true),
        (
            "GET",
            &[
                ("accept", "Text/Event-Stream; q=1"),
                ("cache-control", "max-age=0, No-Cache"),
                BROWSER,
            ],
            true,
        ),
        // This is reqwest, which sends no name.
        ("GET", &[("accept", SSE), no_cache], false),
        // These are curl, httpx-sse, fetch-event-source and openai's `responses.retrieve`.
        ("GET", &[("accept", "*/*")], false),
        ("GET", &[("accept", SSE), ("cache-control", "no-store"), BROWSER], false),
        ("GET", &[("accept", SSE), BROWSER], false),
        ("GET", &[("accept", "application/json")], false),
        ("GET", &[("accept", "application/json, text/event-stream"), no_cache, BROWSER], false),
        ("GET", &[], false),
        ("POST", &[("accept", SSE), no_cache, BROWSER], false),
    ];
    for (method, headers, is_event_source) in clients {
        let streams = immediate();
        let (_writer, mut reader) = open_for(&streams, request(method, "/", headers), SSE);
        streams.shutdown();
        assert_eq!(reader.settle().await.error.is_none(), is_event_source, "{method} {headers:?}");
        assert_eq!(reader.events().len(), usize::from(is_event_source));
    }
}

#[tokio::test(start_paused = true)]
async fn a_feeds_own_shutdown_event_changes_nothing() {
    for (request, ending) in [(get(), None), (get(), Some(BodyEnding::broken())), (post(), None)] {
        let (streams, is_clean) = (immediate(), request.method() == "GET" && ending.is_none());
        let layer = ending.into_iter().fold(ShutdownLayer::new(&streams), ShutdownLayer::ending);
        let (writer, mut reader) = open_for(layer, request, SSE);
        writer.send("event: shutdown\ndata: vm-4\n\n");
        reader.read();
        streams.shutdown();
        assert_eq!(reader.settle().await.error.is_none(), is_clean);
        assert_eq!(reader.events().len(), 1 + usize::from(is_clean));
    }
}

#[tokio::test(start_paused = true)]
async fn where_a_break_cannot_be_seen_an_error_event_comes_before_it() {
    let (streams, mut request) = (immediate(), post());
    *request.version_mut() = http::Version::HTTP_10;
    let (_writer, mut reader) = open_for(&streams, request, SSE);
    streams.shutdown();
    let [event] = &reader.settle().await.events()[..] else { panic!() };
    assert_eq!((&*event.name, event.json()["type"].as_str()), ("error", Some("error")));
    assert!(event.json()["error"]["message"].as_str().unwrap().starts_with("shutdown in progress"));
}

#[tokio::test(start_paused = true)]
async fn only_firefox_on_another_origin_is_left_to_its_own_delay() {
    let firefox = ("user-agent", "Mozilla/5.0 (X11; Linux x86_64) Gecko/20100101 Firefox/140.0");
    let chromium = ("user-agent", "Mozilla/5.0 (KHTML, like Gecko) Chrome/140.0 Safari/537.36");
    let origin = ("origin", "http://localhost:1");
    for (more, has_hint) in
        [(&[firefox, origin][..], false), (&[firefox], true), (&[chromium, origin], true)]
    {
        let streams = immediate();
        let headers =
            [&[("accept", SSE), ("cache-control", "no-cache")], more, &[BROWSER]].concat();
        let (_writer, mut reader) = open_for(&streams, request("GET", "/", &headers), SSE);
        streams.shutdown();
        let text = reader.read().text();
        assert!(text.starts_with("event: shutdown\n") && text.ends_with("}\n\n"), "{text}");
        assert_eq!(text.contains("retry: 2500\n"), has_hint, "{more:?}");
    }
}
