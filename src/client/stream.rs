//! The stream that opens, reads, waits and opens again.

use std::error::Error;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, FusedStream};
use futures_util::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt};
use tokio::task::coop::cooperative;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::failure::Failure;
use super::retry::{Retry, SHORTEST_WAIT};
use crate::scope::BoxError;

/// A stream that stayed open this long was working, whether or not it gave an item.
const LASTING: Duration = Duration::from_secs(1);

/// A source may repeat an error for ever, and that cannot be told from a long run of bad items. So
/// every error is passed on, but after this many in a row there is a pause after each.
const MOST_QUICK_ERRORS: u64 = 100;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);

/// One stream with no gap and no repeat, made of as many streams from `open` as it takes.
///
/// `open` gets the cursor, and returns the items after it. It also gets a hand-over address, which is
/// `None` unless you [follow hand-overs](Resuming::follow_hand_over). `advance` moves the cursor past
/// each item as that is handed on. See the [module](super) for an example.
///
/// | `open` or its stream gives | Then |
/// |---|---|
/// | a [`ShutdownInProgress`](crate::ShutdownInProgress) | it waits the retry hint and opens again, as often as it is told to |
/// | a broken or refused connection, or the client's own timeout | it opens again after a jittered back-off, up to [a limit](Resuming::max_retries) |
/// | another error | the error is passed on; it is the last item if it came from `open`, or if tonic cannot read the response |
/// | a clean end | the end |
///
/// No source can make it spin. Unless a stream stayed open for a second, the next opening waits 100 ms
/// at least. After 100 errors in a row, it passes on one every 10 ms. A source that is always ready
/// yields to the runtime.
///
/// Nothing is opened until the stream is polled, which needs a tokio runtime with a timer.
pub fn resume<'a, C, T, F, S, E>(
    cursor: C,
    mut open: impl FnMut(C, Option<String>) -> F + Send + 'a,
    advance: impl FnMut(&mut C, &T) + Send + 'a,
) -> Resuming<'a, C, T>
where
    C: Clone,
    F: Future<Output = Result<S, BoxError>> + Send + 'a,
    S: Stream<Item = Result<T, E>> + Send + 'a,
    E: Into<BoxError> + 'a,
{
    Resuming {
        cursor,
        open: Box::new(move |cursor, hand_over| {
            open(cursor.clone(), hand_over).map_ok(|source| source.err_into().boxed()).boxed()
        }),
        advance: Box::new(advance),
        follows: Box::new(|_| false),
        retries: Box::new(|_| false),
        open_timeout: Duration::from_secs(10),
        retry: Retry::new(),
        errors_in_a_row: 0,
        pause: None,
        state: State::Due,
    }
}

/// The stream that [`resume`] returns. It is `Unpin`, and `Send` if its cursor is.
///
/// # Cancel safety
///
/// Cancel safe. It buffers no item, and a wait or an opening that is under way carries on at the
/// next poll.
#[must_use = "streams do nothing unless polled"]
pub struct Resuming<'a, C, T> {
    cursor: C,
    open: Open<'a, C, T>,
    advance: Advance<'a, C, T>,
    follows: Predicate<'a, str>,
    retries: Predicate<'a, dyn Error + Send + Sync>,
    open_timeout: Duration,
    retry: Retry,
    /// How many have been passed on since the last item.
    errors_in_a_row: u64,
    /// Nothing happens, in any state, until this is over.
    pause: Option<Pin<Box<Sleep>>>,
    state: State<'a, T>,
}

type Source<'a, T> = BoxStream<'a, Result<T, BoxError>>;
type Opening<'a, T> = BoxFuture<'a, Result<Source<'a, T>, BoxError>>;
type Open<'a, C, T> = Box<dyn FnMut(&C, Option<String>) -> Opening<'a, T> + Send + 'a>;
type Advance<'a, C, T> = Box<dyn FnMut(&mut C, &T) + Send + 'a>;
type Predicate<'a, T> = Box<dyn FnMut(&T) -> bool + Send + 'a>;

