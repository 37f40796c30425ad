//! What every protocol here carries: numbered items, and `last` at the end of a whole answer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};

const FINITE_LENGTH: u64 = 5;
const LENGTH_AFTER_CUE: u64 = 20;
const PAUSE: Duration = Duration::from_millis(50);
const LATE_START: Duration = Duration::from_secs(1);

static HAS_CUE: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Answer {
    Finite,
    /// As `Finite`, but its first item comes too late to be taken for a single reply.
    Late,
    Endless,
    /// It ends a second after [`cue`]. So it is still under way when a test has stopped the server,
    /// however slow the test was.
    Cued,
}

pub fn cue() {
    HAS_CUE.store(true, Ordering::Relaxed);
}

impl Answer {
    /// Ids and their texts, starting after `last_id`.
    pub fn after(self, last_id: u64) -> BoxStream<'static, (u64, String)> {
        let end = match self {
            Self::Finite | Self::Late => last_id.saturating_add(FINITE_LENGTH),
            Self::Endless | Self::Cued => u64::MAX,
        };
        let items = stream::unfold((last_id, end), move |(before, mut end)| async move {
            if before == end {
                return None;
            }
            if matches!(self, Self::Cued) && HAS_CUE.load(Ordering::Relaxed) {
                end = end.min(before.saturating_add(LENGTH_AFTER_CUE));
            }
            let is_late = matches!(self, Self::Late) && before == last_id;
            tokio::time::sleep(if is_late { LATE_START } else { PAUSE }).await;
            let id = before + 1;
            Some(((id, if id == end { "last".to_owned() } else { id.to_string() }), (id, end)))
        });
        items.fuse().boxed()
    }

    pub fn texts(self) -> BoxStream<'static, String> {
        self.after(0).map(|(_, text)| text).boxed()
    }
}
