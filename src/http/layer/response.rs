//! Decides what kind of response a handler has given, and follows it, refuses it or lets it be.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, VARY};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode, Version};
use http_body::{Body, Frame};

use super::body::ShutdownBody;
use super::record::{Progress, Record};
use super::settings::ShutdownLayer;
use super::streaming::Streaming;
use super::tail::Tail;
use crate::http::format::{self, Refusal};
use crate::registry::{Reason, catch_panic};
use crate::schedule::plan::Stage;
use crate::scope::{BoxError, ShutdownInProgress};

/// One request on its way through one layer.
pub(crate) struct Exchange {
    pub(super) layer: ShutdownLayer,
    pub(crate) record: Arc<Record>,
    pub(super) is_outermost: bool,
    pub(super) version: Version,
    /// It is kept for the log, and only for a request that is likely to be refused.
    pub(super) path: Option<Box<str>>,
}

pub(super) enum Answer<B> {
    Ready(Parts, ShutdownBody<B>),
    /// A call that is closed already. A single reply still goes out, and a stream is refused in place
    /// of its head. Only its body can tell which it is.
    ReplyOrRefusal(Parts, ShutdownBody<B>, ShutdownInProgress),
}

impl Exchange {
    pub(super) fn answer<B: Body>(&self, response: Response<B>) -> Answer<B> {
        let (record, (mut head, source)) = (&self.record, response.into_parts());
        let (is_settled, is_refused) = {
            let state = record.state.lock();
            (state.is_scanned || state.has_refusal, state.is_refused)
        };
        if is_settled {
            // A layer further in has dealt with it.
            return Answer::Ready(head, ShutdownBody::of_source(record, source, None));
        }
        if let Some(error) = self.refusal_behind(&mut head) {
            return self.refuse(&error, &head.headers);
        }

        let has_length = source.size_hint().exact().is_some();
        let scanner = (!has_length).then(|| self.scanner(&head)).flatten();
        let is_stream = scanner.is_some() || format::websocket::is_upgrade(&head);
        self.forget_what_the_handler_saw(is_stream || is_refused);
        let closed = ((is_stream || is_refused) && !record.client.watches_health)
            .then(|| record.work.error())
            .flatten();
        let stream = |scanner| Streaming::new(&self.layer, record.clone(), scanner);
        match (scanner, closed) {
            (scanner, None) => {
                Answer::Ready(head, ShutdownBody::of_source(record, source, scanner.map(stream)))
            }
            (Some(scanner), Some(error)) if scanner.messages().is_some() && !is_refused => {
                let body = ShutdownBody::of_source(record, source, Some(stream(scanner)));
                Answer::ReplyOrRefusal(head, body, error)
            }
            (Some(scanner), Some(error)) if format::refuses_by_ending(&head, &record.client) => {
                self.count_refusal(&error);
                if !self.handler_chose_an_ending() {
                    return self.ending_alone(head, &error);
                }
                Answer::Ready(head, ShutdownBody::of_source(record, source, Some(stream(scanner))))
            }
            (_, Some(error)) => self.refuse(&error, &head.headers),
        }
    }

    fn scanner(&self, head: &Parts) -> Option<Box<dyn format::Scanner>> {
        format::scanner(head, &self.record.client, &self.layer.0.declared)
    }

    fn handler_chose_an_ending(&self) -> bool {
        self.record.work.with(|state| {
            let started = &state.started;
            started.own_endings > 0 || started.cut.as_ref().is_some_and(|cut| cut.has_own_ending)
        })
    }

    /// The error that the handler has returned as its response, or has turned into a failure that
    /// would keep its client from coming back.
    fn refusal_behind(&self, head: &mut Parts) -> Option<ShutdownInProgress> {
        let noted = || {
            self.record.work.with(|state| {
                let cut = state.started.cut.as_ref().map(|cut| &cut.error);
                state.started.refusal.as_ref().or(cut).cloned()
            })
        };
        let is_unavailable = head.status == StatusCode::SERVICE_UNAVAILABLE;
        let returned = is_unavailable.then(|| head.extensions.remove()).flatten();
        returned.or_else(|| format::hides_a_refusal(head, &self.record.client).then(noted)?)
    }

