//! Bills each answer for the tokens that were made, however it ends.

use std::time::Duration;

use futures::{Stream, StreamExt};
use stream_shutdown::ShutdownManager;

/// Stands for a round trip to a database.
const TIME_TO_WRITE: Duration = Duration::from_millis(200);

/// It is written when it is dropped: at the answer's end, when its client leaves, or when it is cut.
pub struct Bill {
    streams: ShutdownManager,
    answer: String,
    tokens: usize,
}

impl Bill {
    pub fn new(streams: ShutdownManager, answer: String) -> Self {
        Self { streams, answer, tokens: 0 }
    }

    pub fn count<S: Stream>(mut self, tokens: S) -> impl Stream<Item = S::Item> {
        // A method call makes the closure own the whole bill, and not just a copy of its count.
        tokens.inspect(move |_| self.add_token())
    }

    fn add_token(&mut self) {
        self.tokens += 1;
    }
}

impl Drop for Bill {
    fn drop(&mut self) {
        let line = format!("billed {} for {} tokens", self.answer, self.tokens);
        // With `tokio::spawn`, the process could exit before this is written.
        self.streams.spawn(async move {
            tokio::time::sleep(TIME_TO_WRITE).await;
            println!("{line}");
        });
    }
}
