//! Auto traits and `Debug`, which a private field could change unnoticed.

use std::cell::Cell;
use std::error::Error;
use std::fmt::Debug;
use std::marker::PhantomPinned;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::rc::Rc;

use futures::stream::{self, Pending, Repeat};
use stream_shutdown::ending::{Convert, LastItem, Quiet, Wrap};
use stream_shutdown::*;

use crate::support::*;

const fn shareable<T: Send + Sync + Unpin + Debug + 'static>() {}
const fn value<T: Send + Sync + Unpin + Debug + Clone + 'static>() {}
const fn error<T: Error>() {}
const fn unwind_safe<T: UnwindSafe + RefUnwindSafe>() {}
const fn sendable<T: Send + Unpin + Debug>() {}

const _: () = {
    value::<(ShutdownManager, Builder, Permit, Shutdown, ShutdownReport, Counts, Held)>();
    value::<(ShutdownInProgress, ControlError, Reason, Stage, Notice, Ended)>();
    error::<ShutdownInProgress>();
    error::<ControlError>();
    shareable::<(Stages, Revocable<Cell<u8>>, Wrap, Convert, Quiet, LastItem<fn()>)>();
    shareable::<Tracked<Pending<u8>>>();
    unwind_safe::<(ShutdownManager, Shutdown, Permit, Tracked<Pending<u8>>)>();
    sendable::<Activation<'static, u8, u8, BoxError>>();
};

#[cfg(feature = "tower")]
const _: () = {
    value::<(query::QueryLayer<()>, query::QueryService<(), ()>)>();
    shareable::<query::ResponseFuture<std::future::Ready<()>>>();
};

/// Compiles only if the type lacks the trait: otherwise the call is ambiguous.
macro_rules! lacks {
    ($type:ty: $trait:path) => {
        const _: fn() = || {
            trait Ambiguous<A> {
                fn check() {}
            }
            impl<T> Ambiguous<()> for T {}
            impl<T: $trait> Ambiguous<u8> for T {}
            <$type as Ambiguous<_>>::check();
        };
    };
}

lacks!(Tracked<Repeat<Rc<u8>>>: Send);
lacks!(Tracked<Repeat<Cell<u8>>>: Sync);
lacks!(Tracked<PhantomPinned>: Unpin);

const _: fn(&ShutdownManager, &Permit) = |manager, permit| {
    fn detached(_: impl Future + Send + Sync + 'static) {}
    fn borrowing(_: impl Future + Send + Sync) {}
    detached(manager.shutdown());
    detached(manager.released());
    detached(manager.draining());
    borrowing(permit.closed());
    borrowing(permit.draining());
};

#[test]
fn debug_shows_the_state_and_needs_nothing_of_the_source() {
    let manager = ShutdownManager::close_immediately();
    let (mut stream, permit) = (manager.track(source().0), manager.admit().unwrap());
    let debug = |value: &dyn Debug| format!("{value:?}");
    assert_eq!(debug(&manager), r#"ShutdownManager { scope: "root", stage: Running, active: 2 }"#);
    assert_eq!(debug(&permit), r#"Permit { scope: "root", closed: false }"#);
    assert_eq!(debug(&stream), r#"Tracked { state: "open", .. }"#);
    manager.shutdown();
    assert_eq!(debug(&stream), r#"Tracked { state: "closed", .. }"#);
    stream.step();
    assert_eq!(debug(&stream), r#"Tracked { state: "done", .. }"#);
    assert_eq!(debug(&idle(&manager)), r#"Tracked { state: "refused", .. }"#);
    assert_eq!(debug(&manager.track_revocable(source().0)), "Revocable { terminated: false, .. }");
    let activation = manager.activate(7, |_| async { Ok::<_, BoxError>(stream::empty::<u8>()) });
    assert_eq!(debug(&activation), "Activation { key: 7, .. }");
}
