//! Decides what kind of response a handler gave, and tracks or refuses it.

use std::collections::VecDeque;
use std::mem;
use std::pin::pin;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use http::header::{CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, VARY};
use http::response::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body::{Body, Frame};
use tokio::task::unconstrained;

use super::admission::Allowed;
use super::delivery::{Delivery, InFlight};
use super::exchange::{Exchange, POLLED_AGAIN};
use super::streaming::Streaming;
use super::tickets::{Own, Tickets};
use super::{ShutdownBody, ShutdownLayer};
use crate::http::format::{self, Format, RequestInfo, Scanner};
use crate::registry::{Outcome, contain};
use crate::scope::{Kind, Scope, Ticket};
use crate::stream::SharedTicket;
use crate::stream::loan::Lender;
use crate::sync::Mutex;
use crate::{Reason, Stage};

/// A reply that is ready comes in a chunk or two. This only bounds a body of endless empty ones.
const MOST_FRAMES_IN_A_REPLY: usize = 4096;

/// In a response's extensions, says that it has been tracked or refused further in.
#[derive(Clone, Default)]
pub(crate) struct Handled {
    delivery: Option<Arc<Delivery>>,
    is_refusal: bool,
    /// An upgrade's ticket, for the connection to take.
    #[cfg_attr(not(feature = "hyper"), allow(dead_code))]
    upgrade: Option<Arc<Mutex<Option<Ticket>>>>,
}

#[cfg(feature = "hyper")]
impl Handled {
    pub(crate) fn take_upgrade(&self) -> Option<Ticket> {
        self.upgrade.as_ref()?.lock().take()
    }
}

impl Exchange {
    /// Tracks the handler's response, or puts a refusal in its place.
    #[inline]
    pub(crate) fn respond<B: Body>(
        &mut self,
        layer: &ShutdownLayer,
        head: &mut Parts,
        body: B,
    ) -> ShutdownBody<B> {
        // A response of known length ends by itself, and one that failed has no stream to end.
        let may_stream = body.size_hint().exact().is_none() && head.status == StatusCode::OK;
        let format = may_stream
            .then(|| format::of_response(&head.headers, &self.request, &layer.0.declared))
            .flatten();
        let permit = self.permit.take().expect(POLLED_AGAIN);
        let is_refused_by_ending = self.allowed != Allowed::Everything
            && format.is_some_and(|format| format.refuses_by_ending(&self.request));

        let mut body = if self.allowed == Allowed::HeadOnly && !is_refused_by_ending {
            permit.into_ticket().retire();
            self.refuse(layer, head)
        } else if let Some(handled) = head.extensions.get::<Handled>() {
            permit.into_ticket().retire();
            self.pass_on(layer, body, handled)
        } else if let Some(format) = format {
            self.track_stream(layer, head, body, format, permit, is_refused_by_ending)
        } else if format::is_upgrade_to_stream(head) {
            self.track_upgrade(layer, head, body, permit.into_ticket())
        } else {
            ShutdownBody::new(body, InFlight::Request(permit))
        };
        self.finish(layer, head, &mut body);
        body
    }

    /// The response to a request whose handler was not called.
    #[cold]
    pub(crate) fn refusal<B: Body>(&self, layer: &ShutdownLayer) -> Response<ShutdownBody<B>> {
        let (mut head, ()) = Response::default().into_parts();
        let mut body = self.refuse(layer, &mut head);
        self.finish(layer, &mut head, &mut body);
        Response::from_parts(head, body)
    }

    /// Whether [`Self::respond`] would leave this response as it is, provided that it is no stream.
    /// Then [`Self::in_flight`] does all that is needed.
    #[cfg(any(feature = "hyper", feature = "tonic"))]
    #[inline]
    pub(crate) fn is_usual<B>(&self, layer: &ShutdownLayer, response: &Response<B>) -> bool {
        self.allowed == Allowed::Everything
            && self.is_outermost
            && !self.request.watches_health
            && response.status() != StatusCode::SWITCHING_PROTOCOLS
            && response.extensions().get::<Handled>().is_none()
            && layer.scope().stage() == Stage::Running
    }

    #[cfg(any(feature = "hyper", feature = "tonic"))]
    #[inline]
    pub(crate) fn in_flight(&mut self) -> InFlight {
        InFlight::Request(self.permit.take().expect(POLLED_AGAIN))
    }

