//! A client's script, and what comes of it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stream_shutdown::ShutdownManager;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::time::{Instant, sleep, sleep_until};

use crate::app::app;
use crate::pipe::{Once, Pipe};

/// How long the client goes on reading after its last step. It is longer than any timer of ours.
const WATCHED_FOR: u64 = 100_000;

#[derive(Clone, Debug)]
pub enum Step {
    Send(Vec<u8>),
    Wait(u64),
    /// The client closes its own half, and goes on reading.
    HalfClose,
    Reset,
}

pub fn send(bytes: impl AsRef<[u8]>) -> Step {
    Step::Send(bytes.as_ref().into())
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Lines with the millisecond at which each was written.
#[derive(Clone)]
pub struct Log(Instant, Arc<Mutex<Vec<(u128, String)>>>);

impl Log {
    pub fn note(&self, line: impl Into<String>) {
        self.1.lock().unwrap().push((self.0.elapsed().as_millis(), line.into()));
    }
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    /// What the client read, with bytes that are not ASCII escaped.
    pub read: String,
    /// When the server closed its half, and when a write of the client's failed.
    pub connection: Vec<(u128, String)>,
    pub handlers: Vec<(u128, String)>,
}

impl Outcome {
    pub fn handlers_said(&self, line: &str) -> bool {
        self.handlers.iter().any(|(_, said)| said == line)
    }
}

/// Starts a server for one connection, and plays the script on it. `buffer` is how many bytes can be
/// on their way in each direction.
pub async fn play(steps: &[Step], buffer: usize, serve: impl AsyncFnOnce(Pipe, Log)) -> Outcome {
    let [connection, handlers] = [(); 2].map(|()| Log(Instant::now(), Arc::default()));
    let ((client, server), is_reset) = (duplex(buffer), Arc::<AtomicBool>::default());
    let server = serve(Pipe(server, is_reset.clone()), handlers.clone());
    let (mut read, until) = (Vec::new(), Instant::now() + ms(WATCHED_FOR));
    let client = async {
        let (mut from_server, mut to_server) = tokio::io::split(client);
        let reading = async {
            while from_server.read_buf(&mut read).await.unwrap() > 0 {}
            connection.note("closed");
            std::future::pending().await
        };
        let writing = async {
            for step in steps {
                match step {
                    Step::Send(bytes) if to_server.write_all(bytes).await.is_ok() => {}
                    Step::Send(_) => connection.note("a write failed"),
                    Step::Wait(millis) => sleep(ms(*millis)).await,
                    Step::HalfClose => to_server.shutdown().await.unwrap(),
                    Step::Reset => return is_reset.store(true, Ordering::SeqCst),
                }
            }
            std::future::pending().await
        };
        tokio::select! { biased; () = reading => {}, () = writing => {} }
    };
    tokio::select! {
        biased;
        ((), ()) = async { tokio::join!(server, client) } => unreachable!("the server runs for ever"),
        () = sleep_until(until) => {}
    }

    // Within a millisecond, the order is the scheduler's.
    let [connection, handlers] = [connection, handlers].map(|log| {
        let mut lines = log.1.lock().unwrap().clone();
        lines.sort();
        lines
    });
    Outcome { read: without_dates(&read.escape_ascii().to_string()), connection, handlers }
}

/// hyper reads the real clock for this header.
fn without_dates(read: &str) -> String {
    let lines =
        read.split("\\r\\n").map(|line| if line.starts_with("date: ") { "date" } else { line });
    lines.collect::<Vec<_>>().join("\\r\\n")
}

/// What comes of the script under `axum::serve`, and under ours.
pub async fn under_both(steps: &[Step], buffer: usize) -> [Outcome; 2] {
    let plain = async |pipe, log| _ = axum::serve(Once(Some(pipe)), app(log)).await;
    let ours = async |pipe, log| {
        let streams = ShutdownManager::close_immediately();
        _ = stream_shutdown::axum::serve(Once(Some(pipe)), app(log), &streams).await;
    };
    [play(steps, buffer, plain).await, play(steps, buffer, ours).await]
}

/// Checks that the two servers agree, with a small pipe and a large one, and returns what came of it.
pub async fn same(steps: &[Step]) -> Outcome {
    let [plain, ours] = under_both(steps, 256).await;
    assert_eq!(ours, plain, "ours is on the left");
    let [plain, ours] = under_both(steps, 1 << 16).await;
    assert_eq!(ours, plain, "ours is on the left");
    ours
}
