//! Streams that are neither events nor plain gRPC.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use stream_shutdown::http::{BodyEnding, ShutdownLayer};

use crate::harness::*;

/// What the client has once `before` has been read, the stream closed and `after` sent; and whether
/// the body has failed.
async fn close_between(
    layer: fn(ShutdownLayer) -> ShutdownLayer,
    content_type: &str,
    [before, after]: [&str; 2],
) -> (String, bool) {
    let streams = immediate();
    let layer = layer(ShutdownLayer::new(&streams).treat_as_stream(content_type.to_uppercase()));
    let (writer, mut reader) = open(layer, content_type);
    writer.send(before);
    reader.read();
    streams.shutdown();
    writer.send(after);
    reader.settle().await;
    (reader.text().to_owned(), reader.error.is_some())
}

async fn broken_between(content_type: &str, parts: [&str; 2]) -> String {
    let (text, has_failed) = close_between(|layer| layer, content_type, parts).await;
    assert!(has_failed, "{text:?}");
    text
}

#[test]
fn without_the_setting_they_stay_ordinary() {
    for content_type in ["application/x-ndjson", "multipart/mixed; boundary=b", "audio/mpeg"] {
        let streams = immediate();
        let layer = ShutdownLayer::new(&streams).treat_as_stream("text/plain");
        let (_writer, mut reader) = open(layer, content_type);
        streams.shutdown();
        assert!(!reader.read().read().ended && reader.error.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn json_lines_are_broken_after_a_whole_line() {
    for content_type in ["application/x-ndjson", "Application/JSONL; charset=utf-8"] {
        assert_eq!(broken_between(content_type, ["1\r\n2", "2\n3"]).await, "1\r\n22\n");
        assert_eq!(broken_between(content_type, ["1\n", "2\n"]).await, "1\n");
    }
}

#[tokio::test(start_paused = true)]
async fn anything_else_is_broken_after_any_chunk() {
    assert_eq!(broken_between("audio/mpeg", ["abc", "def"]).await, "abc");
    assert_eq!(broken_between("multipart/mixed", ["no boundary", "def"]).await, "no boundary");
}

#[tokio::test(start_paused = true)]
async fn the_users_own_bytes_end_them_cleanly_and_the_event_does_not_apply() {
    let own = |layer: ShutdownLayer| layer.ending(BodyEnding::last_bytes(|_| "{\"bye\":1}\n"));
    assert_eq!(
        close_between(own, "application/jsonl", ["1", "\n2"]).await,
        ("1\n{\"bye\":1}\n".into(), false)
    );
    let event = |layer: ShutdownLayer| layer.ending(BodyEnding::event());
    assert_eq!(close_between(event, "application/jsonl", ["1\n", ""]).await, ("1\n".into(), true));
}

#[tokio::test(start_paused = true)]
async fn a_multipart_body_is_broken_after_a_delimiter_that_frees_its_last_part() {
    const TYPE: &str = "multipart/mixed;boundary=\"b\";subscriptionSpec=\"1.0\"";
    const JSON: &str =
        "--b\r\nContent-Type: application/json; charset=utf-8\r\n\r\n{\"a\":\"}\\\"\"}";
    let whole = format!("{JSON}\r\n--b\r\n");
    for sent in JSON.len()..=whole.len() {
        assert_eq!(broken_between(TYPE, [&whole[..sent], "unread"]).await, whole);
    }
    assert_eq!(broken_between(TYPE, [&JSON[..JSON.len() - 2], "\"}\r\n"]).await, whole);
    assert_eq!(broken_between(TYPE, ["", ""]).await, "--b\r\n");
    // Only the delimiter says that a part of text is whole.
    let text = ["--b\r\n\r\n{}\r\n", "more\r\n--b\r\nContent-Type"];
    assert_eq!(broken_between(TYPE, text).await, "--b\r\n\r\n{}\r\nmore\r\n--b\r\n");
}

#[tokio::test(start_paused = true)]
async fn grpc_web_has_its_status_in_the_body_unless_it_has_sent_one() {
    for content_type in ["application/grpc-web+proto", "application/grpc-web-text"] {
        let is_text = content_type.ends_with("text");
        let encode = |bytes: &[u8]| {
            if is_text { BASE64_STANDARD.encode(bytes).into() } else { bytes.to_vec() }
        };
        let own_status = [&[0x80, 0, 0, 0, 15][..], b"grpc-status:0\r\n"].concat();
        for has_status in [false, true] {
            let streams = immediate();
            let call = request("POST", "/shop.Orders/Watch", &[("content-type", content_type)]);
            let (writer, mut reader) = open_for(&streams, call, content_type);
            writer.send(encode(&message(b"on")));
            if has_status {
                writer.send(encode(&own_status));
            }
            let sent = reader.settle().await.data.len();
            streams.shutdown();
            assert!(reader.read().ended && reader.trailers.is_none());
            let last = &reader.data[sent..];
            let last = if is_text { BASE64_STANDARD.decode(last).unwrap() } else { last.to_vec() };
            assert_eq!(last.is_empty(), has_status);
            if let Some(([flag, length @ ..], lines)) = last.split_first_chunk::<5>() {
                assert_eq!((*flag, u32::from_be_bytes(*length) as usize), (0x80, lines.len()));
                assert!(String::from_utf8_lossy(lines).contains("grpc-status:14\r\n"));
            }
        }
    }
}

/// The error code in the envelope that ends a Connect stream, which must be all of `bytes`.
fn connect_code(bytes: &[u8]) -> String {
    let ([flag, length @ ..], json) = bytes.split_first_chunk::<5>().unwrap();
    assert_eq!((*flag, u32::from_be_bytes(*length) as usize), (2, json.len()));
    let end: serde_json::Value = serde_json::from_slice(json).unwrap();
    end["error"]["code"].as_str().unwrap().into()
}

#[tokio::test(start_paused = true)]
async fn a_connect_stream_is_ended_and_refused_by_its_last_envelope() {
    for content_type in ["application/connect+json", "Application/Connect+Proto"] {
        let (streams, one) = (immediate(), message(b"{}"));
        let call = || request("POST", "/shop.Orders/Watch", &[("content-type", content_type)]);
        let (writer, mut reader) = open_for(&streams, call(), content_type);
        writer.send(&one);
        reader.settle().await;
        streams.shutdown();
        assert!(reader.read().ended && reader.error.is_none() && reader.trailers.is_none());
        assert_eq!(connect_code(reader.data.strip_prefix(&one[..]).unwrap()), "unavailable");

        let (_writer, response) = source(content_type);
        let mut refused = answer(&streams, call(), response).await;
        assert_eq!(refused.header("content-type"), Some(&*content_type.to_lowercase()));
        assert_eq!(connect_code(&refused.read().data), "unavailable");
    }
}

#[tokio::test(start_paused = true)]
async fn a_connect_stream_that_has_sent_its_last_envelope_gets_no_other() {
    const TYPE: &str = "application/connect+json";
    let streams = immediate();
    let (writer, mut reader) =
        open_for(&streams, request("POST", "/", &[("content-type", TYPE)]), TYPE);
    let whole = [message(b"{}"), message(b"{}"), b"\x02\0\0\0\x02{}".to_vec()].concat();
    writer.send(&whole);
    reader.read();
    streams.shutdown();
    assert!(reader.settle().await.ended && reader.error.is_none());
    assert_eq!(reader.data, whole);
}
