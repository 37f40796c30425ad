//! What the `metrics` facade is told. Without one of its features, all of this does nothing.
//!
//! Looking a scope's series up in the recorder costs many times what tracking a stream does, so their
//! handles are kept. They cannot be kept for good. An exporter may be installed late, or may forget a
//! series that has been idle, and an old handle then writes to nothing, with no way for us to tell.
//!
//! So handles are used only with the recorder that gave them, and only for [`KEEP_FOR`]. A look-up
//! writes to every series of the scope, so none that we hold has been idle for longer than that. The
//! gauge is set from a count of our own, so it is right whatever the exporter has missed.

#![cfg_attr(not(any(feature = "metrics", feature = "metrics-024")), allow(unused))]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use crate::registry::{Outcome, Reason, catch_panic};

pub(super) const ARE_ENABLED: bool = cfg!(any(feature = "metrics", feature = "metrics-024"));

/// A recorder may never forget a series, so a tree gives only this many names a label of their own.
const MOST_LABELS: usize = 100;

/// This is far below any useful idle timeout, and long enough that look-ups take next to none of a busy
/// thread's time. It is real time, as an exporter's is, even when tokio's clock is paused.
const KEEP_FOR: Duration = Duration::from_millis(1);

/// A thread keeps the handles of this many labels, and forgets those that it has used least lately.
const MOST_KEPT: usize = 8;

const OPEN: &str = "stream_shutdown_open_streams";
const OPEN_HELP: &str = "Streams that are tracked and have not been released.";
const ENDINGS: &str = "stream_shutdown_endings_total";
const ENDINGS_HELP: &str = "Streams that have ended or were refused, by reason.";

const REASON_COUNT: usize = 6;
const REASONS: [(Outcome, &str); REASON_COUNT] = [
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
            catch_panic(|| metrics::with_recorder(|it| current::record(it, series, ended)));
            #[cfg(feature = "metrics-024")]
            catch_panic(|| metrics_024::with_recorder(|it| older::record(it, series, ended)));
        }
    }
}

struct Series {
    open: AtomicI64,
    // The keys are made once, so that a look-up allocates nothing.
    #[cfg(feature = "metrics")]
    current: Box<current::Keys>,
    #[cfg(feature = "metrics-024")]
    older: Box<older::Keys>,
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
            use $facade::{Counter, Gauge, Key, Label, Level, Metadata, Recorder};

            use super::*;

            static METADATA: Metadata<'_> = Metadata::new("stream_shutdown", Level::INFO, None);

            // These are the handles of the series that this thread has changed lately. Each thread has
            // its own, so threads share no lock, and each may have a recorder of its own.
            thread_local!(static KEPT: Cell<Vec<Handles>> = const { Cell::new(Vec::new()) });

            pub(super) struct Keys {
                open: Key,
                endings: [(Outcome, Key); REASON_COUNT],
            }

            impl Keys {
                pub(super) fn new(scope: &Arc<str>) -> Box<Self> {
                    let scope = || Label::new("scope", scope.clone());
                    let endings = REASONS.map(|(outcome, reason)| {
                        let labels = vec![scope(), Label::new("reason", reason)];
                        (outcome, Key::from_parts(ENDINGS, labels))
                    });
                    Box::new(Self { open: Key::from_parts(OPEN, vec![scope()]), endings })
                }
            }

            struct Handles {
                /// While this is held, no other series can be given the same address.
                series: Weak<Series>,
                /// This is only compared. The facade has no other way to tell recorders apart.
                recorder: *const (),
                expires: Instant,
                open: Gauge,
                endings: [(Outcome, Counter); REASON_COUNT],
            }

            pub(super) fn record(
                recorder: &dyn Recorder,
                series: &Arc<Series>,
                ended: Option<Outcome>,
            ) {
                // The list is taken out, because the recorder may call back into this function.
                // While the thread exits there may be no list, and then nothing is kept.
                let mut kept = KEPT.try_with(Cell::take).unwrap_or_default();
                let now = Instant::now();
                kept.retain(|it| ptr::addr_eq(it.recorder, recorder) && now < it.expires);
                let found = kept.iter().position(|it| it.series.as_ptr() == Arc::as_ptr(series));
                let found = found.map(|index| kept.remove(index));
                let handles = found.unwrap_or_else(|| look_up(recorder, series));

                if let Some((_, counter)) = handles.endings.iter().find(|it| Some(it.0) == ended) {
                    counter.increment(1);
                }
                // Another thread may set a newer count between our load and our store. So we repeat
                // until what we have stored is still the count.
                let mut stored = None;
                while let count = series.open.load(Ordering::SeqCst)
                    && stored.replace(count) != Some(count)
                {
                    handles.open.set(count as f64);
                }

                kept.truncate(MOST_KEPT - 1);
                kept.insert(0, handles);
                let _ = KEPT.try_with(|cell| cell.set(kept));
            }

            fn look_up(recorder: &dyn Recorder, series: &Arc<Series>) -> Handles {
                let expires = Instant::now() + KEEP_FOR;
                recorder.describe_gauge(OPEN.into(), None, OPEN_HELP.into());
                recorder.describe_counter(ENDINGS.into(), None, ENDINGS_HELP.into());
                let keys = &series.$module;
                let open = recorder.register_gauge(&keys.open, &METADATA);
                let register = |key| recorder.register_counter(key, &METADATA);
                let endings = keys.endings.each_ref().map(|(it, key)| (*it, register(key)));
                // An exporter counts idle time from the last write, and not from a look-up.
                endings.iter().for_each(|(_, counter)| counter.increment(0));
                let recorder = ptr::from_ref(recorder).cast();
                Handles { series: Arc::downgrade(series), recorder, expires, open, endings }
            }
        }
    };
}

#[cfg(feature = "metrics")]
for_facade!(current, metrics);
#[cfg(feature = "metrics-024")]
for_facade!(older, metrics_024);
