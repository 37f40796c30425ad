//! Gives a request its record, and decides whether its handler runs.

use std::mem;
use std::sync::Weak;

use http::Request;
use http::request::Parts;

use super::record::{Record, Transport};
use super::response::Exchange;
use super::settings::{ShutdownLayer, Verdict};
use crate::http::format::{self, Client};
use crate::registry::{Kind, Reason};
use crate::scope::{Admission, Ticket};
use crate::stream::{Marker, Permit};

/// Also returns whether the handler should run.
pub(super) fn admit<B>(
    layer: &ShutdownLayer,
    request: &mut Request<B>,
    transport: Option<Weak<dyn Transport>>,
) -> (Exchange, bool) {
    let (scope, site) = (layer.scope(), layer.0.site);
    // A request is admitted until closing begins. After that it is still served, with a ticket that
    // is closed already, since only its response can tell whether it is a stream.
    let ticket = || {
        Ticket::admit(scope, Admission::StartedBy(scope), Kind::Permit, site)
            .unwrap_or_else(|| Ticket::refused(scope, site))
    };

    let outer = request.extensions().get::<Permit>().and_then(|it| Record::handling(it.work()));
    let is_outermost = outer.is_none();
    let record = outer.unwrap_or_else(|| {
        let can_reset = transport.as_ref().and_then(Weak::upgrade).is_some_and(|it| it.can_reset());
        let record = Record::new(ticket(), site, Client::of(request, can_reset), transport);
        let (marker, permit) = Marker::with_permit(&record.work);
        request.extensions_mut().insert(marker);
        request.extensions_mut().insert(permit);
        record
    });
    if !is_outermost && record.work.scope() != *scope {
        record.work.move_to(ticket());
    }
    if let Some(ending) = layer.0.ending.clone() {
        let outer_choice = record.state.lock().ending.replace(ending);
        drop(outer_choice);
    }

    let stage = scope.stage();
    let is_refused = !stage.is_open() && is_refused(layer, request, &record.client);
    if is_refused {
        record.state.lock().is_refused = true;
        record.work.close(scope.error(Reason::Refused));
    }
    // A browser can read the refusal of its events only if it has the handler's CORS headers.
    let runs_handler = !is_refused || record.client.asks_for_events;
    let path = (!stage.is_open()).then(|| request.uri().path().into());
    let exchange =
        Exchange { layer: layer.clone(), record, is_outermost, version: request.version(), path };
    (exchange, runs_handler)
}

fn is_refused<B>(layer: &ShutdownLayer, request: &mut Request<B>, client: &Client) -> bool {
    // A browser treats a refused preflight as a ban, and an EventSource then gives up for good.
    if format::is_preflight(request) {
        return false;
    }
    match layer.0.predicate.as_ref().map_or(Verdict::Usual, |it| with_head(request, &**it)) {
        Verdict::Usual => {
            !layer.scope().status().has_started && !format::is_probe(request.uri().path(), client)
        }
        Verdict::Serve => false,
        Verdict::Refuse => true,
    }
}

/// A request does not lend out its head, so this moves the head's contents out and back.
fn with_head<B, T>(request: &mut Request<B>, read: impl FnOnce(&Parts) -> T) -> T {
    let (mut head, ()) = Request::default().into_parts();
    (head.method, head.uri) = (request.method().clone(), request.uri().clone());
    head.version = request.version();
    head.headers = mem::take(request.headers_mut());
    head.extensions = mem::take(request.extensions_mut());
    let output = read(&head);
    (*request.headers_mut(), *request.extensions_mut()) = (head.headers, head.extensions);
    output
}
