//! Random sequences of operations, against a model that keeps time in whole seconds.

use fastrand::Rng;
use stream_shutdown::{ControlError, Permit, Reason, ShutdownManager, Stage, Tracked};

use crate::support::{Step::*, *};

const SEEDS: u64 = 500;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stop {
    Drain,
    Shutdown,
    Force,
}

/// A stop, when it began, and its deadline.
type Order = (Stop, u64, u64);

struct Scope {
    real: ShutdownManager,
    parent: Option<usize>,
    own_grace: Option<u64>,
    grace: u64,
    order: Option<Order>,
    /// Finished, dropped, closed and refused, in and below it, since it began to drain.
    counts: [u64; 4],
    has_stopped: bool,
}

/// Admitted work, which may start streams while others are refused.
struct Work {
    real: Permit,
    scope: usize,
    is_open: bool,
}

struct Stream {
    real: Tracked<Source>,
    feed: Feed,
    task: Task,
    is_parked: bool,
    scope: usize,
    length: u32,
    taken: u32,
    is_finite: bool,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Owes(Reason),
    Done,
}

#[derive(Default)]
struct Model {
    now: u64,
    scopes: Vec<Scope>,
    streams: Vec<Stream>,
    works: Vec<Work>,
}

fn stricter(one: Option<Order>, other: Option<Order>) -> Option<Order> {
    let (Some(a), Some(b)) = (one, other) else { return one.or(other) };
    Some((if a.0 > b.0 { a.0 } else { b.0 }, a.1.min(b.1), a.2.min(b.2)))
}

impl Model {
    fn in_force(&self, scope: usize) -> Option<Order> {
        let Scope { parent, own_grace, order, .. } = self.scopes[scope];
        let above = parent.and_then(|parent| self.in_force(parent));
        let clip = |(stop, began, end): Order| {
            (stop, began, own_grace.map_or(end, |grace| end.min(began + grace)))
        };
        stricter(order, above.map(clip))
    }

    fn lineage(&self, scope: usize) -> Vec<usize> {
        std::iter::successors(Some(scope), |&scope| self.scopes[scope].parent).collect()
    }

    fn count(&mut self, scope: usize, column: usize) {
        for scope in self.lineage(scope) {
            self.scopes[scope].counts[column] += u64::from(self.in_force(scope).is_some());
        }
    }

    fn add_scope(&mut self, parent: Option<usize>, own_grace: Option<u64>) {
        let above = parent.map(|parent| &self.scopes[parent]);
        let mut builder = above.map_or_else(ShutdownManager::builder, |it| it.real.scope("scope"));
        if let Some(grace) = own_grace {
            builder = builder.grace_period(secs(grace));
        }
        let grace = own_grace.or(above.map(|it| it.grace)).unwrap_or(0);
        let real = builder.build();
        let (order, counts, has_stopped) = (None, [0; 4], false);
        self.scopes.push(Scope { real, parent, own_grace, grace, order, counts, has_stopped });
    }

    /// How much is open in and below a scope.
    fn open(&self, scope: usize) -> u64 {
        let streams = self.streams.iter().filter(|it| it.state == State::Open).map(|it| it.scope);
        let works = self.works.iter().filter(|it| it.is_open).map(|it| it.scope);
        streams.chain(works).filter(|&it| self.lineage(it).contains(&scope)).count() as u64
    }

    /// A scope that only follows its parent is not complete merely because it is empty.
    fn is_complete(&self, scope: usize) -> bool {
        let Scope { parent, order, .. } = self.scopes[scope];
        let Some((_, _, deadline)) = self.in_force(scope) else { return false };
        let is_out_of_use = order.is_some()
            || deadline <= self.now
            || parent.is_some_and(|it| self.is_complete(it));
        self.open(scope) == 0 && is_out_of_use
    }

    /// Whether a newcomer is admitted, or what work in the scope of `asker` starts.
    fn admits(&self, scope: usize, asker: Option<usize>) -> bool {
        let Some((_, _, deadline)) = self.in_force(scope) else { return true };
        let leader = self.lineage(scope).into_iter().find(|&it| self.scopes[it].order.is_some());
        let is_stopped_with = |asker| self.lineage(asker).contains(&leader.unwrap());
        self.now < deadline && !self.is_complete(scope) && asker.is_some_and(is_stopped_with)
    }

