//! How a consumer that is itself tracked finds the tracked streams inside its source.
//!
//! Adapters and boxes hide them from its type, so it says in a thread-local that it is polling. A
//! stream that has its first poll then shares its ticket with that consumer, which can count the
//! two as one, close the inner one, and let the inner one's ending through.
#![cfg_attr(not(feature = "http"), allow(dead_code))]

use std::cell::{Cell, RefCell};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use super::shared::SharedTicket;
use crate::registry::{Listener, Outcome};
use crate::scope::Ticket;

#[derive(Clone, Copy, PartialEq)]
enum Search {
    Off,
    On,
    /// `FOUND` is not empty.
    Found,
}

thread_local! {
    static SEARCH: Cell<Search> = const { Cell::new(Search::Off) };
    static FOUND: RefCell<Vec<Nested>> = const { RefCell::new(Vec::new()) };
    static CHOSE_ENDING: Cell<bool> = const { Cell::new(false) };
}

/// Adds to `found` each tracked stream that has its first poll during `poll`.
#[inline]
pub(crate) fn find<T>(found: &mut Vec<Nested>, poll: impl FnOnce() -> T) -> T {
    /// Ends the search even if the poll panics.
    struct Guard<'a>(Search, &'a mut Vec<Nested>);

    impl Drop for Guard<'_> {
        #[inline]
        fn drop(&mut self) {
            if SEARCH.replace(self.0) == Search::Found {
                self.1.append(&mut FOUND.take());
            }
        }
    }

    let _guard = Guard(SEARCH.replace(Search::On), found);
    poll()
}

/// Hands streams that were found earlier to whoever is searching now.
pub(crate) fn pass_on(found: impl IntoIterator<Item = Nested>) {
    for nested in found.into_iter().filter(|_| SEARCH.get() != Search::Off) {
        FOUND.with_borrow_mut(|found| found.push(nested));
        SEARCH.set(Search::Found);
    }
}

/// Sets `chose` if a stream is given an ending of its own before the guard is dropped. That is all
/// there is to go by when the stream is closed before its first poll.
#[inline]
pub(crate) fn watch_for_ending(chose: &mut bool) -> impl Drop {
    struct Guard<'a> {
        chose: &'a mut bool,
        earlier: bool,
    }

    impl Drop for Guard<'_> {
        #[inline]
        fn drop(&mut self) {
            *self.chose |= CHOSE_ENDING.get();
            CHOSE_ENDING.set(self.earlier || *self.chose);
        }
    }

    Guard { chose, earlier: CHOSE_ENDING.replace(false) }
}

pub(super) fn note_chosen_ending() {
    CHOSE_ENDING.set(true);
}

/// The inner stream's or the outer consumer's view of the ticket that they share.
pub(crate) struct Nested {
    pub(crate) ticket: Arc<SharedTicket>,
    /// Whether the stream ends with an item of its own or with nothing, in place of the error.
    pub(crate) has_own_ending: bool,
    is_gone: Arc<AtomicBool>,
    closing: Listener,
}

impl Nested {
    /// Whether the inner stream has ended or been dropped. Its ticket lasts as long as this does.
    pub(crate) fn is_gone(&self) -> bool {
        // Relaxed: the flag publishes nothing but itself.
        self.is_gone.load(Ordering::Relaxed)
    }

    pub(crate) fn wake_at_close(&mut self, waker: &Waker) {
        let _ = self.closing.poll_fired(&mut Context::from_waker(waker));
    }
}

impl Drop for Nested {
    fn drop(&mut self) {
        self.is_gone.store(true, Ordering::Relaxed);
    }
}

/// A tracked stream's ticket.
pub(super) enum Hold {
    Own(Ticket),
    /// Empty only while the ticket moves here.
    Shared(Option<Box<Nested>>),
}

impl Hold {
    pub(super) fn ticket(&self) -> &Ticket {
        match self {
            Self::Own(ticket) => ticket,
            Self::Shared(nested) => &nested.as_ref().expect("the ticket has moved in").ticket,
        }
    }

    /// False once closed.
    #[inline]
    pub(super) fn may_poll(&mut self, has_own_ending: bool) -> bool {
        match self {
            Self::Own(ticket) if ticket.was_polled() => !ticket.is_closed(),
            _ => self.may_poll_first_or_shared(has_own_ending),
        }
    }

    #[cold]
    #[inline(never)]
    fn may_poll_first_or_shared(&mut self, has_own_ending: bool) -> bool {
        match self {
            Self::Own(ticket) if SEARCH.get() == Search::Off => {
                ticket.note_poll();
                !ticket.is_closed()
            }
            Self::Own(_) => self.share(has_own_ending),
            Self::Shared(nested) => nested.as_ref().is_some_and(|it| !it.ticket.is_closed()),
        }
    }

    /// False once closed.
    #[inline(never)]
    fn share(&mut self, has_own_ending: bool) -> bool {
        let Self::Own(ticket) = mem::replace(self, Self::Shared(None)) else { return false };
        let (ticket, is_gone) = (SharedTicket::new(ticket), Arc::<AtomicBool>::default());
        let view = || Nested {
            ticket: ticket.clone(),
            has_own_ending,
            is_gone: is_gone.clone(),
            closing: ticket.listen(),
        };
        *self = Self::Shared(Some(Box::new(view())));
        pass_on([view()]);
        !ticket.is_closed()
    }

    /// The caller must have just seen the ticket open.
    #[inline]
    pub(super) fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Own(ticket) => ticket.poll_closed(cx),
            Self::Shared(nested) => poll_shared(nested.as_deref_mut(), cx),
        }
    }

    /// The source has ended by itself.
    pub(super) fn finish(&mut self) {
        match self {
            Self::Own(ticket) => ticket.set_outcome(Outcome::Finished),
            Self::Shared(nested) => {
                nested.iter().for_each(|nested| nested.ticket.set_outcome(Outcome::Finished));
            }
        }
    }
}

#[inline(never)]
fn poll_shared(nested: Option<&mut Nested>, cx: &mut Context<'_>) -> Poll<()> {
    nested.map_or(Poll::Pending, |nested| nested.closing.poll_fired(cx))
}
