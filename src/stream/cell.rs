//! A value that one task uses, and that another can take away from it.
//!
//! A consumer that has stalled polls nothing, so it would never notice that it should let go. The
//! user takes the value out for each poll, so no foreign code runs under the lock.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use tokio::runtime::Handle;

use crate::registry::{catch_panic, poll_budget};
use crate::sync::Mutex;

pub(crate) struct RevocableCell<T>(Mutex<State<T>>);

struct State<T> {
    /// It is absent during a poll, and once it has been taken. It is boxed to make it cheap to move.
    value: Option<Box<T>>,
    user: Option<Waker>,
    taker: Option<Waker>,
}

impl<T> RevocableCell<T> {
    pub(crate) fn new(value: Option<T>) -> Self {
        Self(Mutex::new(State { value: value.map(Box::new), user: None, taker: None }))
    }

    /// Polls the value, or gives `None` if it has been taken. Only one task at a time may call this.
    pub(crate) fn poll_with<R>(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut T, &mut Context<'_>) -> Poll<R>,
    ) -> Poll<Option<R>> {
        let value = self.0.lock().value.take();
        let Some(mut value) = value else { return poll_budget(cx).map(|()| None) };
        let polled = poll(&mut value, cx);

        let user = polled.is_pending().then(|| cx.waker().clone());
        let mut state = self.0.lock();
        state.value = Some(value);
        let (replaced, taker) = (std::mem::replace(&mut state.user, user), state.taker.take());
        drop(state);
        drop(replaced);
        if let Some(taker) = taker {
            taker.wake();
        }
        polled.map(Some)
    }

    /// Takes the value if it is not being polled and `is_due` agrees, and wakes its user. Otherwise
    /// `retry` is woken after the user's next poll. `is_due` runs under the lock.
    fn take_if(&self, is_due: impl FnOnce(&T) -> bool, retry: &Waker) -> Option<T> {
        let retry = retry.clone();
        let mut state = self.0.lock();
        let Some(value) = state.value.take_if(|value| is_due(value)) else {
            let replaced = state.taker.replace(retry);
            drop(state);
            drop(replaced);
            return None;
        };
        let user = state.user.take();
        drop(state);
        if let Some(user) = user {
            catch_panic(|| user.wake());
        }
        Some(*value)
    }

    /// Waits until the value can be taken. It waits for ever if a poll has panicked.
    #[cfg(feature = "hyper")]
    pub(crate) async fn take_when(&self, is_due: impl Fn(&T) -> bool) -> T {
        let take = |cx: &mut Context<'_>| self.take_if(&is_due, cx.waker());
        std::future::poll_fn(|cx| take(cx).map_or(Poll::Pending, Poll::Ready)).await
    }
}

impl<T: Send + 'static> RevocableCell<T> {
    /// A waker that drops the value, at once or else after the poll that is under way. `before` sees
    /// the value under the lock, and so before its user can find it gone.
    pub(crate) fn revoker(self: &Arc<Self>, before: fn(&T)) -> Waker {
        let (cell, runtime) = (Arc::downgrade(self), Handle::try_current().ok());
        Arc::new(Revoker { cell, before, runtime }).into()
    }
}

struct Revoker<T> {
    cell: Weak<RevocableCell<T>>,
    before: fn(&T),
    runtime: Option<Handle>,
}

impl<T: Send + 'static> Wake for Revoker<T> {
    fn wake(self: Arc<Self>) {
        let is_due = |value: &T| {
            (self.before)(value);
            true
        };
        let value = self.cell.upgrade().and_then(|it| it.take_if(is_due, &self.clone().into()));
        // A value may be slow to drop, or need its runtime for that, so it gets a task. Without a
        // runtime, or on one that has shut down, it is dropped here.
        if let (Some(value), Some(runtime)) = (value, &self.runtime) {
            runtime.spawn(async move { drop(value) });
        }
    }
}
