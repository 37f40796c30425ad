//! Gives a request its record, and decides whether its handler runs.

use std::mem;
use std::sync::Weak;

use http::Request;
use http::request::Parts;

use super::name::Name;
use super::record::{Record, Transport};
use super::response::Exchange;
use super::settings::{ShutdownLayer, Verdict};
use crate::http::format::{self, Client};
use crate::registry::Kind;
use crate::scope::{Admission, Scope, Ticket};
use crate::stream::{Marker, Permit};

/// Also returns whether the handler should run.
pub(super) fn admit<B>(
    layer: &ShutdownLayer,
    request: &mut Request<B>,
    transport: Option<Weak<dyn Transport>>,
) -> (Exchange, bool) {
    // An endless scope would refuse a probe or a preflight that is not answered at once.
    let select = layer.0.select.as_ref();
    let select = select.filter(|_| !format::is_probe(request) && !format::is_preflight(request));
    let chosen = select.and_then(|select| with_head(request, &**select));
    let (scope, site) = (chosen.as_ref().unwrap_or(&layer.0.manager).as_scope(), layer.0.site);
    // A request is admitted until closing begins. After that it is still served, with a ticket that
    // is closed already, since only its response can tell whether it is a stream.
    let ticket = || {
        Ticket::admit(scope, Admission::StartedBy(scope), Kind::Permit, site)
            .unwrap_or_else(|| Ticket::refused(scope, site))
    };

    let outer = request.extensions().get::<Permit>().and_then(|it| Record::handling(it.work()));
    let is_outermost = outer.is_none();
    let record = outer.unwrap_or_else(|| {
        let can_reset = || transport.iter().filter_map(Weak::upgrade).any(|it| it.can_reset());
        let client = Client::of(request, can_reset);
        let name = Name::of(request, client.is_call());
        let record = Record::new(ticket(), site, client, name, transport);
        let (marker, permit) = Marker::with_permit(&record.work);
        request.extensions_mut().insert(marker);
        request.extensions_mut().insert(permit);
        record
    });
    if !is_outermost && record.work.scope() != *scope {
        record.move_to(ticket());
    }
    if let Some(ending) = layer.0.ending.clone() {
        let outer_choice = record.state.lock().ending.replace(ending);
        drop(outer_choice);
    }

    let is_refused = !scope.stage().is_open() && is_refused(layer, scope, request);
    if is_refused {
        record.state.lock().is_refused = true;
        record.work.move_to(Ticket::refused(scope, site));
    }
    // A browser can read the refusal of its events only if it has the handler's CORS headers.
    let runs_handler = !is_refused || record.client.asks_for_events;
    (Exchange { layer: layer.clone(), record, is_outermost }, runs_handler)
}

fn is_refused<B>(layer: &ShutdownLayer, scope: &Scope, request: &mut Request<B>) -> bool {
    // A browser treats a refused preflight as a ban, and an EventSource then gives up for good.
    if format::is_preflight(request) {
        return false;
    }
    match layer.0.predicate.as_ref().map_or(Verdict::Usual, |it| with_head(request, &**it)) {
        Verdict::Usual => !scope.status().has_started && !format::is_probe(request),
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
