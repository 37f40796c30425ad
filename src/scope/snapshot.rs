//! The counts of a scope and of all below it, as they were at one moment.
//!
//! The tree copies them under its lock, in one walk. Adding them up by name takes longer, and is
//! left to whoever reads the report. Scopes that finish together share one walk's lines, since a
//! copy for each would take quadratic time and memory where scopes are nested.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{cmp, ptr};

use super::abandoned::Abandoned;
use super::periods::{Periods, Removed};
use super::report::{Held, ShutdownReport};
use crate::registry::{
    Event, Holder, Listener, MOST_READ, Named, Origin, Registry, Site, Tally, Waiting, Wakers,
};
use crate::schedule::plan::Stage;

const MOST_HELD_LISTED: usize = 16;

/// One scope's own part of a snapshot.
pub(super) struct Line {
    pub(super) name: Arc<str>,
    pub(super) depth: usize,
    pub(super) tally: Tally,
    pub(super) periods: Periods,
    /// For each site that held slots came from: the oldest of them, and how many there are.
    pub(super) held: Vec<(Origin, u64)>,
    pub(super) named: Vec<Named>,
    /// The ordinary work that is unfinished although the scope has stopped.
    pub(super) unfinished: Vec<Holder>,
}

impl Line {
    pub(super) fn held_in(registry: &Registry) -> Vec<(Origin, u64)> {
        let mut held: Vec<(Origin, u64)> = Vec::new();
        for origin in registry.held() {
            // A program has few sites, so a search through them is quick.
            match held.iter_mut().find(|(known, _)| ptr::eq(known.site, origin.site)) {
                Some((oldest, count)) => {
                    (oldest.at, *count) = (oldest.at.min(origin.at), *count + 1)
                }
                None => held.push((origin, 1)),
            }
        }
        held
    }
}

pub(super) struct Snapshot {
    /// In the order of a depth-first walk, so the scopes below any scope directly follow it.
    pub(super) lines: Arc<[Line]>,
    /// The index of the scope that this is about.
    pub(super) first: usize,
    /// The period that its report covers. Before it drains, only what is open or held is counted.
    pub(super) period: Option<u64>,
    pub(super) stage: Stage,
    pub(super) elapsed: Duration,
    pub(super) forced: bool,
    pub(super) taken_at: coarsetime::Instant,
}

impl Snapshot {
    fn lines(&self) -> impl Iterator<Item = &Line> {
        let (top, below) = (&self.lines[self.first], &self.lines[self.first + 1..]);
        [top].into_iter().chain(below.iter().take_while(|line| line.depth > top.depth))
    }

    pub(super) fn report(&self) -> ShutdownReport {
        self.report_with(&[])
    }

    /// `uncounted` is ordinary work that is unfinished although it has no ticket.
    pub(super) fn report_with(&self, uncounted: &[Holder]) -> ShutdownReport {
        let scopes = self.counts_by_name();
        ShutdownReport {
            stage: self.stage,
            elapsed: self.elapsed,
            forced: self.forced,
            total: scopes.iter().fold(Tally::default(), |sum, (_, tally)| sum.plus(*tally)),
            scopes: Arc::new(scopes),
            held: self.oldest_held().into(),
            waiting: Waiting::oldest_of(self.lines().flat_map(|it| it.named.clone()).collect()),
            abandoned: self.abandoned(uncounted),
            is_last: false,
            connections_cut: 0,
        }
    }

    fn abandoned(&self, uncounted: &[Holder]) -> Abandoned {
        if self.stage != Stage::Stopped {
            return Abandoned::default();
        }
        let counted = self.lines().flat_map(|it| &it.unfinished);
        let mut abandoned = Abandoned::among(counted.chain(uncounted).collect());
        abandoned.has_unnamed |= self.lines().any(|it| it.tally.ordinary > MOST_READ as u64);
        abandoned
    }

    fn counts_by_name(&self) -> Vec<(Arc<str>, Tally)> {
        let (mut counts, mut removed) = (Vec::new(), Removed::default());
        for line in self.lines() {
            let period = self.period.and_then(|id| line.periods.get(id));
            let start = period.map_or(line.tally, |period| period.start);
            counts.push((line.name.clone(), line.tally.since(start)));
            period.iter().flat_map(|it| &it.removed).for_each(|below| removed.add_all(below));
        }
        counts[0].1 = counts[0].1.plus(removed.others);
        counts.extend(removed.named);
        counts.sort_by(|one, other| one.0.cmp(&other.0));
        counts.dedup_by(|next, first| {
            let is_same = next.0 == first.0;
            if is_same {
                first.1 = first.1.plus(next.1);
            }
            is_same
        });
        counts
    }

    /// The places with the oldest held slots. A place is a scope's name and a site.
    fn oldest_held(&self) -> Vec<Held> {
        let mut all: Vec<_> = self
            .lines()
            .flat_map(|line| line.held.iter().map(|(origin, count)| (&line.name, origin, count)))
            .collect();
        all.sort_by_key(|(_, origin, _)| origin.at);
        // The oldest come first, so a place that is not among the first to be seen is not listed.
        let mut places = BTreeMap::<(&Arc<str>, Site), Held>::new();
        for (name, origin, count) in all {
            if let Some(held) = places.get_mut(&(name, origin.site)) {
                held.count += count;
            } else if places.len() < MOST_HELD_LISTED {
                let age = self.taken_at.duration_since(origin.at).into();
                let held = Held { scope: name.clone(), location: origin.site, count: *count, age };
                places.insert((name, origin.site), held);
            }
        }
        let mut places = Vec::from_iter(places.into_values());
        places.sort_by_key(|held| cmp::Reverse(held.age));
        places
    }
}

/// Where the report of one stop will be, for any number of waiters.
#[derive(Default)]
pub(crate) struct ReportCell {
    snapshot: OnceLock<Snapshot>,
    report: OnceLock<ShutdownReport>,
    filled: Arc<Event>,
}

// Each cell is written once and whole, so a panic cannot leave it half changed.
impl std::panic::RefUnwindSafe for ReportCell {}

impl ReportCell {
    pub(super) fn is_filled(&self) -> bool {
        self.snapshot.get().is_some()
    }

    /// Only the first snapshot counts.
    pub(super) fn fill(&self, snapshot: impl FnOnce() -> Snapshot, wakers: &mut Wakers) {
        self.snapshot.get_or_init(snapshot);
        self.filled.fire(wakers);
    }

    pub(crate) fn listen(&self) -> Listener {
        self.filled.listen()
    }

    /// `filled` is this cell's [listener](Self::listen).
    pub(crate) fn poll(&self, filled: &mut Listener, cx: &mut Context<'_>) -> Poll<ShutdownReport> {
        loop {
            match self.snapshot.get() {
                Some(it) => return Poll::Ready(self.report.get_or_init(|| it.report()).clone()),
                None => ready!(filled.poll_fired(cx)),
            }
        }
    }
}
