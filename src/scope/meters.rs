//! One scope's handles into the `metrics` facade. Without that feature they do nothing.
#![cfg_attr(not(feature = "metrics"), allow(unused_variables))]

use std::sync::Arc;

use crate::registry::Outcome;

/// Filled on first use, so that a manager can be made before the recorder is installed.
#[derive(Default)]
pub(super) struct Meters {
    #[cfg(feature = "metrics")]
    open: std::sync::OnceLock<metrics::Gauge>,
    #[cfg(feature = "metrics")]
    endings: [std::sync::OnceLock<metrics::Counter>; 6],
}

impl Meters {
    #[inline]
    pub(super) fn admitted(&self, scope: &Arc<str>) {
        self.add_open(scope, 1.0);
    }

    #[inline]
    pub(super) fn released(&self, scope: &Arc<str>, outcome: Outcome) {
        self.add_open(scope, -1.0);
        self.ended(scope, outcome);
    }

    #[inline]
    fn add_open(&self, scope: &Arc<str>, change: f64) {
        #[cfg(feature = "metrics")]
        record(
            &self.open,
            || metrics::gauge!("stream_shutdown_open_streams", "scope" => scope.clone()),
            |gauge| gauge.increment(change),
        );
    }

    #[inline]
    pub(super) fn ended(&self, scope: &Arc<str>, outcome: Outcome) {
        #[cfg(feature = "metrics")]
        {
            let (index, reason) = match outcome {
                Outcome::Closed(reason) => (reason as usize, reason.as_str()),
                Outcome::Finished => (4, "finished"),
                Outcome::Dropped => (5, "dropped"),
                Outcome::Superseded => return,
            };
            let name = "stream_shutdown_endings_total";
            record(
                &self.endings[index],
                || metrics::counter!(name, "scope" => scope.clone(), "reason" => reason),
                |counter| counter.increment(1),
            );
        }
    }
}

#[cfg(feature = "metrics")]
#[inline]
fn record<T>(cell: &std::sync::OnceLock<T>, register: impl FnOnce() -> T, update: impl FnOnce(&T)) {
    crate::registry::contain(|| {
        update(cell.get().unwrap_or_else(|| {
            // The recorder is foreign, so it runs before the cell is locked.
            let handle = register();
            cell.get_or_init(|| handle)
        }));
    });
}
