//! Stands where a model would. It ignores the prompt and says what it is.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};

const TEXT: &str = "This is a stand-in for a language model. It has not read your prompt, and it \
                    sends these same words to everyone, one at a time. ";

#[derive(Clone, Copy)]
pub struct StandIn {
    pub pause: Duration,
}

impl StandIn {
    /// The text once or, to make an answer of any length, repeated up to `count` words.
    pub fn tokens(self, count: Option<usize>) -> impl Stream<Item = &'static str> {
        let words = TEXT.split_inclusive(' ');
        let count = count.unwrap_or_else(|| words.clone().count());
        stream::iter(words.cycle().take(count)).then(move |word| async move {
            tokio::time::sleep(self.pause).await;
            word
        })
    }
}
