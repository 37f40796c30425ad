//! The real plans and pace, under a driver whose timers a model fires by hand.

#[path = "../../src/schedule/backlog.rs"]
pub(crate) mod backlog;
#[path = "../../src/schedule/pace.rs"]
pub(crate) mod pace;
#[path = "../../src/schedule/plan.rs"]
pub(crate) mod plan;
#[path = "../../src/schedule/policy.rs"]
pub(crate) mod policy;

pub(crate) mod driver {
    use std::cell::{Cell, RefCell};
    use std::iter;
    use std::time::Duration;

    use tokio::time::Instant;

    use crate::registry::Listener;

    type Step = Box<dyn FnMut() -> Option<Instant> + Send>;

    // All the threads of a model run on one real thread, so they share these.
    thread_local! {
        static NOW: Cell<Instant> = Cell::new(Instant::now());
        static TIMERS: RefCell<Vec<Step>> = const { RefCell::new(Vec::new()) };
    }

    pub(crate) fn now() -> Instant {
        NOW.get()
    }

    pub(crate) fn drive(_: Listener, step: impl FnMut() -> Option<Instant> + Send + 'static) {
        TIMERS.with_borrow_mut(|timers| timers.push(Box::new(step)));
    }

    #[cfg(feature = "http")]
    pub(crate) fn once(_: Instant, _: Listener, _: impl FnMut()) {
        unreachable!("no model lends a permit to a request");
    }

    /// Moves the clock on, and steps each timer until it has nothing due.
    pub(crate) fn fire_after(time: Duration) {
        NOW.set(now() + time);
        for mut step in TIMERS.take() {
            if iter::repeat_with(&mut step).find(|next| *next != Some(now())).flatten().is_some() {
                TIMERS.with_borrow_mut(|timers| timers.push(step));
            }
        }
    }

    pub(crate) fn forget_timers() {
        TIMERS.take();
    }
}
