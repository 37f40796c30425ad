//! Decides what kind of response a handler has given, and follows it, refuses it or lets it be.

use bytes::Bytes;
use http::header::VARY;
use http::response::Parts;
use http::{HeaderMap, Response, StatusCode};
use http_body::{Body, Frame};

use super::body::{Content, Receiver, ShutdownBody};
use super::followed::{Followed, Peeked};
use super::record::{Progress, Record};
use super::settings::ShutdownLayer;
use super::streaming::{self, Streaming};
use super::tail::Tail;
use super::undeclared::Undeclared;
use crate::http::format::{self, Refusal, Scanner};
use crate::registry::Reason;
use crate::schedule::plan::Stage;
use crate::scope::ShutdownInProgress;

/// One request on its way through one layer.
pub(crate) struct Exchange {
    pub(super) layer: ShutdownLayer,
    pub(crate) record: Record,
    pub(super) is_outermost: bool,
}

/// A stream that was closed before its head was sent. Only its first frame can tell whether its client is
/// to get that head, or a refusal.
pub(super) struct Closed<B> {
    head: Parts,
    pub(super) stream: Box<Followed<B>>,
    error: ShutdownInProgress,
}

pub(super) enum Answer<B> {
    /// It is to be sent with the head as that now is.
    Ready(Content<B>),
    /// It becomes a [`Closed`].
    Closed(Box<Followed<B>>, ShutdownInProgress),
}

impl<B> Closed<B> {
    pub(super) fn new(head: Parts, stream: Box<Followed<B>>, error: ShutdownInProgress) -> Self {
        Self { head, stream, error }
    }
}

impl Exchange {
    /// If the handler's response is replaced, so is `head`.
    pub(super) fn answer<B: Body>(&self, head: &mut Parts, source: B) -> Answer<B> {
        let (record, progress) = (&self.record, self.record.progress());
        if !progress.is_with_the_handler() {
            // A layer further in is following it, or has refused it.
            return Answer::Ready(Content::Source(source));
        }
        if let Some(error) = self.refusal_behind(head) {
            return Answer::Ready(self.refuse(head, &error));
        }

        // A response of known length ends by itself.
        let has_length = format::length(&head.headers, source.size_hint()).is_some();
        let scanner = if has_length { None } else { self.scanner(head) };
        let is_refused = progress == Progress::Refusing;
        let may_be_refused = is_refused
            || scanner.is_some()
            || format::websocket::is_upgrade(head.status, &head.headers);
        record.note_answer(may_be_refused);
        let closed = match may_be_refused && !record.client().watches_health {
            true => record.error(),
            false => None,
        };
        match (scanner, closed) {
            (None, None) => Answer::Ready(Content::Source(source)),
            (Some(scanner), None) => Answer::Ready(Content::Stream(self.follow(source, scanner))),
            // A GET of events is refused with 200 and an ending. So it can also be given the events that
            // are ready, which may have been taken from a queue, and an ending that the handler has chosen.
            (Some(scanner), Some(error)) if format::refuses_by_ending(head, record.client()) => {
                Answer::Ready(match is_refused && record.wait_for_own_ending().is_zero() {
                    true => self.ending_alone(&*scanner, &error),
                    false => Content::Stream(self.follow(source, scanner)),
                })
            }
            (Some(scanner), Some(error)) if !is_refused => {
                Answer::Closed(self.follow(source, scanner), error)
            }
            (_, Some(error)) => Answer::Ready(self.refuse(head, &error)),
        }
    }

    /// The stream itself if it has something to give, and otherwise its refusal.
    pub(super) fn after_peek<B>(&self, closed: Closed<B>, peeked: Peeked) -> (Parts, Content<B>) {
        let Closed { mut head, stream, error } = closed;
        // A body that has met its handler's quiet ending at once is no answer, and a refusal sends its
        // client elsewhere.
        let is_no_answer = || self.record.has_met_own_ending() && !self.record.client().is_call();
        let content = match peeked {
            Peeked::Cut(cut) => self.refuse(&mut head, &cut),
            Peeked::End if is_no_answer() => self.refuse(&mut head, &error),
            Peeked::End | Peeked::Something => Content::Stream(stream),
        };
        (head, content)
    }

