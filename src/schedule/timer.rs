//! One-shot timers. Unlike tokio's, they need no runtime, and survive the end of the one they began on.

use std::sync::Arc;
use std::task::Wake;

use tokio::time::Instant;

use crate::registry::{Event, catch_panic};
use crate::schedule::driver;

/// Calls a function at an instant, unless it is dropped first.
pub(crate) struct Timer {
    cancel: Arc<Event>,
}

impl Timer {
    pub(crate) fn new(due: Instant, mut action: impl FnMut() + Send + 'static) -> Self {
        let cancel = Arc::<Event>::default();
        // The driver rearms the listener that it is given, so the job keeps one of its own.
        let cancelled = cancel.listen();
        driver::drive(cancel.listen(), move || {
            if !cancelled.has_fired() {
                if driver::now() < due {
                    return Some(due);
                }
                catch_panic(&mut action);
            }
            None
        });
        Self { cancel }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.cancel.wake_by_ref();
    }
}
