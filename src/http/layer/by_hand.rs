//! For the helpers with which a handler makes a stream of its own response.

use std::future::poll_fn;

use bytes::Bytes;
use futures_util::FutureExt;
use http::Response;
use http_body::Body;
use tokio::task::unconstrained;

use super::body::ShutdownBody;
use super::followed::Peeked;
use super::record::{Name, Record};
use super::response::{Answer, Closed, Exchange};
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
        let record = match current::owner().and_then(|owner| Record::if_handling(owner)) {
            Some(record) => {
                record.move_to(ticket);
                record
            }
            None => {
                let client = Client::event_source();
                let (record, ..) = Record::new(ticket, site, client, Name::default(), None);
                record.assume_head_is_sent();
                record
            }
        };
        Self { layer, record, is_outermost: false }
    }

    /// `response` is an event stream.
    pub(crate) fn events<B>(self, response: Response<B>) -> Response<ShutdownBody<B>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>>,
    {
        let (mut head, source) = response.into_parts();
        let (head, content) = match self.answer(&mut head, source) {
            Answer::Ready(content) => (head, content),
            Answer::Closed(mut stream, error) => {
                // A helper cannot wait, and events are known for a stream as soon as they do.
                let peek = unconstrained(poll_fn(|cx| stream.poll_peek(&self.record, cx)));
                let peeked = peek.now_or_never().unwrap_or(Peeked::Cut(error.clone()));
                self.after_peek(Closed::new(head, stream, error), peeked)
            }
        };
        self.finish(head, content)
    }
}