    fn admit(&mut self, scope: usize) {
        let admitted = self.scopes[scope].real.admit();
        assert_eq!(admitted.is_ok(), self.admits(scope, None));
        match admitted {
            Ok(real) => self.works.push(Work { real, scope, is_open: true }),
            Err(_) => self.count(scope, 3),
        }
    }

    fn finish_work(&mut self, index: usize) {
        let work = self.works.swap_remove(index);
        if work.is_open {
            self.count(work.scope, 0);
        }
    }

    fn track(&mut self, scope: usize, under: Option<usize>, length: u32, is_finite: bool) {
        let (source, feed) = source();
        (0..length).for_each(|item| feed.send(item));
        if is_finite {
            feed.end();
        }
        let mut state = State::Open;
        if self.admits(scope, under.map(|work| self.works[work].scope)) {
            assert!(!self.scopes[scope].has_stopped);
        } else {
            state = State::Owes(Reason::Refused);
            self.count(scope, 3);
        }
        let manager = &self.scopes[scope].real;
        let real = match under {
            Some(work) => ready(self.works[work].real.clone().run(async { manager.track(source) })),
            None => manager.track(source),
        };
        let (task, is_parked, taken) = (Task::new(), false, 0);
        let stream = Stream { real, feed, task, is_parked, scope, length, taken, is_finite, state };
        self.streams.push(stream);
    }

    fn poll(&mut self, index: usize) {
        let stream = &mut self.streams[index];
        let (scope, was_open) = (stream.scope, stream.state == State::Open);
        let expected = match stream.state {
            State::Open if stream.taken < stream.length => Item(stream.taken),
            State::Open if !stream.is_finite => Waits,
            State::Open | State::Done => End,
            State::Owes(reason) => Error(reason),
        };
        assert_eq!(stream.real.step_with(&stream.task.waker), expected);
        match expected {
            Item(_) => stream.taken += 1,
            Waits => stream.is_parked = true,
            Error(_) | End => stream.state = State::Done,
        }
        if was_open && expected == End {
            self.count(scope, 0);
        }
    }

    fn drop_stream(&mut self, index: usize) {
        let stream = self.streams.swap_remove(index);
        if stream.state == State::Open {
            self.count(stream.scope, 1);
        }
    }

    fn order(&mut self, scope: usize, stop: Stop, grace: u64) {
        let order = &mut self.scopes[scope].order;
        *order = stricter(*order, Some((stop, self.now, self.now + grace)));
    }

    fn resume(&mut self, scope: usize) {
        let parent = self.scopes[scope].parent;
        let expected = if self.in_force(scope).is_some_and(|order| order.0 > Stop::Drain) {
            Err(ControlError::ShutDown)
        } else if parent.is_some_and(|parent| self.in_force(parent).is_some()) {
            Err(ControlError::ParentDraining)
        } else {
            self.scopes[scope].order = None;
            Ok(())
        };
        assert_eq!(self.scopes[scope].real.resume(), expected);
    }

    fn close_what_is_due(&mut self) {
        for index in 0..self.works.len() {
            let Work { scope, is_open, .. } = self.works[index];
            if is_open && self.in_force(scope).is_some_and(|order| order.2 <= self.now) {
                self.works[index].is_open = false;
                self.count(scope, 2);
            }
        }
        for index in 0..self.streams.len() {
            let Stream { scope, state, .. } = self.streams[index];
            let Some((stop, _, deadline)) = self.in_force(scope) else { continue };
            if state == State::Open && deadline <= self.now {
                let reason = if stop == Stop::Force { Reason::Forced } else { Reason::Closed };
                let stream = &mut self.streams[index];
                stream.state = State::Owes(reason);
                assert_eq!(stream.task.wakes(), usize::from(stream.is_parked));
                self.count(scope, 2);
            }
        }
    }

