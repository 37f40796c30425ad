//! The real plans and pace, under a driver whose timers a model fires by hand.

#[path = "../../src/schedule/pace.rs"]
pub(crate) mod pace;
#[path = "../../src/schedule/plan.rs"]
pub(crate) mod plan;
#[path = "../../src/schedule/policy.rs"]
pub(crate) mod policy;
#[path = "../../src/schedule/timer.rs"]
pub(crate) mod timer;

pub(crate) mod driver {
    use std::cell::{Cell, RefCell};
    use std::iter;
    use std::time::Duration;

    pub(crate) use tokio::spawn;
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
        run_until_idle(Box::new(step));
    }

    pub(crate) fn fire_after(time: Duration) {
        NOW.set(now() + time);
        TIMERS.take().into_iter().for_each(run_until_idle);
    }

    /// Steps a timer until it has nothing due, and keeps it unless it has ended.
    fn run_until_idle(mut step: Step) {
        let mut steps = iter::repeat_with(&mut step);
        if steps.find(|next| next.is_none_or(|next| next > now())).flatten().is_some() {
            TIMERS.with_borrow_mut(|timers| timers.push(step));
        }
    }

    pub(crate) fn forget_timers() {
        TIMERS.take();
    }
}
