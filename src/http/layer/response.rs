//! Decides what kind of response a handler gave, and tracks or refuses it.

use std::collections::VecDeque;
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
use super::streaming::Streaming;
use super::tickets::{Own, Tickets};
use super::{ShutdownBody, ShutdownLayer};
use crate::http::format::{self, Format, RequestInfo, Scanner};
use crate::registry::{Outcome, contain};
use crate::scope::{Kind, Scope, Ticket};
use crate::stream::SharedTicket;
use crate::sync::Mutex;
use crate::{Reason, Stage};

/// A reply that is ready comes in a chunk or two. This only bounds a body of endless empty ones.
const MOST_FRAMES_IN_A_REPLY: usize = 4096;

/// One request, on its way through a layer.
pub(super) struct Exchange {
    pub(super) layer: ShutdownLayer,
    pub(super) request: RequestInfo,
    /// Kept only for a call, and for a request that may be refused.
    pub(super) path: Option<PathAndQuery>,
    pub(super) allowed: Allowed,
    pub(super) is_outermost: bool,
    pub(super) is_http1: bool,
    pub(super) handler_chose_ending: bool,
}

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

type Tracked<B> = Response<ShutdownBody<B>>;

impl Exchange {
    #[inline]
    pub(super) fn respond<B: Body>(
        self,
        response: Response<B>,
        permit: Arc<SharedTicket>,
    ) -> Tracked<B> {
        // A response of known length ends by itself, and one that failed has no stream to end.
        let may_stream =
            response.body().size_hint().exact().is_none() && response.status() == StatusCode::OK;
        let declared = &self.layer.0.declared;
        let format = may_stream
            .then(|| format::of_response(response.headers(), &self.request, declared))
            .flatten();
        let is_refused_by_ending = self.allowed != Allowed::Everything
            && format.is_some_and(|format| format.refuses_by_ending(&self.request));

        if self.allowed == Allowed::HeadOnly && !is_refused_by_ending {
            permit.retire();
            self.refuse(Some(response.headers()))
        } else if let Some(handled) = response.extensions().get::<Handled>().cloned() {
            permit.retire();
            self.pass_on(response, &handled)
        } else if let Some(format) = format {
            self.track_stream(response, format, permit, is_refused_by_ending)
        } else if format::is_upgrade_to_stream(&response) {
            self.track_upgrade(response, permit)
        } else {
            self.finish(response.map(|body| ShutdownBody::new(body, InFlight::Request(permit))))
        }
    }

    /// A refusal in place of the response. `replaced` are the handler's headers, if it has run.
    #[cold]
    pub(super) fn refuse<B: Body>(self, replaced: Option<&HeaderMap>) -> Tracked<B> {
        let scope = self.layer.scope();
        let (mut head, text) =
            format::refusal(&self.request, &scope.refuse(), scope.stage()).into_parts();
        // Without these, a browser would hide the refusal from the page.
        for (name, value) in replaced.into_iter().flatten() {
            if name == VARY || name.as_str().starts_with("access-control-") {
                head.headers.append(name, value.clone());
            }
        }
        self.log_refusal();
        head.extensions.insert(Handled { is_refusal: true, ..Handled::default() });
        let text = Some(text).filter(|text| !text.is_empty()).map(Frame::data);
        let body = ShutdownBody::buffered(text.into_iter().collect(), None).refusal_if(true);
        self.finish(Response::from_parts(head, body))
    }

    fn log_refusal(&self) {
        log_refusal(self.layer.scope(), self.path.as_ref().map(PathAndQuery::path));
    }

    fn pass_on<B: Body>(self, response: Response<B>, handled: &Handled) -> Tracked<B> {
        let in_flight = handled.delivery.as_ref().map(|delivery| {
            delivery.fill_in(&self.request, self.layer.0.ending.as_ref());
            InFlight::stream(delivery)
        });
        let body = |body| ShutdownBody::new(body, in_flight).refusal_if(handled.is_refusal);
        self.finish(response.map(body))
    }

    fn track_upgrade<B: Body>(
        self,
        mut response: Response<B>,
        permit: Arc<SharedTicket>,
    ) -> Tracked<B> {
        let ticket = (!permit.is_closed()).then(|| permit.child(Kind::Stream, self.layer.0.site));
        permit.retire();
        let Some(Ok(mut ticket)) = ticket else { return self.refuse(Some(response.headers())) };
        ticket.set_outcome(Outcome::Finished);
        let upgrade = Some(Arc::new(Mutex::new(Some(ticket))));
        response.extensions_mut().insert(Handled { upgrade, ..Handled::default() });
        self.finish(response.map(|body| ShutdownBody::new(body, None)))
    }

    fn track_stream<B: Body>(
        mut self,
        response: Response<B>,
        format: &dyn Format,
        permit: Arc<SharedTicket>,
        is_refused: bool,
    ) -> Tracked<B> {
        let (mut head, source) = response.into_parts();
        let (settings, scope) = (&self.layer.0, self.layer.scope());
        let can_end_at_once =
            format.refuses_by_ending(&self.request) || self.request.watches_health;
        if permit.is_closed() && !can_end_at_once {
            return self.reply_or_refuse(head, source, format, permit);
        }

        // A handler that has chosen an ending has counted the refusal of its own stream.
        let refusal = is_refused.then(|| match self.handler_chose_ending {
            true => scope.error(Reason::Refused),
            false => scope.refuse(),
        });
        let source = (!is_refused || self.handler_chose_ending).then_some(source);
        let own = if is_refused {
            self.log_refusal();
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
            head.extensions.insert(Handled { delivery, is_refusal: is_refused, upgrade: None });
        }
        let streaming = Streaming::new(scanner, delivery, tickets, stages);
        let body = ShutdownBody::streaming(source, streaming, refusal);
        self.finish(Response::from_parts(head, body))
    }

    /// Once closing has begun, a stream is refused in place of its head, which clients retry. Only
    /// a call's single reply still goes out.
    #[cold]
    fn reply_or_refuse<B: Body>(
        self,
        head: Parts,
        source: B,
        format: &dyn Format,
        permit: Arc<SharedTicket>,
    ) -> Tracked<B> {
        let scanner = format::scanner(format, &head.headers);
        let Some(frames) = read_reply(source, scanner, &self.request) else {
            permit.retire();
            return self.refuse(Some(&head.headers));
        };
        let body = ShutdownBody::buffered(frames, Some(InFlight::Request(permit)));
        self.finish(Response::from_parts(head, body))
    }

    /// What only the outermost layer does, since only it sees the response as it will be sent.
    #[inline]
    fn finish<B: Body>(&self, mut response: Tracked<B>) -> Tracked<B> {
        if self.is_outermost {
            response.body_mut().guard_chunks(self.is_http1);
            if self.is_http1 && self.layer.scope().stage() != Stage::Running {
                end_keep_alive(&mut response);
            }
        }
        response
    }
}

pub(crate) fn log_refusal(scope: &Scope, path: Option<&str>) {
    let (name, stage) = (&scope.policy().name, scope.stage());
    contain(|| tracing::debug!(scope = ?name, %stage, path, "refused a request"));
}

/// Only with a known length: Node's fetch takes a chunked body that says `Connection: close` for
/// complete however it ends.
#[cold]
fn end_keep_alive<B: Body>(response: &mut Tracked<B>) {
    let has_length =
        response.body().has_length() || response.headers().contains_key(CONTENT_LENGTH);
    if has_length && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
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
) -> Tracked<B> {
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