    fn scanner(&self, head: &Parts) -> Option<Box<dyn Scanner>> {
        format::scanner(head, self.record.client(), |media_type| {
            let mut declared = self.layer.0.declared.iter();
            declared.any(|it| it.as_bytes().eq_ignore_ascii_case(media_type))
                || self.record.is_endless()
        })
    }

    fn follow<B>(&self, source: B, scanner: Box<dyn Scanner>) -> Box<Followed<B>> {
        Followed::new(source, Streaming::new(&self.layer, self.record.clone(), scanner))
    }

    /// The error that the handler has returned as its response, or was given and has turned into a
    /// failure that would keep its client from coming back.
    fn refusal_behind(&self, head: &mut Parts) -> Option<ShutdownInProgress> {
        if head.status == StatusCode::SERVICE_UNAVAILABLE
            && let Some(returned) = head.extensions.remove()
        {
            return Some(returned);
        }
        match format::hides_a_refusal(head, self.record.client()) {
            true => self.record.error_given_to_handler(),
            false => None,
        }
    }

    /// The refusal for this client. Its head takes the place of `head`.
    pub(super) fn refuse<B>(&self, head: &mut Parts, error: &ShutdownInProgress) -> Content<B> {
        let record = &self.record;
        let Refusal { head: refusal, text } =
            format::refusal(record.client(), error, record.scope().stage());
        let replaced = std::mem::replace(head, refusal);
        keep_cors_headers(&replaced.headers, &mut head.headers);
        // `end_with` logs the others, because a refusal of events may not come through here.
        if error.reason() != Reason::Refused {
            record.log_refusal();
        }
        if text.is_none()
            && let Some(scanner) = self.scanner(head)
        {
            return self.ending_alone(&*scanner, error);
        }
        record.end_with(error);
        Content::Tail(Box::new(Tail::of(text.map(Frame::data))))
    }

    /// The body of an event stream that has nothing but its ending.
    fn ending_alone<B>(&self, scanner: &dyn Scanner, error: &ShutdownInProgress) -> Content<B> {
        Content::Tail(Box::new(streaming::ending(&self.record, scanner, Bytes::new(), error)))
    }

    /// Gives the response to the next layer out, or to the server.
    #[inline]
    pub(super) fn finish<B: Body>(
        self,
        mut head: Parts,
        content: Content<B>,
    ) -> Response<ShutdownBody<B>> {
        let receiver = match self.is_outermost {
            true => self.send(&mut head, &content),
            false => Receiver::Layer,
        };
        Response::from_parts(head, ShutdownBody::new(content, self.record, receiver))
    }

    /// Does what only the outermost layer can, since only it sees the response as it will be sent.
    fn send<B: Body>(&self, head: &mut Parts, content: &Content<B>) -> Receiver {
        let (record, client) = (&self.record, self.record.client());
        let length = format::length(&head.headers, content.size_hint());
        #[cfg(feature = "hyper")]
        if record.has_transport() && format::websocket::is_upgrade(head.status, &head.headers) {
            record.begin_websocket();
        }
        record.send_head();
        let is_replying = || record.progress() == Progress::Replying;
        if self.layer.scope().stage() != Stage::Running {
            // A client that kept its connection would never reach another server.
            let ends_cleanly_at_once = !is_replying()
                && client.is_event_source
                && record.error().is_some()
                && record.chosen_ending().is_none_or(|ending| !ending.is_broken());
            format::ask_to_close(head, client, length.is_none() && !ends_cleanly_at_once);
        }
        let is_undeclared = length.is_none() && is_replying();
        Receiver::Server {
            left: if client.wants_only_the_head { Some(0) } else { length },
            undeclared: is_undeclared.then(|| Undeclared::new(&self.layer, &head.headers)),
        }
    }
}

/// Without these, a browser would hide the refusal from the page.
fn keep_cors_headers(replaced: &HeaderMap, refusal: &mut HeaderMap) {
    for (name, value) in replaced {
        if name == VARY || name.as_str().starts_with("access-control-") {
            refusal.append(name, value.clone());
        }
    }
}
