//! Whose admission a helper asks for.

use crate::manager::ShutdownManager;
use crate::registry::Site;
use crate::scope::{Kind, Scope, ShutdownInProgress, Ticket};
use crate::stream::Permit;

/// What [`sse`](super::sse) and [`websocket`](super::websocket) track with: a [`ShutdownManager`], or
/// a [`Permit`], which admits even while draining.
#[diagnostic::on_unimplemented(note = "pass a `&ShutdownManager` or a `&Permit`")]
#[expect(private_bounds, reason = "sealed")]
pub trait Admit: Enter {}

impl Admit for ShutdownManager {}
impl Admit for Permit {}

pub(super) trait Enter {
    fn stream(&self, site: Site) -> Result<Ticket, ShutdownInProgress>;

    fn tracked_in(&self) -> Scope;
}

impl Enter for ShutdownManager {
    fn stream(&self, site: Site) -> Result<Ticket, ShutdownInProgress> {
        self.enter(Kind::Stream, site)
    }

    fn tracked_in(&self) -> Scope {
        self.as_scope().clone()
    }
}

impl Enter for Permit {
    fn stream(&self, site: Site) -> Result<Ticket, ShutdownInProgress> {
        self.child(Kind::Stream, site)
    }

    fn tracked_in(&self) -> Scope {
        self.ticket().scope().clone()
    }
}
