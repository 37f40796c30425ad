//! Decides what kind of response a handler has given, and follows it, refuses it or lets it be.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_ENCODING, VARY};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body::{Body, Frame};

use super::body::{ShutdownBody, Undeclared};
use super::read_ahead::ReadAhead;
use super::record::{Progress, Record};
use super::settings::ShutdownLayer;
use super::streaming::Streaming;
use super::tail::Tail;
use crate::http::format::{self, Refusal};
use crate::schedule::plan::Stage;
use crate::scope::{BoxError, ShutdownInProgress};
use crate::stream::Cut;

/// One request on its way through one layer.
pub(crate) struct Exchange {
    pub(super) layer: ShutdownLayer,
    pub(crate) record: Arc<Record>,
    pub(super) is_outermost: bool,
}

type Tracked<B> = Response<ShutdownBody<B>>;

pub(super) enum Answer<B> {
    Ready(Tracked<B>),
    /// It is closed already, and only its body can tell whether it is finished or is to be refused.
    Closed(Box<ReadAhead<B>>),
}

impl Exchange {
    pub(super) fn answer<B: Body>(&self, response: Response<B>) -> Answer<B> {
        let has_length = format::has_length(&response);
        let (record, (mut head, source)) = (&self.record, response.into_parts());
        let ready = |head, body| Answer::Ready(Response::from_parts(head, body));
        let state = record.state.lock();
        let (is_scanned, is_refused) = (state.is_scanned, state.is_refused);
        drop(state);
        if is_scanned || record.ended_with().is_some() {
            // A layer further in is following it, or has refused it.
            return ready(head, ShutdownBody::of_source(record, source, None));
        }
        if let Some(error) = self.refusal_behind(&mut head) {
            return Answer::Ready(self.refuse(&error, &head.headers));
        }

        // A response of known length ends by itself.
        let scanner = (!has_length).then(|| self.scanner(&head)).flatten();
        let is_stream =
            scanner.is_some() || format::websocket::is_upgrade(head.status, &head.headers);
        record.work.with_cuts(|cuts| cuts.begin_output(is_stream || is_refused));
        let may_be_refused = (is_stream || is_refused) && !record.client.watches_health;
        let closed = may_be_refused.then(|| record.work.error()).flatten();
        let follow = |scanner: Option<_>| {
            let stream = scanner.map(|it| Streaming::new(&self.layer, record.clone(), it));
            ShutdownBody::of_source(record, source, stream)
        };
        let Some(error) = closed else { return ready(head, follow(scanner)) };

        // Such a stream is refused with 200 and an ending, which may as well be the handler's own.
        let is_refused_by_ending = format::refuses_by_ending(&head, &record.client);
        match scanner {
            None => Answer::Ready(self.refuse(&error, &head.headers)),
            _ if is_refused_by_ending && self.handler_chose_an_ending() => {
                ready(head, follow(scanner))
            }
            _ if is_refused => Answer::Ready(self.refuse_stream(head, &error)),
            _ => Answer::Closed(ReadAhead::new(head, follow(scanner), error)),
        }
    }

    /// `whole` is the body, if it has ended without waiting.
    pub(super) fn after_reading_ahead<B>(
        &self,
        ahead: ReadAhead<B>,
        whole: Option<Tail>,
    ) -> Tracked<B> {
        let (record, (head, error)) = (&self.record, ahead.into_head());
        // A body that is only the handler's ending is no answer. Its client can still be sent elsewhere,
        // unless it is one that needs a 200 or can see a status at the end.
        let was_cut = record.work.with_cuts(|cuts| cuts.by_owner.is_some());
        let takes_ending =
            record.client.is_call() || format::refuses_by_ending(&head, &record.client);
        match whole.filter(|_| !was_cut || takes_ending) {
            Some(tail) => Response::from_parts(head, ShutdownBody::of_tail(record, tail)),
            None => self.refuse_stream(head, &error),
        }
    }

    fn scanner(&self, head: &Parts) -> Option<Box<dyn format::Scanner>> {
        format::scanner(head, &self.record.client, |media_type| {
            let mut declared = self.layer.0.declared.iter();
            declared.any(|it| it.as_bytes().eq_ignore_ascii_case(media_type))
                || self.record.work.is_endless()
        })
    }

    fn handler_chose_an_ending(&self) -> bool {
        self.record.work.with_cuts(|cuts| {
            cuts.own_endings > 0 || matches!(cuts.most_telling(), Some(Cut::OwnEnding))
        })
    }

    /// The error that the handler has returned as its response, or was given and has turned into a
    /// failure that would keep its client from coming back.
    fn refusal_behind(&self, head: &mut Parts) -> Option<ShutdownInProgress> {
        let given = || self.record.work.with_cuts(|cuts| cuts.given_to_owner());
        let is_unavailable = head.status == StatusCode::SERVICE_UNAVAILABLE;
        let returned = is_unavailable.then(|| head.extensions.remove()).flatten();
        returned.or_else(|| format::hides_a_refusal(head, &self.record.client).then(given)?)
    }

    /// The refusal in place of the stream that has this head.
    fn refuse_stream<B>(&self, head: Parts, error: &ShutdownInProgress) -> Tracked<B> {
        match format::refuses_by_ending(&head, &self.record.client) {
            true => self.ending_alone(head, error),
            false => self.refuse(error, &head.headers),
        }
    }

    /// The refusal for this client. `replaced` are the headers of the handler's response.
    pub(super) fn refuse<B>(&self, error: &ShutdownInProgress, replaced: &HeaderMap) -> Tracked<B> {
        let record = &self.record;
        let Refusal { mut head, text } =
            format::refusal(&record.client, error, record.work.scope().stage());
        // Without these, a browser would hide the refusal from the page.
        for (name, value) in replaced {
            if name == VARY || name.as_str().starts_with("access-control-") {
                head.headers.append(name, value.clone());
            }
        }
        let Some(text) = text else { return self.ending_alone(head, error) };
        record.become_reply();
        record.end_with(error);
        record.log_refusal();
        Response::from_parts(head, ShutdownBody::of_tail(record, Tail::of([Frame::data(text)])))
    }

    /// The head of an event stream, with nothing but its ending for a body.
    fn ending_alone<B>(&self, mut head: Parts, error: &ShutdownInProgress) -> Tracked<B> {
        // There is no source whose bytes would be compressed.
        head.headers.remove(CONTENT_ENCODING);
        let tail = self.scanner(&head).map_or_else(Tail::default, |scanner| {
            Streaming::new(&self.layer, self.record.clone(), scanner).end(error, Bytes::new())
        });
        self.record.log_refusal();
        Response::from_parts(head, ShutdownBody::of_tail(&self.record, tail))
    }

    /// Does what only the outermost layer can, since only it sees the response as it will be sent.
    pub(super) fn send<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &self,
        response: &mut Tracked<B>,
    ) {
        let has_length = format::has_length(response);
        let mut state = self.record.state.lock();
        let is_ordinary = state.progress == Progress::Handling;
        if is_ordinary {
            state.progress = Progress::Replying;
        }
        drop(state);

        let undeclared =
            (is_ordinary && !has_length).then(|| Undeclared::new(&self.layer, response.headers()));
        response.body_mut().send(undeclared);
        // A client that kept its connection would never reach another server. But Node's fetch takes a
        // chunked body with this header for complete, even if it breaks.
        if self.record.client.speaks_http1()
            && has_length
            && response.status() != StatusCode::SWITCHING_PROTOCOLS
            && self.layer.scope().stage() != Stage::Running
        {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }
}
