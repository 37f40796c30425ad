//! What every protocol here carries: numbered items, and `last` at the end of a whole answer.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};

const FINITE_LENGTH: u64 = 5;
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Answer {
    Finite,
    Endless,
}

impl Answer {
    /// Ids and their texts, starting after `last_id`.
    pub fn after(self, last_id: u64) -> BoxStream<'static, (u64, String)> {
        let end = match self {
            Self::Finite => last_id.saturating_add(FINITE_LENGTH),
            Self::Endless => u64::MAX,
        };
        let items = stream::iter(last_id..end).then(move |before| async move {
            tokio::time::sleep(PAUSE).await;
            let id = before + 1;
            (id, if id == end { "last".to_owned() } else { id.to_string() })
        });
        items.boxed()
    }

    pub fn texts(self) -> BoxStream<'static, String> {
        self.after(0).map(|(_, text)| text).boxed()
    }
}
