//! Seeded random scripts.

use fastrand::Rng;

use crate::app::PATHS;
use crate::frames::{self, END_STREAM};
use crate::script::{Step, send, under_both};

/// A client waits for even numbers of milliseconds and a handler for an odd one, so that the two
/// seldom act at the same instant, where the order would be the scheduler's.
fn path(rng: &mut Rng) -> String {
    format!("/{}/{}", rng.choice(PATHS).unwrap(), rng.choice([0, 7, 101]).unwrap())
}

fn http1_request(rng: &mut Rng) -> String {
    let method = rng.choice(["GET", "HEAD", "POST", "POST"]).unwrap();
    let version = if rng.u8(..8) == 0 { "1.0" } else { "1.1" };
    let extra =
        ["", "", "", "connection: close\r\n", "expect: 100-continue\r\n", "te: trailers\r\n"];
    let head = format!("{method} {} HTTP/{version}\r\n{}", path(rng), rng.choice(extra).unwrap());
    let body = "x".repeat(rng.choice([1, 300, 12_000]).unwrap());
    match rng.u8(..4) {
        _ if method != "POST" => format!("{head}\r\n"),
        0 => format!(
            "{head}transfer-encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n",
            body.len()
        ),
        1 => format!("{head}transfer-encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nsum: 7\r\n\r\n"),
        _ => format!("{head}content-length: {}\r\n\r\n{body}", body.len()),
    }
}

fn http2_request(rng: &mut Rng, stream: u32) -> Vec<u8> {
    let (path, has_body) = (path(rng), rng.bool());
    let mut bytes =
        frames::request(stream, if has_body { 0 } else { END_STREAM }, "POST", &path, &[]);
    if has_body {
        bytes.extend(frames::data(stream, rng.u8(..=END_STREAM), &vec![7; rng.usize(..3000)]));
    }
    if rng.u8(..6) == 0 {
        bytes.extend(frames::cancel(stream));
    }
    bytes
}

/// Sends the bytes in random pieces, and may leave before or after the last. The first `whole` of
/// them go at once, since only ours limits the time for a first request.
pub fn in_pieces(rng: &mut Rng, bytes: &[u8], whole: usize) -> Vec<Step> {
    let (first, mut rest) = bytes.split_at(whole);
    let mut steps = vec![send(first)];
    while !rest.is_empty() && rng.u8(..20) > 0 {
        steps.extend((rng.u8(..3) == 0).then(|| Step::Wait(rng.choice([10, 50, 200]).unwrap())));
        let longest = rng.choice([40, 400, 40_000]).unwrap();
        let piece;
        (piece, rest) = rest.split_at(rng.usize(1..=longest).min(rest.len()));
        steps.push(send(piece));
    }
    steps.extend(rng.bool().then(|| Step::Wait(rng.choice([10, 50, 200]).unwrap())));
    steps.extend(rng.choice([None, Some(Step::HalfClose), Some(Step::Reset)]).unwrap());
    steps
}

async fn compare(seed: u64, rng: &mut Rng, steps: &[Step]) {
    let [plain, ours] = under_both(steps, rng.choice([256, 1 << 16]).unwrap()).await;
    assert_eq!(ours, plain, "seed {seed}; ours is on the left");
}

#[tokio::test(start_paused = true)]
async fn http1() {
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let requests = String::from_iter((0..rng.usize(1..5)).map(|_| http1_request(&mut rng)));
        let steps =
            in_pieces(&mut rng, requests.as_bytes(), requests.find("\r\n\r\n").unwrap() + 4);
        compare(seed, &mut rng, &steps).await;
    }
}

#[tokio::test(start_paused = true)]
async fn http2() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut bytes =
            [frames::opening(), frames::request(1, END_STREAM, "GET", "/read/0", &[])].concat();
        let whole = bytes.len();
        for number in 1..rng.u32(2..6) {
            bytes.extend(http2_request(&mut rng, 2 * number + 1));
        }
        let steps = in_pieces(&mut rng, &bytes, whole);
        compare(seed, &mut rng, &steps).await;
    }
}
