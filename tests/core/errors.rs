//! What the error says, hand-over included.

use std::collections::BTreeSet;

use stream_shutdown::{ControlError, Reason, ShutdownInProgress, ShutdownManager};

use crate::support::*;

fn retrying_in_two_seconds() -> ShutdownManager {
    ShutdownManager::builder().retry_after(secs(2)..=secs(2)).build()
}

#[tokio::test(start_paused = true)]
async fn the_error_says_why_where_and_how_long_to_wait() {
    let manager = retrying_in_two_seconds();
    let mut expired = idle(&manager.scope("old").max_lifetime(ms(1)).build());
    let scope = manager.scope("feed").build();
    let (mut closed, mut forced) = (idle(&scope), idle(&manager));
    pass(ms(1)).await;
    scope.shutdown();
    manager.force();
    let errors = [idle(&scope).error(), closed.error(), forced.error(), expired.error()];
    assert_eq!(
        errors.each_ref().map(ToString::to_string),
        [
            r#"shutdown in progress: refused in scope "feed"; retry in 2.0s"#,
            r#"shutdown in progress: closed in scope "feed"; retry in 2.0s"#,
            r#"shutdown in progress: closed by force in scope "root"; retry in 2.0s"#,
            r#"maximum lifetime reached in scope "old"; retry in 2.0s"#,
        ]
    );
    assert_eq!(
        errors.each_ref().map(|error| error.reason().to_string()),
        ["refused", "closed", "forced", "lifetime_reached"]
    );
    let error = errors[1].clone();
    assert_eq!((error.reason(), error.scope()), (Reason::Closed, "feed"));
    assert_eq!((error.retry_after(), error.hand_over()), (secs(2), None));
    assert_eq!(
        format!("{error:?}"),
        r#"ShutdownInProgress { reason: Closed, scope: "feed", retry_after: 2s, hand_over: None }"#
    );
}

#[test]
fn retry_hints_cover_their_range_whichever_way_round_it_is_given() {
    let builder = ShutdownManager::builder;
    for (builder, seconds) in [
        (builder(), vec![1, 2, 3, 4]),
        (builder().retry_after(secs(7)..=secs(9)), vec![7, 8]),
        (builder().retry_after(secs(9)..=secs(7)), vec![7, 8]),
    ] {
        fastrand::seed(1);
        let manager = builder.build();
        manager.shutdown();
        let hints = (0..500).map(|_| manager.admit().unwrap_err().retry_after().as_secs());
        assert_eq!(Vec::from_iter(hints.collect::<BTreeSet<_>>()), seconds);
    }
}

#[test]
fn the_nearest_hand_over_address_reaches_every_error() {
    let manager = ShutdownManager::close_immediately();
    let (heir, own) = (manager.scope("heir").build(), manager.scope("own").build());
    let mut streams = [&manager, &heir, &own].map(idle);
    own.hand_over("c").unwrap();
    manager.hand_over("b").unwrap();
    manager.shutdown();
    let errors = streams.each_mut().map(|stream| stream.error());
    assert_eq!(errors.each_ref().map(|error| error.hand_over().unwrap()), ["b", "b", "c"]);
    assert_eq!(manager.scope("late").build().admit().unwrap_err().hand_over(), Some("b"));
    own.hand_over("").unwrap();
    assert_eq!(own.admit().unwrap_err().hand_over(), Some("b"));
    manager.hand_over("").unwrap();
    assert_eq!(own.admit().unwrap_err().hand_over(), None);
}

#[test]
fn a_resume_forgets_the_address() {
    let manager = ShutdownManager::close_immediately();
    manager.hand_over("b").unwrap();
    manager.drain();
    manager.resume().unwrap();
    manager.drain();
    assert_eq!(manager.admit().unwrap_err().hand_over(), None);
}

#[test]
fn an_address_over_1024_bytes_changes_nothing() {
    let manager = ShutdownManager::close_immediately();
    let longest = "é".repeat(512);
    manager.hand_over(&longest).unwrap();
    assert_eq!(manager.hand_over(format!("{longest}x")), Err(ControlError::HandOverTooLong));
    manager.shutdown();
    assert_eq!(manager.admit().unwrap_err().hand_over(), Some(&*longest));
}

#[test]
fn names_and_addresses_cannot_break_the_line() {
    let scope = retrying_in_two_seconds().scope("a\nb").build();
    scope.hand_over("é\r\nid: 1").unwrap();
    scope.shutdown();
    assert_eq!(
        scope.admit().unwrap_err().to_string(),
        r#"shutdown in progress: refused in scope "a\nb"; the server stays; retry in 2.0s at "é\r\nid: 1""#
    );
}

#[test]
fn control_errors_name_their_cause() {
    use ControlError::*;
    assert_eq!(
        [ShutDown, ParentDraining, HandOverTooLong].map(|error| error.to_string()),
        [
            "cannot resume: a shutdown has begun, and it is final",
            "cannot resume a scope while its parent drains",
            "the hand-over address is longer than 1024 bytes",
        ]
    );
}

#[test]
fn it_converts_to_an_io_error_that_passes_its_source_on() {
    let manager = ShutdownManager::close_immediately();
    manager.shutdown();
    let error = std::io::Error::from(manager.admit().unwrap_err());
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionAborted);
    assert_eq!(ShutdownInProgress::find(&error).unwrap().reason(), Reason::Refused);
    let source = std::error::Error::source(&error).unwrap();
    let expected = "the server ended the stream on purpose; open it again";
    assert_eq!([source.to_string(), format!("{source:?}")], [expected; 2]);
}

#[tokio::test(start_paused = true)]
async fn the_error_says_whether_the_whole_server_is_going() {
    let manager = retrying_in_two_seconds();
    let scope = manager.scope("feed").build();
    let mut expired = idle(&manager.scope("old").max_lifetime(ms(1)).build());
    pass(ms(1)).await;
    scope.shutdown();
    let reload = scope.admit().unwrap_err();
    assert!(reload.server_stays() && expired.error().server_stays());
    assert!(format!("{reload:?}").ends_with("server_stays: true }"));

    manager.drain();
    assert!(!scope.admit().unwrap_err().server_stays());
    manager.resume().unwrap();
    assert!(scope.admit().unwrap_err().server_stays());
    manager.shutdown();
    assert!(!scope.admit().unwrap_err().server_stays());
}

#[test]
fn an_error_that_is_made_by_hand_has_an_address_unless_it_is_empty() {
    let error = |address| ShutdownInProgress::new(Reason::Closed, "feeds").with_hand_over(address);
    assert_eq!((error("b.example").hand_over(), error("").hand_over()), (Some("b.example"), None));
}
