//! Random bodies, cut into random chunks and closed at random: nothing is ever torn or lost.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use stream_shutdown::ShutdownManager;
use stream_shutdown::http::ShutdownLayer;

use crate::events;
use crate::harness::*;

const CASES: u64 = 2000;

fn random_events(rng: &mut Rng) -> Vec<u8> {
    let style = rng.choice(["\n", "\r\n", "\r", "mixed"]).unwrap();
    let lines = [
        "data: one",
        "data:two \u{e9}\u{1f30d}",
        "data",
        "data: a line that is longer than any which the scanner keeps",
        "id: 7",
        "event: update",
        "event: shutdowns",
        "retry: 10",
        ": comment",
        "",
        "",
        "",
    ];
    let mut text = String::from(if rng.u8(..8) == 0 { "\u{feff}" } else { "" });
    for _ in 0..rng.usize(..30) {
        text += rng.choice(lines).unwrap();
        text += if style == "mixed" { rng.choice(["\n", "\r\n", "\r"]).unwrap() } else { style };
    }
    (text + "data: last\n\n").into_bytes()
}

/// Sends the body in chunks and reads now and then. Returns what had been read at the close.
async fn play(
    rng: &mut Rng,
    streams: &ShutdownManager,
    body: &[u8],
    (writer, reader): (&Writer, &mut Reader),
) -> Vec<u8> {
    let longest = rng.choice([1, 4, 40, 1000]).unwrap();
    let mut moments = [rng.usize(..=body.len()), rng.usize(..=body.len())];
    moments.sort_unstable();
    let (mut sent, mut read_at_close) = (0, None);
    loop {
        if sent >= moments[0] {
            streams.shutdown();
        }
        if sent >= moments[1] && read_at_close.is_none() {
            streams.force();
            read_at_close = Some(reader.data.clone());
        }
        if sent == body.len() {
            reader.settle().await;
            return read_at_close.unwrap();
        }
        let end = body.len().min(sent + rng.usize(..=longest));
        writer.send(&body[sent..end]);
        sent = end;
        for _ in 0..rng.usize(..3) {
            reader.read_one();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn events_arrive_whole_and_in_order_before_one_ending() {
    for seed in 0..CASES {
        let mut rng = Rng::with_seed(seed);
        let (streams, body) = (manager(GRACE), random_events(&mut rng));
        let (writer, mut reader) = open(ShutdownLayer::new(&streams).announce_draining(), SSE);
        reader.read();
        let read_at_close = play(&mut rng, &streams, &body, (&writer, &mut reader)).await;

        assert!(reader.ended && reader.error.is_none(), "seed {seed}");
        let (mut seen, torn) = events::parse(&reader.data);
        assert!(!torn, "seed {seed}");
        assert!(seen.len() >= events::parse(&read_at_close).0.len(), "seed {seed}");
        let last = seen.pop().unwrap();
        assert_eq!((&*last.name, &last.id), ("shutdown", &None), "seed {seed}");
        assert_eq!(last.json()["reason"], "forced", "seed {seed}");

        let content =
            |event: &events::Event| (event.name.clone(), event.data.clone(), event.id.clone());
        let (notices, theirs): (Vec<_>, Vec<_>) =
            seen.iter().partition(|event| event.name == "draining");
        assert!(
            notices.len() <= 1 && notices.iter().all(|notice| notice.json().is_object()),
            "seed {seed}"
        );
        let all: Vec<_> = events::whole_events(&body).iter().map(content).collect();
        let theirs: Vec<_> = theirs.into_iter().map(content).collect();
        assert!(all.starts_with(&theirs), "seed {seed}: {theirs:?} against {all:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn messages_arrive_whole_and_in_order_before_one_status() {
    for seed in 0..CASES {
        let mut rng = Rng::with_seed(seed);
        let (mut body, mut boundaries) = (Vec::new(), vec![0]);
        for _ in 0..rng.usize(..6) {
            let length = rng.choice([0, 1, 5, 20, 255, 256, 300]).unwrap();
            let mut whole = message(&(0..length).map(|_| rng.u8(..3)).collect::<Vec<_>>());
            whole[0] = rng.u8(..2);
            body.extend(whole);
            boundaries.push(body.len());
        }
        let streams = manager(GRACE);
        let (writer, mut reader) = open(&streams, GRPC);
        let read_at_close = play(&mut rng, &streams, &body, (&writer, &mut reader)).await;

        assert_eq!(reader.trailer("grpc-status"), Some("14"), "seed {seed}");
        assert!(
            body.starts_with(&reader.data) && reader.data.starts_with(&read_at_close),
            "seed {seed}"
        );
        assert!(boundaries.contains(&reader.data.len()), "seed {seed}");
        assert_eq!(streams.active(), 0, "seed {seed}");
    }
}

/// Plays records whose every prefix is a whole body, and checks that the client gets such a prefix
/// with all that it had read at the close. Returns what follows the prefix.
async fn play_records(rng: &mut Rng, content_type: &str, records: &[Vec<u8>]) -> (Vec<u8>, Reader) {
    let streams = manager(GRACE);
    let layer = ShutdownLayer::new(&streams).treat_as_stream(content_type);
    let call = request("POST", "/", &[("content-type", content_type)]);
    let (writer, mut reader) = open_for(layer, call, content_type);
    reader.read();
    let read_at_close = play(rng, &streams, &records.concat(), (&writer, &mut reader)).await;
    reader.read();
    let mut rest = &reader.data[..];
    for record in records {
        let Some(after) = rest.strip_prefix(&record[..]) else { break };
        rest = after;
    }
    assert!(reader.data.len() - rest.len() >= read_at_close.len() && streams.active() == 0);
    (rest.to_vec(), reader)
}

fn random_text(rng: &mut Rng, pieces: &[&str]) -> String {
    (0..rng.usize(..6)).map(|_| *rng.choice(pieces).unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn lines_arrive_whole_before_the_break() {
    for seed in 0..CASES / 4 {
        let mut rng = Rng::with_seed(seed);
        let line = |rng: &mut Rng| random_text(rng, &["{}", "\\n", "\r", "\u{e9}"]) + "\n";
        let lines = Vec::from_iter((0..rng.usize(..6)).map(|_| line(&mut rng).into_bytes()));
        let (rest, reader) = play_records(&mut rng, "application/x-ndjson", &lines).await;
        assert!(rest.is_empty() && reader.error.is_some(), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn parts_arrive_whole_and_delimited_before_the_break() {
    for seed in 0..CASES / 4 {
        let mut rng = Rng::with_seed(seed);
        let mut parts = vec![b"--b\r\n".to_vec()];
        for _ in 0..rng.usize(..5) {
            let part = if rng.bool() {
                let fields = random_text(&mut rng, &["\"}\",", "\"\\\"]\",", "{},", "[\r\n],"]);
                format!("content-type: Application/JSON\r\n\r\n[{fields}1]")
            } else {
                format!("\r\n{}", random_text(&mut rng, &["{}", "\r\n", "\r\n--c", "\r", "x--b"]))
            };
            parts.push(format!("{part}\r\n--b\r\n").into_bytes());
        }
        let (rest, reader) = play_records(&mut rng, "multipart/mixed; boundary=b", &parts).await;
        assert!(rest.is_empty() && reader.error.is_some(), "seed {seed}: {:?}", reader.text());
    }
}

#[tokio::test(start_paused = true)]
async fn grpc_web_messages_arrive_whole_before_one_status() {
    for seed in 0..CASES / 4 {
        let mut rng = Rng::with_seed(seed);
        let is_text = rng.bool();
        let messages = (0..rng.usize(..6)).map(|_| message(&vec![0x80; rng.usize(..300)]));
        let encode = |it| if is_text { BASE64_STANDARD.encode(it).into_bytes() } else { it };
        let messages = Vec::from_iter(messages.map(encode));
        let content_type =
            if is_text { "application/grpc-web-text" } else { "application/grpc-web" };
        let (rest, reader) = play_records(&mut rng, content_type, &messages).await;
        let status = if is_text { BASE64_STANDARD.decode(rest).unwrap() } else { rest };
        assert_eq!((status[0], status[4] as usize), (0x80, status.len() - 5), "seed {seed}");
        assert!(reader.ended && reader.error.is_none(), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn chunks_of_any_other_type_are_not_lost_before_the_break() {
    for seed in 0..CASES / 4 {
        let mut rng = Rng::with_seed(seed);
        let bytes = Vec::from_iter((0..rng.usize(..50)).map(|_| vec![rng.u8(..)]));
        let (rest, reader) = play_records(&mut rng, "audio/mpeg", &bytes).await;
        assert!(rest.is_empty() && reader.error.is_some(), "seed {seed}");
    }
}
