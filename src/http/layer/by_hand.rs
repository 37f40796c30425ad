//! For the helpers with which a handler makes a stream of its own response.

use http::{Response, Version};
use http_body::Body;

use super::body::ShutdownBody;
use super::record::Record;
use super::response::{Answer, Exchange};
use super::settings::ShutdownLayer;
use crate::http::format::Client;
use crate::manager::ShutdownManager;
use crate::scope::{Scope, ShutdownInProgress, Ticket};
use crate::stream::current;

impl Exchange {
    /// Moves the current request to the scope of this ticket. With no layer around the handler, it
    /// makes a record for the request instead.
    #[track_caller]
    pub(crate) fn by_hand(scope: Scope, admission: Result<Ticket, ShutdownInProgress>) -> Self {
        let layer = ShutdownLayer::new(&ShutdownManager::of(scope));
        let site = layer.0.site;
        let was_refused = admission.is_err();
        let ticket = admission.unwrap_or_else(|_| Ticket::refused(layer.scope(), site));
        let current = current::owned_work().and_then(|work| Record::handling(&work));
        let record = match current {
            Some(record) => {
                record.work.move_to(ticket);
                record
            }
            None => Record::new(ticket, site, Client::event_source(), None),
        };
        record.work.with(|state| state.started.was_refused |= was_refused);
        Self { layer, record, is_outermost: false, version: Version::HTTP_11, path: None }
    }

    /// `response` is an event stream.
    pub(crate) fn events<B>(&self, response: Response<B>) -> Response<ShutdownBody<B>>
    where
        B: Body,
    {
        let (Answer::Ready(head, body) | Answer::ReplyOrRefusal(head, body, _)) =
            self.answer(response);
        Response::from_parts(head, body)
    }
}
