//! Whose admission a helper asks for.

use std::panic::Location;

use crate::http::layer::Exchange;
use crate::manager::ShutdownManager;
use crate::registry::Kind;
use crate::stream::{Permit, current};

/// What [`sse`](super::sse) and `websocket` track with: a [`ShutdownManager`], or a [`Permit`], which
/// admits even while draining.
#[diagnostic::on_unimplemented(note = "pass a `&ShutdownManager` or a `&Permit`")]
#[expect(private_bounds, reason = "sealed")]
pub trait Admit: Enter {}

impl Admit for ShutdownManager {}
impl Admit for Permit {}

pub(super) trait Enter {
    /// Admits the response that a handler is making as a stream. If that is refused, the exchange's
    /// record is closed.
    #[track_caller]
    fn enter(&self) -> Exchange;
}

impl Enter for ShutdownManager {
    fn enter(&self) -> Exchange {
        let scope = self.as_scope();
        Exchange::by_hand(scope.clone(), current::admit(scope, Kind::Permit, Location::caller()))
    }
}

impl Enter for Permit {
    fn enter(&self) -> Exchange {
        Exchange::by_hand(self.scope(), self.child(Kind::Permit, Location::caller()))
    }
}
