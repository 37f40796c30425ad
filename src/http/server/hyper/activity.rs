//! One connection's [`State`], as its task, its socket and its requests share it.

use std::mem;
use std::sync::Arc;
use std::task::Context;

use futures_util::task::AtomicWaker;
use tokio::time::Instant;

use super::state::{State, Stop};
use crate::http::layer::{Record, Transport, Unwritten};
use crate::http::server::cut::Cut;
use crate::http::server::port::{ONE_MORE_REQUEST, Port};
use crate::schedule::plan::Stage;
use crate::scope::Hold;
use crate::sync::Mutex;

pub(super) struct Activity {
    pub(super) port: Arc<Port>,
    cut: Arc<Cut>,
    locked: Mutex<Locked>,
    /// The connection's task, which is woken to send it away.
    task: AtomicWaker,
}

struct Locked {
    state: State,
    /// What hyper has been given and may not have written.
    unflushed: Vec<Unwritten>,
    /// A WebSocket's request, until the response that upgrades to it has been written.
    websocket: Option<Record>,
    way_in: Option<Arc<Hold>>,
    last_write: Option<Instant>,
}

impl Activity {
    pub(super) fn new(port: Arc<Port>, cut: Arc<Cut>) -> Arc<Self> {
        let (state, way_in) = (State::new(Instant::now()), Some(port.way_in()));
        let locked = Mutex::new(Locked {
            state,
            unflushed: Vec::new(),
            websocket: None,
            way_in,
            last_write: None,
        });
        Arc::new(Self { port, cut, locked, task: AtomicWaker::new() })
    }

    #[inline]
    pub(super) fn with_state<T>(&self, access: impl FnOnce(&mut State) -> T) -> T {
        access(&mut self.locked.lock().state)
    }

    pub(super) fn register_task(&self, cx: &Context<'_>) {
        self.task.register(cx.waker());
    }

    /// `None` until draining begins.
    #[inline]
    pub(super) fn stop(&self) -> Option<Stop> {
        if self.port.scope.stage() == Stage::Running { None } else { self.stop_under_way() }
    }

    fn stop_under_way(&self) -> Option<Stop> {
        let (scope, closed_at) = (&self.port.scope, self.port.closed_at());
        let status = scope.status();
        let plan =
            status.plan.filter(|_| status.stage >= Stage::Draining || closed_at.is_some())?;
        // Once the shutdown is over, no request that arrives has any of the grace period.
        let is_over = status.stage == Stage::Stopped;
        Some(Stop {
            began: plan.began,
            halfway: if is_over { plan.began } else { plan.halfway() },
            port_closed: closed_at.or(is_over.then_some(plan.began)),
            one_more_request: scope.within_flush(ONE_MORE_REQUEST),
            flush_until: status.cut_at(),
        })
    }

    /// After the response's head, the connection carries this request's WebSocket, or else a tunnel.
    pub(super) fn upgrade(&self, websocket: Option<Record>) {
        let mut locked = self.locked.lock();
        locked.state.upgrade();
        locked.websocket = websocket;
    }

    /// The system has taken some bytes. That matters only to a stop's report, so the clock is read only then.
    #[inline]
    pub(super) fn note_write(&self) {
        if self.port.scope.stage() != Stage::Running {
            self.locked.lock().last_write = Some(Instant::now());
        }
    }

    /// Everything that hyper had buffered is with the system now. Returns the request of a WebSocket
    /// that begins here.
    pub(super) fn note_flush(&self) -> Option<Record> {
        let mut locked = self.locked.lock();
        // There is nearly always just one, and the list then keeps its allocation.
        let written = locked.unflushed.pop()?;
        let earlier = (!locked.unflushed.is_empty()).then(|| mem::take(&mut locked.unflushed));
        locked.state.note_flush(Instant::now());
        let (websocket, is_way_in) = (locked.websocket.take(), locked.way_in.is_some());
        let is_idle = locked.state.is_idle();
        drop(locked);
        // The client may send again, so the drain must go on before this request stops counting.
        if is_idle && !is_way_in {
            let way_in = self.port.way_in();
            self.locked.lock().way_in = Some(way_in);
        }
        drop((earlier, written));
        websocket
    }

    /// The connection will bring no more requests that the drain should wait for.
    pub(super) fn give_up_way_in(&self) {
        let way_in = self.locked.lock().way_in.take();
        drop(way_in);
    }
}

impl Transport for Activity {
    fn send_away(&self) {
        self.with_state(State::send_away);
        self.task.wake();
    }

    fn hold_until_flushed(&self, unwritten: Unwritten) {
        self.locked.lock().unflushed.push(unwritten);
    }

    fn finish_response(&self, unwritten: Unwritten, was_ended: bool) {
        let stop = self.stop().map(|stop| (stop, Instant::now()));
        let mut locked = self.locked.lock();
        locked.state.finish_response(was_ended, stop);
        locked.unflushed.push(unwritten);
    }

    fn last_write(&self) -> Option<Instant> {
        self.locked.lock().last_write
    }

    fn cut(&self) {
        self.cut.cut();
    }
}
