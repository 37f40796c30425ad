//! What the `metrics` facade is told. Without one of its features, all of this does nothing.
//!
//! A recorder never forgets a series, so a tree gives only so many scope names a label of their own.
#![cfg_attr(not(any(feature = "metrics", feature = "metrics-024")), allow(unused))]

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use crate::registry::{Outcome, contain};

pub(super) const ENABLED: bool = cfg!(any(feature = "metrics", feature = "metrics-024"));
const MOST_LABELS: usize = 100;

const OPEN: &str = "stream_shutdown_open_streams";
const ENDINGS: &str = "stream_shutdown_endings_total";

/// The scope names of one tree that have a label.
#[derive(Default)]
pub(super) struct Labels(BTreeMap<Arc<str>, Meters>);

impl Labels {
    /// A new name is recorded under the parent's label once there are too many.
    pub(super) fn meters(&mut self, name: &Arc<str>, parent: Option<&Meters>) -> Meters {
        if !ENABLED {
            return Meters(None);
        }
        let when_full = parent.filter(|_| self.0.len() >= MOST_LABELS);
        if let Some(meters) = self.0.get(name).or(when_full) {
            return meters.clone();
        }
        #[allow(clippy::needless_update, reason = "the other fields depend on features")]
        let meters = Meters(Some(Arc::new(Series { label: name.clone(), ..Series::default() })));
        self.0.insert(name.clone(), meters.clone());
        meters
    }
}

/// The series that one scope records in.
#[derive(Clone)]
pub(super) struct Meters(Option<Arc<Series>>);

/// Each handle is filled on first use, so that a manager can be made before the recorder.
#[derive(Default)]
struct Series {
    label: Arc<str>,
    #[cfg(feature = "metrics")]
    current: Handles<metrics::Gauge, metrics::Counter>,
    #[cfg(feature = "metrics-024")]
    older: Handles<metrics_024::Gauge, metrics_024::Counter>,
}

type Handles<Gauge, Counter> = (OnceLock<Gauge>, [OnceLock<Counter>; 6]);

/// Runs the same code for each version of the facade that is enabled.
macro_rules! for_each_facade {
    ($meters:expr, |$facade:ident, $label:ident, $handles:ident| $body:expr) => {
        if ENABLED && let Some(series) = &$meters.0 {
            let $label = &series.label;
            #[cfg(feature = "metrics")]
            contain(|| {
                use metrics as $facade;
                let $handles = &series.current;
                $body
            });
            #[cfg(feature = "metrics-024")]
            contain(|| {
                use metrics_024 as $facade;
                let $handles = &series.older;
                $body
            });
        }
    };
}

impl Meters {
    #[inline]
    pub(super) fn add_open(&self, change: f64) {
        for_each_facade!(self, |facade, label, handles| {
            registered(&handles.0, || facade::gauge!(OPEN, "scope" => label.clone()))
                .increment(change);
        });
    }

    #[inline]
    pub(super) fn ended(&self, outcome: Outcome) {
        let (index, reason) = match outcome {
            Outcome::Closed(reason) => (reason as usize, reason.as_str()),
            Outcome::Finished => (4, "finished"),
            Outcome::Dropped => (5, "dropped"),
            Outcome::Superseded => return,
        };
        for_each_facade!(self, |facade, label, handles| {
            let new = || facade::counter!(ENDINGS, "scope" => label.clone(), "reason" => reason);
            registered(&handles.1[index], new).increment(1);
        });
    }
}

#[inline]
fn registered<T>(cell: &OnceLock<T>, register: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        // The recorder is foreign, so it runs, and a spare handle is dropped, outside the cell's lock.
        let mut handle = Some(register());
        cell.get_or_init(|| handle.take().expect("this runs at most once"))
    })
}