    fn check(&mut self, index: usize) {
        let works = self.works.iter().filter(|it| self.lineage(it.scope).contains(&index));
        let (open, works) = (self.open(index), works.count() as u64);
        let mut held = works;
        for stream in self.streams.iter().filter(|it| self.lineage(it.scope).contains(&index)) {
            let is_held = !matches!(stream.state, State::Done | State::Owes(Reason::Refused));
            assert_eq!(stream.feed.is_dropped(), !is_held);
            held += u64::from(is_held);
        }
        let stage = match self.in_force(index) {
            None => Stage::Running,
            Some(_) if !self.is_complete(index) => Stage::Draining,
            Some((Stop::Drain, ..)) => Stage::Drained,
            Some(_) => Stage::Stopped,
        };
        let is_final = self.in_force(index).is_some_and(|order| order.0 > Stop::Drain);
        let scope = &mut self.scopes[index];
        assert!(!scope.has_stopped || scope.real.stage() == Stage::Stopped, "stopped is final");
        scope.has_stopped = scope.real.stage() == Stage::Stopped;
        if stage == Stage::Running {
            scope.counts = [0; 4];
        }
        let (report, [finished, dropped, closed, refused]) = (scope.real.report(), scope.counts);
        assert_eq!((report.stage(), report.counts().open()), (stage, open));
        assert_eq!(counts(&report), [finished, dropped, closed, refused, held]);
        assert_eq!(poll(&mut scope.real.closed()).is_ready(), stage == Stage::Stopped);
        assert_eq!(report.is_clean(), stage != Stage::Stopped || works == 0);
        let is_released = held == 0 && !(is_final && stage == Stage::Draining);
        assert_eq!(poll(&mut Box::pin(scope.real.released())).is_ready(), is_released);
    }

    async fn act(&mut self, rng: &mut Rng) {
        let scope = rng.usize(..self.scopes.len());
        let (real, grace) = (self.scopes[scope].real.clone(), self.scopes[scope].grace);
        let stream = rng.choice(0..self.streams.len());
        let work = rng.choice(0..self.works.len());
        match (rng.u8(..100), stream) {
            (0..25, Some(stream)) => self.poll(stream),
            (25..32, Some(stream)) => self.drop_stream(stream),
            (..42, _) => self.track(scope, None, rng.u32(..3), rng.bool()),
            (42..52, _) => self.track(scope, work, rng.u32(..3), rng.bool()),
            (52..55, _) => match work {
                Some(work) if rng.bool() => self.finish_work(work),
                _ => self.admit(scope),
            },
            (55..58, _) => self.admit(scope),
            (58..60, _) => flush(&real),
            (60..65, _) => self.add_scope(Some(scope), rng.bool().then(|| rng.u64(..5))),
            (65..69, _) => {
                real.drain();
                self.order(scope, Stop::Drain, grace);
            }
            (69..72, _) => {
                let grace = rng.u64(..5);
                real.drain_within(secs(grace));
                self.order(scope, Stop::Drain, grace);
            }
            (72..84, _) => self.resume(scope),
            (84..87, _) => {
                real.shutdown();
                self.order(scope, Stop::Shutdown, grace);
            }
            (87, _) => {
                real.force();
                self.order(scope, Stop::Force, 0);
            }
            _ => {
                pass(secs(1)).await;
                self.now += 1;
            }
        }
    }
}

/// A flush changes nothing that the model sees, but logs its progress on a timer of its own.
#[cfg_attr(not(feature = "http"), allow(unused_variables))]
fn flush(manager: &ShutdownManager) {
    #[cfg(feature = "http")]
    {
        let connections = stream_shutdown::http::Connections::new(manager);
        let connection = connections.wrap(());
        tokio::spawn(async move { (connections.flush().await, connection) });
    }
}

async fn run(seed: u64) {
    let (mut rng, mut model) = (Rng::with_seed(seed), Model::default());
    model.add_scope(None, Some(rng.u64(..5)));
    for _ in 0..80 {
        // The checks poll by hand, so they must not find the task's budget spent.
        tokio::task::yield_now().await;
        model.act(&mut rng).await;
        model.close_what_is_due();
        (0..model.scopes.len()).for_each(|scope| model.check(scope));
    }
}

/// An order that spins holds its thread, so the sequences run on another.
#[test]
fn random_sequences_agree_with_the_model_and_every_order_returns() {
    let (done, results) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for seed in 0..SEEDS {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_time().start_paused(true).build().unwrap();
            runtime.block_on(run(seed));
            done.send(()).unwrap();
        }
    });
    for seed in 0..SEEDS {
        results.recv_timeout(PATIENCE).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}
