//! A bus that answers each opening from a script, and notes when and where it was asked.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use stream_shutdown::client::{Resuming, resume};
use stream_shutdown::{BoxError, ShutdownManager};
use tokio::time::{Instant, sleep};

pub enum Answer {
    Fails(BoxError),
    Hangs,
    /// This many items, and then the error.
    Gives(u64, BoxError),
    /// No item for this many milliseconds, and then the error.
    Idles(u64, BoxError),
    /// This many items, and a clean end.
    Finishes(u64),
}

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn shutdown(hint_millis: u64, hand_over: &str) -> BoxError {
    let hint = millis(hint_millis);
    let manager = ShutdownManager::builder().retry_after(hint..=hint).build();
    manager.hand_over(hand_over).unwrap();
    manager.force();
    manager.admit().unwrap_err().into()
}

pub fn broken() -> BoxError {
    io::Error::from(io::ErrorKind::ConnectionReset).into()
}

#[derive(Clone, Default)]
pub struct Openings(Arc<Mutex<Vec<(String, u128)>>>);

impl Openings {
    /// Such as "first at 0, b at 500", in milliseconds.
    pub fn list(&self) -> String {
        let openings = self.0.lock().unwrap();
        openings.iter().map(|(to, at)| format!("{to} at {at}")).collect::<Vec<_>>().join(", ")
    }

    pub fn waits(&self) -> Vec<u128> {
        self.0.lock().unwrap().windows(2).map(|pair| pair[1].1 - pair[0].1).collect()
    }
}

pub fn scripted(
    answers: impl IntoIterator<Item = Answer, IntoIter: Send + 'static>,
) -> (Resuming<'static, u64, u64>, Openings) {
    let (mut answers, began, openings) = (answers.into_iter(), Instant::now(), Openings::default());
    let noted = openings.clone();
    let open = move |after, hand_over: Option<String>| {
        let opening = (hand_over.unwrap_or("first".into()), began.elapsed().as_millis());
        noted.0.lock().unwrap().push(opening);
        play(answers.next().expect("it was opened once too often"), after)
    };
    (resume(0, open, |after, item| *after = *item), openings)
}

async fn play(
    answer: Answer,
    after: u64,
) -> Result<BoxStream<'static, Result<u64, BoxError>>, BoxError> {
    let items = |count| stream::iter(after + 1..=after + count).map(Ok);
    Ok(match answer {
        Answer::Fails(error) => return Err(error),
        Answer::Hangs => future::pending().await,
        Answer::Gives(count, error) => items(count).chain(stream::iter([Err(error)])).boxed(),
        Answer::Idles(time, error) => Box::pin(stream::once(async move {
            sleep(millis(time)).await;
            Err(error)
        })),
        Answer::Finishes(count) => items(count).boxed(),
    })
}

/// Every item and error, up to the end.
pub async fn read(stream: Resuming<'_, u64, u64>) -> String {
    let show = |item: Result<u64, BoxError>| item.map_or_else(|e| e.to_string(), |n| n.to_string());
    stream.map(show).collect::<Vec<_>>().await.join(", ")
}
