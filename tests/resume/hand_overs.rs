//! Where a resuming stream opens again. The clock is paused.
//!
//! Few of these streams last a second, so most hand-overs take the least wait, which is 100 ms.

use crate::script::{Answer::*, *};

async fn following(answers: Vec<Answer>) -> (String, String) {
    let (stream, openings) = scripted(answers);
    (read(stream.follow_hand_over(|_| true).max_retries(0)).await, openings.list())
}

#[tokio::test(start_paused = true)]
async fn an_address_is_followed_only_if_the_user_allows_it() {
    let answers = || [Gives(1, shutdown(500, "x")), Gives(1, shutdown(500, "b")), Finishes(1)];
    let (stream, openings) = scripted(answers());
    assert_eq!(read(stream).await, "1, 2, 3");
    assert_eq!(openings.list(), "first at 0, first at 500, first at 1000");

    let (stream, openings) = scripted(answers());
    assert_eq!(read(stream.follow_hand_over(|address| address == "b")).await, "1, 2, 3");
    assert_eq!(openings.list(), "first at 0, first at 500, b at 600");
}

#[tokio::test(start_paused = true)]
async fn however_the_address_fails_the_first_is_tried_after_its_hint() {
    for (failure, back_at) in [
        (Fails(broken()), 600),
        (Gives(0, broken()), 600),
        (Fails("invalid URI".into()), 600),
        (Fails(shutdown(700, "")), 800),
        (Hangs, 10_600),
    ] {
        let (items, openings) =
            following(vec![Gives(1, shutdown(500, "b")), failure, Finishes(1)]).await;
        assert_eq!(items, "1, 2");
        assert_eq!(openings, format!("first at 0, b at 100, first at {back_at}"));
    }
}

#[tokio::test(start_paused = true)]
async fn it_stays_with_the_new_address_for_as_long_as_that_works() {
    let (items, openings) = following(vec![
        Gives(1, shutdown(500, "b")),
        Gives(1, shutdown(200, "")),
        Idles(5000, shutdown(200, "")),
        Fails(broken()),
        Finishes(1),
    ])
    .await;
    assert_eq!(items, "1, 2, 3");
    assert_eq!(openings, "first at 0, b at 100, b at 300, b at 5500, first at 5600");
}

#[tokio::test(start_paused = true)]
async fn servers_that_name_each_other_do_not_make_it_spin() {
    let refusals = ["b", "c", "b", "c", "b"].map(|address| Fails(shutdown(500, address)));
    let (items, openings) = following(refusals.into_iter().chain([Finishes(1)]).collect()).await;
    assert_eq!(items, "1");
    assert_eq!(openings, "first at 0, b at 100, c at 200, b at 300, first at 800, b at 900");
}

#[tokio::test(start_paused = true)]
async fn servers_that_work_may_hand_over_any_number_of_times() {
    let servers = ["b", "c", "d", "e"].map(|address| Gives(1, shutdown(500, address)));
    let (items, openings) = following(servers.into_iter().chain([Finishes(1)]).collect()).await;
    assert_eq!(items, "1, 2, 3, 4, 5");
    assert_eq!(openings, "first at 0, b at 100, c at 200, d at 300, e at 400");
}
