//! A value that one task uses, until another takes it over and leaves a replacement.
//!
//! A WebSocket's handler uses the socket directly, at nearly no cost. At the close we take it over,
//! so that the Close frame goes out whatever the handler is doing. The user takes the value out for
//! each poll, so no foreign code runs under the lock.

use std::sync::Arc;
use std::task::{Context, Wake};

use crate::registry::{Event, Listener};
use crate::sync::BriefMutex;

struct Shared<T, R> {
    state: BriefMutex<State<T, R>>,
    /// Fires at the takeover, when the value comes back after it, and when the user is dropped.
    changed: Arc<Event>,
}

struct State<T, R> {
    value: Option<Box<T>>,
    replacement: Option<R>,
    is_abandoned: bool,
}

/// A reader and a writer may be different tasks, and each must be woken.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Read,
    Write,
}

pub(crate) struct User<T, R> {
    shared: Arc<Shared<T, R>>,
    listeners: [Listener; 2],
    replacement: Option<R>,
}

pub(crate) struct Owner<T, R>(Arc<Shared<T, R>>);

pub(crate) fn lend<T, R>(value: T) -> (Owner<T, R>, User<T, R>) {
    let state = State { value: Some(Box::new(value)), replacement: None, is_abandoned: false };
    let shared =
        Arc::new(Shared { state: BriefMutex::new(state), changed: Arc::<Event>::default() });
    let listeners = [shared.changed.listen(), shared.changed.listen()];
    (Owner(shared.clone()), User { shared, listeners, replacement: None })
}

impl<T, R> User<T, R> {
    /// Has the takeover wake this task. Call it before a [`Self::with`] that may be pending.
    #[inline]
    pub(crate) fn listen(&mut self, direction: Direction, cx: &mut Context<'_>) {
        let _ = self.listeners[direction as usize].poll_fired(cx);
    }

    /// Uses the value, or returns the replacement. There is neither if an earlier use has panicked.
    #[inline]
    pub(crate) fn with<O>(&mut self, work: impl FnOnce(&mut T) -> O) -> Result<O, Option<&mut R>> {
        let mut value = None;
        if self.replacement.is_none() {
            let mut state = self.shared.state.lock();
            self.replacement = state.replacement.take();
            value = state.value.take_if(|_| self.replacement.is_none());
        }
        let Some(mut value) = value else { return Err(self.replacement.as_mut()) };
        let output = work(&mut value);
        let mut state = self.shared.state.lock();
        state.value = Some(value);
        let is_wanted = state.replacement.is_some();
        drop(state);
        if is_wanted {
            self.shared.changed.wake_by_ref();
        }
        Ok(output)
    }
}

impl<T, R> Drop for User<T, R> {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.is_abandoned = true;
        let _dropped_after_the_lock = state.replacement.take();
        drop(state);
        self.shared.changed.wake_by_ref();
    }
}

impl<T, R> Owner<T, R> {
    async fn until<O>(&self, mut look: impl FnMut(&mut State<T, R>) -> Option<O>) -> O {
        loop {
            let changed = self.0.changed.listen();
            let seen = look(&mut self.0.state.lock());
            match seen {
                Some(output) => return output,
                None => changed.await,
            }
        }
    }

    /// Waits until the user has been dropped.
    pub(crate) async fn abandoned(&self) {
        self.until(|state| state.is_abandoned.then_some(())).await;
    }

    /// `None` if the user panicked while it had the value.
    pub(crate) async fn take_over(self, replacement: R) -> Option<T> {
        let mut unwanted = Some(replacement);
        {
            let mut state = self.0.state.lock();
            state.replacement = unwanted.take_if(|_| !state.is_abandoned);
        }
        drop(unwanted);
        self.0.changed.wake_by_ref();
        let value = self.until(|state| {
            (state.value.is_some() || state.is_abandoned).then(|| state.value.take())
        });
        value.await.map(|value| *value)
    }
}