enum State<'a, T> {
    Due,
    Opening(Opening<'a, T>),
    Open { source: Source<'a, T>, since: Instant },
    Ended,
}

impl<'a, C, T> Resuming<'a, C, T> {
    /// Goes at once to a [hand-over address](crate::ShutdownInProgress::hand_over) that `allow`
    /// accepts. By default none is followed: the address comes from the network, and `open` may send
    /// credentials to it.
    ///
    /// It stays with that address for as long as it works. If it fails, refuses, or does not answer
    /// [in time](Self::open_timeout), the stream goes back to its first address, after the retry hint.
    pub fn follow_hand_over(mut self, allow: impl FnMut(&str) -> bool + Send + 'a) -> Self {
        self.follows = Box::new(allow);
        self
    }

    /// How long `open` may take before it is treated as a broken connection. Ten seconds by default.
    ///
    /// Raise it for a server that sends no response headers until it has a first item.
    pub fn open_timeout(mut self, timeout: Duration) -> Self {
        self.open_timeout = timeout;
        self
    }

    /// Caps the server's retry hint, and the back-off. Thirty seconds by default.
    ///
    /// However low it is, the wait is 100 ms at least unless the stream had been open for a second.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.retry.max_wait = wait;
        self
    }

    /// How many times in a row a broken connection is retried before its error ends the stream. Ten
    /// by default, which takes one to two minutes. The count starts again at an item, at an answer
    /// from the server that says "come back", or when a stream has stayed open for a second.
    ///
    /// Outside gRPC it also starts again at an HTTP response whose body breaks, since that is how a
    /// server that is draining refuses a stream of events.
    pub fn max_retries(mut self, retries: usize) -> Self {
        self.retry.max_retries = retries;
        self
    }

    /// Treats more errors as a broken connection, such as those of another transport. The errors of
    /// sockets, hyper, reqwest and tonic's transport, and UNAVAILABLE, are recognised without it.
    ///
    /// ```
    /// # fn example(ticks: stream_shutdown::client::Resuming<'_, u64, u64>) {
    /// let ticks = ticks.retry_if(|error| error.to_string().contains("leader election"));
    /// # }
    /// ```
    pub fn retry_if(
        mut self,
        is_transient: impl FnMut(&(dyn Error + Send + Sync + 'static)) -> bool + Send + 'a,
    ) -> Self {
        self.retries = Box::new(is_transient);
        self
    }

    /// The cursor, which is past every item that has been handed on and no other.
    pub fn cursor(&self) -> &C {
        &self.cursor
    }

    /// Schedules the next attempt, or returns the error to pass on.
    fn recover(&mut self, error: BoxError) -> Result<(), BoxError> {
        let is_open = matches!(self.state, State::Open { .. });
        let lasted = matches!(self.state, State::Open { since, .. } if since.elapsed() >= LASTING);
        if lasted {
            self.retry.note_lasting();
        }
        let wait = match Failure::of(&*error, is_open) {
            Failure::Shutdown(shutdown) => {
                let hand_over = shutdown.hand_over().filter(|address| (self.follows)(address));
                Some(self.retry.after_shutdown(&shutdown, hand_over))
            }
            Failure::BrokenConnection => self.retry.after_broken_connection(),
            Failure::BrokenResponse => self.retry.after_broken_response(),
            Failure::Other | Failure::Unreadable if (self.retries)(&*error) => {
                self.retry.after_broken_connection()
            }
            // As in a tracked stream, an `Err` from the source is an item, and not an end.
            Failure::Other if is_open => {
                self.errors_in_a_row += 1;
                let must_pause = self.errors_in_a_row >= MOST_QUICK_ERRORS;
                self.pause = must_pause.then(|| Box::pin(sleep(PAUSE_AFTER_ERROR)));
                return Err(error);
            }
            Failure::Other | Failure::Unreadable => self.retry.fall_back(),
        };
        let Some(wait) = wait else {
            self.state = State::Ended;
            return Err(error);
        };
        // This holds whatever the server says and whatever is set, so neither can make it spin.
        let wait = if lasted { wait } else { wait.max(SHORTEST_WAIT) };
        tracing::debug!(%error, ?wait, "the stream will be opened again");
        self.pause = Some(Box::pin(sleep(wait)));
        self.state = State::Due;
        Ok(())
    }
}

/// A machine that is gone refuses nothing, and a process that is stuck may accept and never answer.
fn no_answer_is_broken<S>(opened: Result<Result<S, BoxError>, Elapsed>) -> Result<S, BoxError> {
    opened
        .map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "the stream did not open in time"))?
}

impl<'a, C, T: 'a> Stream for Resuming<'a, C, T> {
    type Item = Result<T, BoxError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            if let Some(pause) = &mut this.pause {
                ready!(pause.poll_unpin(cx));
                this.pause = None;
            }
            match &mut this.state {
                State::Due => {
                    let opening = (this.open)(&this.cursor, this.retry.attempt());
                    let opening =
                        timeout(this.open_timeout, opening).map(no_answer_is_broken).boxed();
                    this.state = State::Opening(opening);
                }
                State::Opening(opening) => match ready!(opening.poll_unpin(cx)) {
                    Ok(source) => this.state = State::Open { source, since: Instant::now() },
                    Err(error) => this.recover(error)?,
                },
                // Each item spends some of the task's budget, so an always-ready source yields too.
                State::Open { source, .. } => {
                    match ready!(pin!(cooperative(source.next())).poll(cx)) {
                        Some(Ok(item)) => {
                            this.errors_in_a_row = 0;
                            this.retry.note_working();
                            (this.advance)(&mut this.cursor, &item);
                            return Poll::Ready(Some(Ok(item)));
                        }
                        Some(Err(error)) => this.recover(error)?,
                        None => this.state = State::Ended,
                    }
                }
                State::Ended => return Poll::Ready(None),
            }
        }
    }
}

impl<'a, C, T: 'a> FusedStream for Resuming<'a, C, T> {
    fn is_terminated(&self) -> bool {
        matches!(self.state, State::Ended)
    }
}

// The cursor is never pinned, and the rest is boxed.
impl<C, T> Unpin for Resuming<'_, C, T> {}

impl<C: fmt::Debug, T> fmt::Debug for Resuming<'_, C, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resuming").field("cursor", &self.cursor).finish_non_exhaustive()
    }
}