    /// A handler that has answered in spite of an error has dealt with it. But a stream may be made of
    /// what is left of one that was cut.
    fn forget_what_the_handler_saw(&self, keeps_cut: bool) {
        self.record.work.with(|state| {
            state.started.refusal = None;
            let keeps_cut = keeps_cut || state.started.has_cut_in_a_task;
            state.started.cut.take_if(|cut| cut.is_direct && !keeps_cut);
            // From here on, a cut is direct only if the body has polled it.
            state.started.cut.iter_mut().for_each(|cut| cut.is_direct = false);
        });
    }

    /// The refusal for this client. `replaced` are the headers of the handler's response.
    pub(super) fn refuse<B>(&self, error: &ShutdownInProgress, replaced: &HeaderMap) -> Answer<B> {
        self.count_refusal(error);
        let keep_cors = |head: &mut Parts| {
            // Without these, a browser would hide the refusal from the page.
            for (name, value) in replaced {
                if name == VARY || name.as_str().starts_with("access-control-") {
                    head.headers.append(name, value.clone());
                }
            }
        };
        match format::refusal(&self.record.client, error, self.layer.scope().stage()) {
            Refusal::Events(mut head) => {
                keep_cors(&mut head);
                self.ending_alone(head, error)
            }
            Refusal::Whole(response) => {
                let (mut head, text) = response.into_parts();
                keep_cors(&mut head);
                self.record.become_reply();
                self.record.state.lock().has_refusal = true;
                Answer::Ready(
                    head,
                    ShutdownBody::of_tail(&self.record, Tail::of([Frame::data(text)]), true),
                )
            }
        }
    }

    /// The head of a stream, with nothing but its ending for a body.
    fn ending_alone<B>(&self, mut head: Parts, error: &ShutdownInProgress) -> Answer<B> {
        // There is no source whose bytes would be compressed.
        head.headers.remove(CONTENT_ENCODING);
        let tail = self.scanner(&head).map_or_else(Tail::default, |scanner| {
            Streaming::new(&self.layer, self.record.clone(), scanner).refuse(error)
        });
        let mut state = self.record.state.lock();
        (state.has_refusal, state.is_clean_refusal) = (true, !tail.will_fail());
        Answer::Ready(head, ShutdownBody::of_tail(&self.record, tail, false))
    }

    /// A request counts once: as refused or closed, or as the stream of its handler's that was.
    fn count_refusal(&self, error: &ShutdownInProgress) {
        let work = &self.record.work;
        let is_counted = work.with(|it| it.started.was_refused || it.started.cut.is_some());
        let scope = work.scope();
        if error.reason() == Reason::Refused && !is_counted {
            scope.refuse();
        }
        work.close(error.clone());
        let (name, stage, path) = (&*scope.policy().name, scope.stage(), self.path.as_deref());
        catch_panic(|| tracing::debug!(scope = name, %stage, path, "refused a request"));
    }

    /// Does what only the outermost layer can, since only it sees the response as it will be sent.
    pub(super) fn send<B>(
        &self,
        mut head: Parts,
        mut body: ShutdownBody<B>,
    ) -> Response<ShutdownBody<B>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>>,
    {
        if self.is_outermost {
            let has_length =
                body.size_hint().exact().is_some() || head.headers.contains_key(CONTENT_LENGTH);
            let mut state = self.record.state.lock();
            let is_ordinary = state.progress == Progress::Handling;
            if is_ordinary {
                state.progress = Progress::Replying;
            }
            let ends_cleanly = has_length || state.is_clean_refusal;
            drop(state);

            let undeclared = (is_ordinary && !has_length)
                .then(|| (self.layer.clone(), format::media_type(&head.headers).map(Into::into)));
            body.send_over(self.version, undeclared);
            // A client that kept its connection would never reach another server. But Node's fetch
            // takes a chunked body with this header for complete, even if it breaks.
            if self.version <= Version::HTTP_11
                && ends_cleanly
                && head.status != StatusCode::SWITCHING_PROTOCOLS
                && self.layer.scope().stage() != Stage::Running
            {
                head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
            }
        }
        Response::from_parts(head, body)
    }
}
