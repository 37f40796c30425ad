//! Sources and wakers that tell what was done to them.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::stream::{self, Pending, Stream};
use stream_shutdown::{Reason, ShutdownInProgress, ShutdownManager, ShutdownReport, Tracked};

/// For what happens on another thread, on a machine that may be busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn graceful(seconds: u64) -> ShutdownManager {
    ShutdownManager::with_grace_period(secs(seconds))
}

/// Lets the paused clock run, and then the tasks that are due.
pub async fn pass(time: Duration) {
    tokio::time::sleep(time).await;
    settle().await;
}

pub async fn settle() {
    for _ in 0..8 {
        tokio::task::yield_now().await;
    }
}

pub type Idle = Tracked<Pending<u32>>;

#[track_caller]
pub fn idle(manager: &ShutdownManager) -> Idle {
    manager.track(stream::pending())
}

pub fn many(manager: &ShutdownManager, count: usize) -> Vec<Idle> {
    (0..count).map(|_| idle(manager)).collect()
}

pub fn open(manager: &ShutdownManager) -> u64 {
    manager.report().counts().open()
}

/// Finished, dropped, closed, refused and held.
pub fn counts(report: &ShutdownReport) -> [u64; 5] {
    let counts = report.counts();
    [counts.finished(), counts.dropped(), counts.closed(), counts.refused(), counts.held()]
}

pub fn poll_with<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(waker))
}

pub fn poll<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    poll_with(future, Waker::noop())
}

#[track_caller]
pub fn ready<F: Future>(future: F) -> F::Output {
    let Poll::Ready(output) = poll(&mut Box::pin(future)) else { panic!("it is pending") };
    output
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step<T = u32> {
    Item(T),
    Waits,
    Error(Reason),
    End,
}

pub trait Consume<T>: Stream<Item = Result<T, ShutdownInProgress>> + Unpin {
    fn step_with(&mut self, waker: &Waker) -> Step<T> {
        match Pin::new(self).poll_next(&mut Context::from_waker(waker)) {
            Poll::Pending => Step::Waits,
            Poll::Ready(Some(Ok(item))) => Step::Item(item),
            Poll::Ready(Some(Err(error))) => Step::Error(error.reason()),
            Poll::Ready(None) => Step::End,
        }
    }

    fn step(&mut self) -> Step<T> {
        self.step_with(Waker::noop())
    }

    #[track_caller]
    fn error(&mut self) -> ShutdownInProgress
    where
        T: Debug,
    {
        ready(futures::StreamExt::next(&mut &mut *self)).expect("it has ended").unwrap_err()
    }
}

impl<T, S: Stream<Item = Result<T, ShutdownInProgress>> + Unpin> Consume<T> for S {}

pub const CLOSED: Step = Step::Error(Reason::Closed);
pub const FORCED: Step = Step::Error(Reason::Forced);
pub const REFUSED: Step = Step::Error(Reason::Refused);

#[derive(Default)]
struct Script {
    queue: VecDeque<Option<u32>>,
    polls: usize,
    dropped: bool,
}

/// Yields what its feed has queued. It never wakes its task, so any wake-up is the manager's.
pub struct Source(Feed);

#[derive(Clone, Default)]
pub struct Feed(Arc<Mutex<Script>>);

pub fn source() -> (Source, Feed) {
    let feed = Feed::default();
    (Source(feed.clone()), feed)
}

impl Feed {
    pub fn send(&self, item: u32) {
        self.0.lock().unwrap().queue.push_back(Some(item));
    }

    pub fn end(&self) {
        self.0.lock().unwrap().queue.push_back(None);
    }

    pub fn polls(&self) -> usize {
        self.0.lock().unwrap().polls
    }

    pub fn is_dropped(&self) -> bool {
        self.0.lock().unwrap().dropped
    }
}

impl Stream for Source {
    type Item = u32;

    fn poll_next(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<u32>> {
        let mut script = self.0.0.lock().unwrap();
        script.polls += 1;
        script.queue.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().dropped = true;
    }
}

pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// A pending source that owns `value`.
pub fn owning<T>(value: T) -> impl Stream<Item = u32> + Unpin {
    stream::poll_fn(move |_| {
        let _ = &value;
        Poll::Pending
    })
}

pub fn waker(on_wake: impl Fn() + Send + Sync + 'static) -> Waker {
    struct OnWake<F>(F);
    impl<F: Fn()> Wake for OnWake<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }
    Waker::from(Arc::new(OnWake(on_wake)))
}

pub struct Task {
    pub waker: Waker,
    wakes: Arc<AtomicUsize>,
}

impl Task {
    pub fn new() -> Self {
        let wakes = Arc::<AtomicUsize>::default();
        let counter = wakes.clone();
        Self { waker: waker(move || _ = counter.fetch_add(1, Ordering::SeqCst)), wakes }
    }

    pub fn wakes(&self) -> usize {
        self.wakes.load(Ordering::SeqCst)
    }

    /// Whether nothing keeps a clone of the waker.
    pub fn was_forgotten(self) -> bool {
        drop(self.waker);
        Arc::strong_count(&self.wakes) == 1
    }
}
