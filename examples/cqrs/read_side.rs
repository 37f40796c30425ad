//! The read side: a subscription query and a streaming query. Neither knows of shutdown.

use std::time::Duration;

use async_stream::{stream, try_stream};
use cqrs_es::mem_store::MemStore;
use cqrs_es::{EventEnvelope, EventStore};
use futures::StreamExt;
use futures::stream::BoxStream;
use stream_shutdown::BoxError;
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;

use crate::account::{ACCOUNT, Account};

pub enum Query {
    /// The balance at this entry, or at the latest, and then each later entry, without end.
    Subscribe { after: Option<u64> },
    /// The opening balance, and then the entries so far. They come slowly, as from a large table.
    Statement,
}

#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub sequence: u64,
    pub balance: u64,
}

pub type Entries = BoxStream<'static, Result<Entry, BoxError>>;

#[derive(Clone, Default)]
pub struct ReadSide {
    pub store: MemStore<Account>,
    /// It says only that there is news. The entries come from the store, so a slow subscriber
    /// loses none.
    committed: watch::Sender<()>,
}

impl ReadSide {
    /// Answers with an initial result and a stream of updates.
    pub async fn handle(self, query: Query) -> Result<(Entry, Entries), BoxError> {
        let entries = self.entries_after(0).await?;
        Ok(match query {
            Query::Subscribe { after } => {
                let is_known = |entry: &Entry| after.is_none_or(|after| entry.sequence <= after);
                let initial = entries.into_iter().rfind(is_known).unwrap_or_default();
                (initial, self.updates(initial.sequence))
            }
            Query::Statement => {
                let slowly = stream! {
                    for entry in entries {
                        tokio::time::sleep(Duration::from_millis(100)).await;
                        yield Ok(entry);
                    }
                };
                (Entry::default(), slowly.boxed())
            }
        })
    }

    fn updates(self, mut after: u64) -> Entries {
        // It yields once at the outset, so an entry that came after the initial result is not missed.
        let mut news = WatchStream::new(self.committed.subscribe());
        Box::pin(try_stream! {
            while news.next().await.is_some() {
                for entry in self.entries_after(after).await? {
                    after = entry.sequence;
                    yield entry;
                }
            }
        })
    }

    async fn entries_after(&self, after: u64) -> Result<Vec<Entry>, BoxError> {
        let entries =
            self.store.load_events(ACCOUNT).await?.into_iter().map(|event| Entry {
                sequence: event.sequence as u64,
                balance: event.payload.balance,
            });
        Ok(entries.filter(|entry| entry.sequence > after).collect())
    }
}

#[async_trait::async_trait]
impl cqrs_es::Query<Account> for ReadSide {
    async fn dispatch(&self, _: &str, _: &[EventEnvelope<Account>]) {
        self.committed.send_replace(());
    }
}
