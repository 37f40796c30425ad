//! For the helpers with which a handler makes a stream of its own response.

use std::future::poll_fn;

use bytes::Bytes;
use futures_util::FutureExt;
use http::Response;
use http_body::Body;
use tokio::task::unconstrained;

use super::body::ShutdownBody;
use super::name::Name;
use super::read_ahead::ReadAhead;
use super::record::Record;
use super::response::{Answer, Exchange};
use super::settings::ShutdownLayer;
use crate::http::format::Client;
use crate::manager::ShutdownManager;
use crate::scope::{BoxError, Scope, Ticket};
use crate::stream::current;

impl Exchange {
    /// Moves the current request to this scope, where it is refused unless it has a ticket. With no
    /// layer around the handler, it makes a record for the request instead.
    #[track_caller]
    pub(crate) fn by_hand(scope: Scope, ticket: Option<Ticket>) -> Self {
        let layer = ShutdownLayer::new(&ShutdownManager::of(scope));
        let site = layer.0.site;
        let ticket = ticket.unwrap_or_else(|| Ticket::refused(layer.scope(), site));
        let record = match current::owned_work().and_then(|work| Record::handling(&work)) {
            Some(record) => {
                record.move_to(ticket);
                record
            }
            None => Record::new(ticket, site, Client::event_source(), Name::default(), None),
        };
        Self { layer, record, is_outermost: false }
    }

    /// `response` is an event stream.
    pub(crate) fn events<B>(&self, response: Response<B>) -> Response<ShutdownBody<B>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>>,
    {
        match self.answer(response) {
            Answer::Ready(response) => response,
            // Events are known for a stream as soon as they wait, so one poll is enough.
            Answer::Closed(response, error) => {
                let mut ahead = ReadAhead::new(response, error);
                unconstrained(poll_fn(|cx| ahead.poll(self, cx))).now_or_never();
                ahead.finish(self)
            }
        }
    }
}
