//! Tests of what is prefetched, and of when a prefetched reply goes stale.

use super::*;
use crate::prefetch::{MAX_REMEMBERED, Prefetcher, ReplyCache};

const STEP: Request = Request::Proceed { motion: Motion::Step };

/// A prefetcher that a slow test machine cannot cut short.
fn patient_prefetcher() -> Prefetcher {
    Prefetcher::new(Duration::MAX)
}

fn cached_value(cache: &ReplyCache, text: &str) -> Option<String> {
    cache.get(&evaluate(text)).map(|reply| match reply {
        Reply::Evaluate(value) => value.unwrap(),
        other => panic!("unexpected reply {other:?}"),
    })
}

#[test]
fn a_request_is_prefetched_for_two_stops() {
    let mut cache = ReplyCache::default();
    cache.remember(&evaluate("i"));
    cache.remember(&evaluate("i"));
    cache.remember(&Request::Print { text: "i++".into(), letter: None });
    cache.remember(&Request::ReadMemory { address: 0, size: 1 << 20 });
    // Selecting a frame is no new stop.
    assert_eq!(cache.requests_to_prefetch(&Request::SelectFrame { index: 1 }), [evaluate("i")]);
    assert_eq!(cache.requests_to_prefetch(&STEP), [evaluate("i")]);
    assert_eq!(cache.requests_to_prefetch(&STEP), [evaluate("i")]);
    assert_eq!(cache.requests_to_prefetch(&STEP), []);
}

#[test]
fn only_so_many_requests_are_remembered() {
    let mut cache = ReplyCache::default();
    (0..2 * MAX_REMEMBERED).for_each(|number| cache.remember(&evaluate(&number.to_string())));
    assert_eq!(cache.requests_to_prefetch(&STEP).len(), MAX_REMEMBERED);
}

#[test]
fn a_change_replaces_keeps_or_drops_each_cached_reply() {
    let mut session = FakeSession::default();
    let mut prefetcher = patient_prefetcher();
    let mut cache = ReplyCache::default();
    cache.replace(prefetcher.prefetch(&mut session, ["steps", "same", "dropped"].map(evaluate).into()));
    assert_eq!(cached_value(&cache, "steps").unwrap(), "0");

    session.proceed(Motion::Step).unwrap();
    let prefetched = prefetcher.prefetch(&mut session, ["steps", "same"].map(evaluate).into());
    let sent: Vec<_> = prefetched.iter().filter(|(_, reply)| reply.is_some()).map(|(request, _)| request).collect();
    assert_eq!(sent, [&evaluate("steps")]);
    cache.replace(prefetched);
    assert_eq!(cached_value(&cache, "steps").unwrap(), "1");
    assert_eq!(cached_value(&cache, "same").unwrap(), "same");
    assert_eq!(cached_value(&cache, "dropped"), None);

    // The client has forgotten this reply, so it must be sent again although it is unchanged.
    cache.replace(prefetcher.prefetch(&mut session, vec![evaluate("dropped")]));
    assert_eq!(cached_value(&cache, "dropped").unwrap(), "dropped");
}

#[test]
fn nothing_is_prefetched_that_could_change_the_program() {
    let mut session = FakeSession { is_on_host: true, ..FakeSession::default() };
    let harmful = [STEP, Request::Kill {}, evaluate("launch()"), Request::SelectThread { thread: None }];
    patient_prefetcher().prefetch(&mut session, [&harmful[..], &[Request::Kernels {}]].concat());
    let made = session.requests.borrow();
    assert!(made.contains(&Request::Kernels {}));
    assert!(!harmful.iter().any(|request| made.contains(request)), "{made:?}");
}

#[test]
fn the_setup_is_prefetched_even_when_time_is_up() {
    let mut cache = ReplyCache::default();
    cache.replace(Prefetcher::new(Duration::ZERO).prefetch(&mut FakeSession::default(), vec![evaluate("i")]));
    assert!(cache.get(&Request::Settings {}).is_some());
    assert!(cache.get(&Request::Breakpoints {}).is_some());
    assert_eq!(cached_value(&cache, "i"), None);
}
