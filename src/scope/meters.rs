//! What the `metrics` facade is told. Without one of its features, all of this does nothing.
//!
//! No handle of the recorder is kept. An exporter may be installed late, or may forget a series that
//! has been idle, and a kept handle would then write to nothing for good. Instead, each change
//! registers all of its scope's series again, and sets the gauge from a count of our own.

#![cfg_attr(not(any(feature = "metrics", feature = "metrics-024")), allow(unused))]

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::registry::{Outcome, Reason, catch_panic};

pub(super) const ARE_ENABLED: bool = cfg!(any(feature = "metrics", feature = "metrics-024"));

/// A recorder may never forget a series, so a tree gives only this many names a label of their own.
const MOST_LABELS: usize = 100;

const OPEN: &str = "stream_shutdown_open_streams";
const OPEN_HELP: &str = "Streams that are tracked and have not been released.";
const ENDINGS: &str = "stream_shutdown_endings_total";
const ENDINGS_HELP: &str = "Streams that have ended or were refused, by reason.";

const REASONS: [(Outcome, &str); 6] = [
    (Outcome::Finished, "finished"),
    (Outcome::Dropped, "dropped"),
    (Outcome::Closed(Reason::Refused), Reason::Refused.as_str()),
    (Outcome::Closed(Reason::Closed), Reason::Closed.as_str()),
    (Outcome::Closed(Reason::Forced), Reason::Forced.as_str()),
    (Outcome::Closed(Reason::LifetimeReached), Reason::LifetimeReached.as_str()),
];

/// The scope names of one tree that have a label.
#[derive(Default)]
pub(super) struct Labels(BTreeMap<Arc<str>, Meters>);

impl Labels {
    /// Once there are too many names, a new one is recorded under its parent's label.
    pub(super) fn meters(&mut self, name: &Arc<str>, parent: Option<&Meters>) -> Meters {
        if !ARE_ENABLED {
            return Meters(None);
        }
        let when_full = parent.filter(|_| self.0.len() >= MOST_LABELS);
        if let Some(meters) = self.0.get(name).or(when_full) {
            return meters.clone();
        }
        self.0.entry(name.clone()).or_insert(Meters(Some(Series::of(name)))).clone()
    }
}

/// The series that one scope records in.
#[derive(Clone)]
pub(super) struct Meters(Option<Arc<Series>>);

impl Meters {
    /// Records that `opened` more streams are open, and that one has ended in this way.
    pub(super) fn record(&self, opened: i64, ended: Option<Outcome>) {
        if ARE_ENABLED && let Some(series) = &self.0 {
            series.open.fetch_add(opened, Ordering::SeqCst);
            #[cfg(feature = "metrics")]
            catch_panic(|| series.current.record(&series.open, ended));
            #[cfg(feature = "metrics-024")]
            catch_panic(|| series.older.record(&series.open, ended));
        }
    }
}

struct Series {
    open: AtomicI64,
    #[cfg(feature = "metrics")]
    current: current::Keys,
    #[cfg(feature = "metrics-024")]
    older: older::Keys,
}

impl Series {
    /// Two managers may use the same label. They share its count, or each would overwrite the gauge.
    fn of(label: &Arc<str>) -> Arc<Self> {
        static IN_USE: Mutex<BTreeMap<Arc<str>, Weak<Series>>> = Mutex::new(BTreeMap::new());
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.get(label).and_then(Weak::upgrade).unwrap_or_else(|| {
            let series = Arc::new(Self {
                open: AtomicI64::new(0),
                #[cfg(feature = "metrics")]
                current: current::Keys::new(label),
                #[cfg(feature = "metrics-024")]
                older: older::Keys::new(label),
            });
            in_use.retain(|_, series| series.strong_count() > 0);
            in_use.insert(label.clone(), Arc::downgrade(&series));
            series
        })
    }
}

/// The two versions of the facade have the same API, but no type in common.
macro_rules! for_facade {
    ($module:ident, $facade:ident) => {
        mod $module {
            use $facade::{Key, Label, Level, Metadata};

            use super::*;

            static METADATA: Metadata<'_> = Metadata::new("stream_shutdown", Level::INFO, None);

            pub(super) struct Keys {
                open: Key,
                /// An array of `REASONS.len()` here makes a cycle for the compiler in a release build.
                endings: Box<[(Outcome, Key)]>,
            }

            impl Keys {
                pub(super) fn new(scope: &Arc<str>) -> Self {
                    let scope = || Label::new("scope", scope.clone());
                    let endings = REASONS.map(|(outcome, reason)| {
                        let labels = vec![scope(), Label::new("reason", reason)];
                        (outcome, Key::from_parts(ENDINGS, labels))
                    });
                    Self { open: Key::from_parts(OPEN, vec![scope()]), endings: endings.into() }
                }

                pub(super) fn record(&self, open: &AtomicI64, ended: Option<Outcome>) {
                    $facade::with_recorder(|recorder| {
                        recorder.describe_gauge(OPEN.into(), None, OPEN_HELP.into());
                        recorder.describe_counter(ENDINGS.into(), None, ENDINGS_HELP.into());
                        for (outcome, key) in &self.endings {
                            let counter = recorder.register_counter(key, &METADATA);
                            counter.increment(u64::from(Some(*outcome) == ended));
                        }
                        // Another thread may set a newer count between our load and our store. So we
                        // repeat until what we have stored is still the count.
                        let (gauge, mut stored) =
                            (recorder.register_gauge(&self.open, &METADATA), None);
                        while let count = open.load(Ordering::SeqCst)
                            && stored.replace(count) != Some(count)
                        {
                            gauge.set(count as f64);
                        }
                    });
                }
            }
        }
    };
}

#[cfg(feature = "metrics")]
for_facade!(current, metrics);
#[cfg(feature = "metrics-024")]
for_facade!(older, metrics_024);
