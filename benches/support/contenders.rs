//! This crate and its peers behind one trait, each used as its own documentation suggests.

use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll};

use futures::{Stream, StreamExt};
use pin_project::pin_project;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub trait Source: Stream<Item = u64> + Send + 'static {}
impl<S: Stream<Item = u64> + Send + 'static> Source for S {}

pub trait Contender: Send + Sync + 'static {
    const NAME: &str;

    fn new() -> Self;

    /// A stream that is counted while it lives, and that ends at `stop`.
    fn track<S: Source>(&self, source: S) -> impl Stream<Item: Send> + Send + use<Self, S>;

    fn stop(&self);
}

/// Calls `$run::<C>(...)` for this crate and then for each peer, and lists the results by name.
macro_rules! for_each_contender {
    ($run:ident($($argument:expr),*)) => {{
        use $crate::contenders::*;
        [
            (Ours::NAME, $run::<Ours>($($argument),*)),
            (Swansong::NAME, $run::<Swansong>($($argument),*)),
            (TokioUtil::NAME, $run::<TokioUtil>($($argument),*)),
            (StreamCancel::NAME, $run::<StreamCancel>($($argument),*)),
            (AsyncShutdown::NAME, $run::<AsyncShutdown>($($argument),*)),
        ]
    }};
}

pub type Ours = stream_shutdown::ShutdownManager;

impl Contender for Ours {
    const NAME: &str = "stream-shutdown";

    fn new() -> Self {
        Self::close_immediately()
    }

    fn track<S: Source>(&self, source: S) -> impl Stream<Item: Send> + Send + use<S> {
        self.track(source)
    }

    fn stop(&self) {
        self.shutdown();
    }
}

pub use swansong::Swansong;

impl Contender for Swansong {
    const NAME: &str = "swansong";

    fn new() -> Self {
        Self::new()
    }

    fn track<S: Source>(&self, source: S) -> impl Stream<Item: Send> + Send + use<S> {
        self.interrupt(source).guarded()
    }

    fn stop(&self) {
        drop(self.shut_down());
    }
}

pub struct TokioUtil(CancellationToken, TaskTracker);

impl Contender for TokioUtil {
    const NAME: &str = "tokio-util";

    fn new() -> Self {
        Self(CancellationToken::new(), TaskTracker::new())
    }

    fn track<S: Source>(&self, source: S) -> impl Stream<Item: Send> + Send + use<S> {
        Counted(source.take_until(self.0.clone().cancelled_owned()), self.1.token())
    }

    fn stop(&self) {
        self.1.close();
        self.0.cancel();
    }
}

/// It cannot count its streams, so it does less than the others.
pub struct StreamCancel(Mutex<Option<stream_cancel::Trigger>>, stream_cancel::Valve);

impl Contender for StreamCancel {
    const NAME: &str = "stream-cancel";

    fn new() -> Self {
        let (trigger, valve) = stream_cancel::Valve::new();
        Self(Mutex::new(Some(trigger)), valve)
    }

    fn track<S: Source>(&self, source: S) -> impl Stream<Item: Send> + Send + use<S> {
        self.1.wrap(source)
    }

    fn stop(&self) {
        self.0.lock().unwrap().take();
    }
}

pub type AsyncShutdown = async_shutdown::ShutdownManager<()>;

impl Contender for AsyncShutdown {
    const NAME: &str = "async-shutdown";

    fn new() -> Self {
        Self::new()
    }

    fn track<S: Source>(&self, source: S) -> impl Stream<Item: Send> + Send + use<S> {
        let token = self.delay_shutdown_token().unwrap();
        Counted(source.take_until(self.wait_shutdown_triggered()), token)
    }

    fn stop(&self) {
        self.trigger_shutdown(()).unwrap();
    }
}

#[pin_project]
struct Counted<S, Guard>(#[pin] S, Guard);

impl<S: Stream, Guard> Stream for Counted<S, Guard> {
    type Item = S::Item;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        self.project().0.poll_next(cx)
    }
}