    /// Replaces the handler's response.
    #[cold]
    fn refuse<B>(&self, layer: &ShutdownLayer, head: &mut Parts) -> ShutdownBody<B> {
        let scope = layer.scope();
        let (refusal, text) =
            format::refusal(&self.request, &scope.refuse(), scope.stage()).into_parts();
        // Without these, a browser would hide the refusal from the page.
        for (name, value) in &mem::replace(head, refusal).headers {
            if name == VARY || name.as_str().starts_with("access-control-") {
                head.headers.append(name, value.clone());
            }
        }
        self.log_refusal(layer);
        head.extensions.insert(Handled { is_refusal: true, ..Handled::default() });
        let text = Some(text).filter(|text| !text.is_empty()).map(Frame::data);
        ShutdownBody::buffered(text.into_iter().collect(), None).refusal_if(true)
    }

    fn log_refusal(&self, layer: &ShutdownLayer) {
        log_refusal(layer.scope(), self.path.as_ref().map(PathAndQuery::path));
    }

    #[inline(never)]
    fn pass_on<B>(&self, layer: &ShutdownLayer, body: B, handled: &Handled) -> ShutdownBody<B> {
        let in_flight = handled.delivery.as_ref().map(|delivery| {
            delivery.fill_in(&self.request, layer.0.ending.as_ref());
            InFlight::stream(delivery)
        });
        ShutdownBody::new(body, in_flight).refusal_if(handled.is_refusal)
    }

    #[cold]
    fn track_upgrade<B>(
        &self,
        layer: &ShutdownLayer,
        head: &mut Parts,
        body: B,
        permit: Arc<SharedTicket>,
    ) -> ShutdownBody<B> {
        let ticket = (!permit.is_closed()).then(|| permit.child(Kind::Stream, layer.0.site));
        permit.retire();
        let Some(Ok(mut ticket)) = ticket else { return self.refuse(layer, head) };
        ticket.set_outcome(Outcome::Finished);
        let upgrade = Some(Arc::new(Mutex::new(Some(ticket))));
        head.extensions.insert(Handled { upgrade, ..Handled::default() });
        ShutdownBody::new(body, None)
    }

    #[inline(never)]
    fn track_stream<B: Body>(
        &mut self,
        layer: &ShutdownLayer,
        head: &mut Parts,
        source: B,
        format: &dyn Format,
        permit: Lender,
        is_refused: bool,
    ) -> ShutdownBody<B> {
        let (settings, scope) = (&layer.0, layer.scope());
        let refuses_by_ending = format.refuses_by_ending(&self.request);
        let can_end_at_once = refuses_by_ending || self.request.watches_health;
        if !can_end_at_once && permit.is_closed() {
            return self.reply_or_refuse(layer, head, source, format, permit);
        }
        let permit = permit.into_ticket();
        // To its client, a stream that is closed before its head is no different from a refused one.
        let is_refusal = is_refused || (refuses_by_ending && permit.is_closed());

        // A handler that has chosen an ending has counted the refusal of its own stream.
        let refusal = is_refused.then(|| match self.handler_chose_ending {
            true => scope.error(Reason::Refused),
            false => scope.refuse(),
        });
        let source = (!is_refused || self.handler_chose_ending).then_some(source);
        let own = if is_refused {
            self.log_refusal(layer);
            permit.retire();
            Own::None
        } else if self.request.watches_health {
            permit.retire();
            Own::UntilStopped(settings.manager.closed())
        } else {
            let method = self.path.take().map(|path| (settings.streaming_methods.clone(), path));
            Own::Request(permit, method.filter(|_| format.has_calls()))
        };

        let delivery = Delivery::new(scope);
        delivery.fill_in(&self.request, settings.ending.as_ref());
        let tickets = Tickets::new(own, settings.site, self.handler_chose_ending);
        let scanner = scanner(format, &mut head.headers, source.is_some());
        let stages = (settings.announces && !is_refused).then(|| settings.manager.stages());
        if !(settings.is_served && self.is_outermost) {
            let delivery = Some(delivery.clone());
            head.extensions.insert(Handled { delivery, is_refusal, upgrade: None });
        }
        let streaming = Streaming::new(scanner, delivery, tickets, stages);
        ShutdownBody::streaming(source, streaming, refusal).refusal_if(is_refusal)
    }

