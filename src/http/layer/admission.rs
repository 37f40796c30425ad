//! Gives a request its record, and decides whether its handler runs.

use std::mem;
use std::sync::{LazyLock, Weak};

use http::request::Parts;
use http::{Extensions, Request};

use super::record::{Name, Record, Transport};
use super::response::Exchange;
use super::settings::{ShutdownLayer, Verdict};
use crate::http::format::{self, Client};
use crate::registry::Kind;
use crate::scope::{Admission, Scope, Ticket};
use crate::stream::Permit;

/// The connection of ours that a request has come on.
pub(crate) struct Connection {
    pub(crate) transport: Weak<dyn Transport>,
    /// Whether it can end with a reset, which its client cannot take for a clean end.
    pub(crate) can_reset: bool,
}

/// What becomes of a request's handler.
#[derive(Clone, Copy)]
pub(super) enum Decision {
    Run,
    /// A lifecycle is starting, and what the handler needs may not be there yet.
    RunAfterTheStart,
    Refuse,
}

pub(super) fn admit<B>(
    layer: &ShutdownLayer,
    request: &mut Request<B>,
    connection: Option<Connection>,
) -> (Exchange, Decision) {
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

    let permit = request.extensions().get::<Permit>();
    let outer = permit.and_then(|permit| Record::if_handling(permit.work().clone()));
    let is_outermost = outer.is_none();
    let record = outer.unwrap_or_else(|| {
        let client = Client::of(request, connection.as_ref().is_some_and(|it| it.can_reset));
        let name = Name::of(request, client.is_call());
        let transport = connection.map(|it| it.transport);
        let (record, marker, permit) = Record::new(ticket(), site, client, name, transport);
        make_room(request.extensions_mut());
        request.extensions_mut().insert(marker);
        request.extensions_mut().insert(permit);
        record
    });
    if !is_outermost && record.scope() != *scope {
        record.move_to(ticket());
    }
    if let Some(ending) = layer.0.ending.clone() {
        record.choose_ending(ending);
    }
    let decision = match scope.stage().is_open() {
        true => Decision::Run,
        false => decide_while_closed(layer, scope, request, &record),
    };
    (Exchange { layer: layer.clone(), record, is_outermost }, decision)
}

/// A new map has room for three extensions, and with those of a router it would have to grow. There is no
/// way to reserve room, but a clone has as much as its original.
fn make_room(extensions: &mut Extensions) {
    static ROOMY: LazyLock<Extensions> = LazyLock::new(|| {
        let mut extensions = Extensions::new();
        extensions.insert(0_u8);
        extensions.insert(0_u16);
        extensions.insert(0_u32);
        extensions.insert(0_u64);
        extensions.clear();
        extensions
    });
    if extensions.is_empty() {
        *extensions = ROOMY.clone();
    }
}

#[cold]
fn decide_while_closed<B>(
    layer: &ShutdownLayer,
    scope: &Scope,
    request: &mut Request<B>,
    record: &Record,
) -> Decision {
    let verdict = match &layer.0.predicate {
        // A browser treats a refused preflight as a ban, and an EventSource then gives up for good.
        Some(predicate) if !format::is_preflight(request) => with_head(request, &**predicate),
        _ => Verdict::Usual,
    };
    match verdict {
        Verdict::Serve => return Decision::Run,
        Verdict::Usual => {}
        Verdict::Refuse => {
            record.refuse(Ticket::refused(scope, layer.0.site));
            // A browser can read the refusal of its events only if it has the handler's CORS headers.
            if !record.client().asks_for_events {
                return Decision::Refuse;
            }
        }
    }
    match scope.status().has_started || format::is_probe(request) {
        true => Decision::Run,
        false => Decision::RunAfterTheStart,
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
