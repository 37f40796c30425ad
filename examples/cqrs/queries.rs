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

use crate::account::Account;

pub const ACCOUNT: &str = "savings";

pub enum Query {
    /// Every entry after this one, and then each new one, without end.
    Subscribe { after: usize },
    /// The entries so far, slowly.
    Statement,
}

#[derive(Debug)]
pub struct Entry {
    pub sequence: usize,
    pub balance: u64,
}

pub type Entries = BoxStream<'static, Result<Entry, BoxError>>;

#[derive(Clone, Default)]
pub struct ReadSide {
    pub store: MemStore<Account>,
    /// Only a bell. The entries come from the store, so a slow subscriber loses none.
    committed: watch::Sender<()>,
}

impl ReadSide {
    pub async fn handle(self, query: Query) -> Result<Entries, BoxError> {
        Ok(match query {
            Query::Subscribe { after } => self.subscribe(after),
            Query::Statement => {
                let entries = self.entries_after(0).await?;
                Box::pin(stream! {
                    for entry in entries {
                        tokio::time::sleep(Duration::from_millis(30)).await;
                        yield Ok(entry);
                    }
                })
            }
        })
    }

    fn subscribe(self, mut after: usize) -> Entries {
        // It rings once at the outset, for the initial result, and listens from before that is read.
        let mut bell = WatchStream::new(self.committed.subscribe());
        Box::pin(try_stream! {
            while bell.next().await.is_some() {
                for entry in self.entries_after(after).await? {
                    after = entry.sequence;
                    yield entry;
                }
            }
        })
    }

    async fn entries_after(&self, sequence: usize) -> Result<Vec<Entry>, BoxError> {
        let events = self.store.load_events(ACCOUNT).await?.into_iter().skip(sequence);
        Ok(events
            .map(|event| Entry { sequence: event.sequence, balance: event.payload.balance })
            .collect())
    }
}

#[async_trait::async_trait]
impl cqrs_es::Query<Account> for ReadSide {
    async fn dispatch(&self, _: &str, _: &[EventEnvelope<Account>]) {
        self.committed.send_replace(());
    }
}