    /// Once closing has begun, a stream is refused in place of its head, which clients retry. Only
    /// a call's single reply still goes out.
    #[cold]
    fn reply_or_refuse<B: Body>(
        &self,
        layer: &ShutdownLayer,
        head: &mut Parts,
        source: B,
        format: &dyn Format,
        permit: Lender,
    ) -> ShutdownBody<B> {
        let scanner = format::scanner(format, &head.headers);
        let Some(frames) = read_reply(source, scanner, &self.request) else {
            permit.into_ticket().retire();
            return self.refuse(layer, head);
        };
        ShutdownBody::buffered(frames, Some(InFlight::Request(permit)))
    }

    /// What only the outermost layer does, since only it sees the response as it will be sent.
    #[inline]
    fn finish<B: Body>(&self, layer: &ShutdownLayer, head: &mut Parts, body: &mut ShutdownBody<B>) {
        if self.is_outermost {
            body.guard_chunks(self.is_http1);
            if self.is_http1 && layer.scope().stage() != Stage::Running {
                self.end_keep_alive(head, body);
            }
        }
    }

    /// Not on a chunked body that may break: with `Connection: close`, Node's fetch would take it for
    /// complete. A refused event stream needs it, or its client would retry on this connection for
    /// as long as we drain, and never reach another server.
    #[cold]
    fn end_keep_alive<B: Body>(&self, head: &mut Parts, body: &ShutdownBody<B>) {
        let has_length = body.has_length() || head.headers.contains_key(CONTENT_LENGTH);
        let is_clean_refusal = match body.in_flight() {
            Some(InFlight::Stream(holder)) if body.is_refusal() => {
                format::refuses_cleanly(&head.headers, &self.request, holder.delivery.ending())
            }
            _ => false,
        };
        if (has_length || is_clean_refusal) && head.status != StatusCode::SWITCHING_PROTOCOLS {
            head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }
}

pub(crate) fn log_refusal(scope: &Scope, path: Option<&str>) {
    let (name, stage) = (&scope.policy().name, scope.stage());
    contain(|| tracing::debug!(scope = ?name, %stage, path, "refused a request"));
}

/// A response that has lost its source is sent uncompressed, so that it can take an ending.
fn scanner(format: &dyn Format, headers: &mut HeaderMap, has_source: bool) -> Box<dyn Scanner> {
    if !has_source {
        headers.remove(CONTENT_ENCODING);
    }
    format::scanner(format, headers)
}

/// The frames of a single reply that is ready, or `None` if the body is anything else.
fn read_reply<B: Body>(
    source: B,
    mut scanner: Box<dyn Scanner>,
    request: &RequestInfo,
) -> Option<VecDeque<Frame<Bytes>>> {
    let (mut source, mut frames) = (pin!(source), VecDeque::new());
    while scanner.may_be_one_reply() && frames.len() < MOST_FRAMES_IN_A_REPLY {
        let next = std::future::poll_fn(|cx| source.as_mut().poll_frame(cx));
        let Some(frame) = unconstrained(next).now_or_never()? else { return Some(frames) };
        let mut frame = frame.ok()?.map_data(|mut data| data.copy_to_bytes(data.remaining()));
        let is_last = frame.data_mut().map(|chunk| scanner.scan(chunk, request)).is_none();
        frames.push_back(frame);
        if is_last {
            return Some(frames);
        }
    }
    None
}

/// Tracks a handler's stream with no layer. A layer further out still supplies its settings.
#[cfg(feature = "axum")]
pub(crate) fn track_by_hand<B>(
    response: Response<B>,
    scope: &Scope,
    admission: Result<Ticket, crate::ShutdownInProgress>,
    site: crate::registry::Site,
) -> Response<ShutdownBody<B>> {
    let (mut head, source) = response.into_parts();
    let (own, source, refusal) = match admission {
        Ok(ticket) => (Own::Stream(ticket), Some(source), None),
        Err(error) => {
            log_refusal(scope, None);
            (Own::None, None, Some(error))
        }
    };
    let format = format::of_content(&head.headers);
    let scanner = scanner(format, &mut head.headers, source.is_some());
    let delivery = Delivery::new(scope);
    let handled = Handled { delivery: Some(delivery.clone()), ..Handled::default() };
    head.extensions.insert(Handled { is_refusal: refusal.is_some(), ..handled });
    let streaming = Streaming::new(scanner, delivery, Tickets::new(own, site, false), None);
    Response::from_parts(head, ShutdownBody::streaming(source, streaming, refusal))
}
