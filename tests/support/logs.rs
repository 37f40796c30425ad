//! Hears the `tracing` events of the current thread.
//!
//! One global subscriber serves every test. Thread-local ones would race over the cache in which
//! `tracing` remembers that nobody listens to a call site.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::rc::Rc;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

type Hearer = Rc<dyn Fn(String)>;

thread_local!(static HEARER: RefCell<Option<Hearer>> = const { RefCell::new(None) });
static INSTALLED: AtomicBool = AtomicBool::new(false);

struct ToThread;

impl<S: Subscriber> Layer<S> for ToThread {
    /// Off until installed, so that no call site asks too early and is cached as unheard.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(if INSTALLED.load(Ordering::SeqCst) { LevelFilter::TRACE } else { LevelFilter::OFF })
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Some(hear) = HEARER.with_borrow(Clone::clone) else { return };
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => write!(line, " {value:?}").unwrap(),
            name => write!(line, " {name}={value:?}").unwrap(),
        });
        hear(line);
    }
}

/// Hears until it is dropped.
pub struct Logs(Rc<RefCell<Vec<String>>>);

impl Logs {
    pub fn capture() -> Self {
        Self::calling(|| {})
    }

    /// Runs `also` inside the subscriber, after each event.
    pub fn calling(also: impl Fn() + 'static) -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let subscriber = tracing_subscriber::registry().with(ToThread);
            tracing::subscriber::set_global_default(subscriber).unwrap();
            INSTALLED.store(true, Ordering::SeqCst);
            tracing::callsite::rebuild_interest_cache();
        });
        let logs = Self(Rc::default());
        let lines = logs.0.clone();
        HEARER.set(Some(Rc::new(move |line| {
            lines.borrow_mut().push(line);
            also();
        })));
        logs
    }

    /// Takes the lines so far, and returns those that begin with `prefix`.
    pub fn take(&self, prefix: &str) -> Vec<String> {
        self.0.take().into_iter().filter(|line| line.starts_with(prefix)).collect()
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        HEARER.take();
    }
}
