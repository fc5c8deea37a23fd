//! Prefetching, which makes a stop cost one round trip on a slow link.
//!
//! The reply to a request that changes the session brings the replies to the requests that are likely to follow: those
//! that every front end makes at a stop, and those that this one made at its last two stops, such as its watches.

use crate::debugger::{Debugger, Reply, Request, RequestEffect, dispatch};
use crate::framing::encode;
use crate::message::Prefetched;
use std::collections::hash_map::{Entry, HashMap};
use std::mem::take;
use std::time::{Duration, Instant};

/// The effects of the requests that the server may repeat unasked.
const PREFETCHABLE: [RequestEffect; 2] = [RequestEffect::Prefetchable, RequestEffect::Evaluates];
/// How many of the requests at one stop the client remembers.
pub const MAX_REMEMBERED: usize = 256;
/// How many frames editors ask for at first.
const FIRST_FRAMES: usize = 20;

/// The client's side: the replies that are valid until the session next changes, and the requests to prefetch then.
#[derive(Default)]
pub struct ReplyCache {
    replies: HashMap<Request, Reply>,
    made_at_this_stop: Vec<Request>,
    made_at_last_stop: Vec<Request>,
}

impl ReplyCache {
    pub fn get(&self, request: &Request) -> Option<Reply> {
        self.replies.get(request).cloned()
    }

    /// Notes that the front end has made a request, which it may make again at the next stop.
    pub fn remember(&mut self, request: &Request) {
        let made = &mut self.made_at_this_stop;
        if PREFETCHABLE.contains(&request.effect()) && made.len() < MAX_REMEMBERED && !made.contains(request) {
            made.push(request.clone());
        }
    }

    /// The requests to prefetch with the reply to `next`.
    pub fn requests_to_prefetch(&mut self, next: &Request) -> Vec<Request> {
        let requests = [&self.made_at_this_stop[..], &self.made_at_last_stop].concat();
        if matches!(next, Request::Proceed { .. }) {
            self.made_at_last_stop = take(&mut self.made_at_this_stop);
        }
        requests
    }

    /// Drops the stale replies, except for those that the server says are unchanged.
    pub fn replace(&mut self, prefetched: Prefetched) {
        let mut stale = take(&mut self.replies);
        for (request, reply) in prefetched {
            if let Some(reply) = reply.or_else(|| stale.remove(&request)) {
                self.replies.insert(request, reply);
            }
        }
    }
}

/// The server's side.
pub struct Prefetcher {
    /// Prefetching ends when it has delayed the reply for this long.
    time_budget: Duration,
    /// What the client has cached, encoded so that it can be compared.
    sent: HashMap<Request, Vec<u8>>,
}

impl Prefetcher {
    pub fn new(time_budget: Duration) -> Prefetcher {
        Prefetcher { time_budget, sent: HashMap::new() }
    }

    /// `wanted` is what the client has asked to have prefetched.
    pub fn prefetch(&mut self, session: &mut dyn Debugger, wanted: Vec<Request>) -> Prefetched {
        let began = Instant::now();
        // These are sent however long they take, since a client needs them to restore a lost session.
        let required = [
            Request::Kind {},
            Request::IsRunning {},
            Request::Settings {},
            Request::Breakpoints {},
            Request::Focus {},
            Request::Frame {},
        ];
        let optional = likely_requests(session, wanted).into_iter().take_while(|_| began.elapsed() < self.time_budget);

        let sent_before = take(&mut self.sent);
        let mut prefetched = Prefetched::new();
        for request in required.into_iter().chain(optional) {
            if let Entry::Vacant(entry) = self.sent.entry(request.clone()) {
                let reply = dispatch(session, &request);
                let encoded = encode(&reply);
                let has_changed = sent_before.get(&request) != Some(&encoded);
                prefetched.push((request, has_changed.then_some(reply)));
                entry.insert(encoded);
            }
        }
        prefetched
    }
}

/// The requests to prefetch while there is time, with the most useful first.
fn likely_requests(session: &mut dyn Debugger, wanted: Vec<Request>) -> Vec<Request> {
    let mut requests = Vec::new();
    // Selecting the frame or the thread that is selected already changes nothing.
    requests.extend(session.frame().ok().map(|frame| Request::SelectFrame { index: frame.index }));
    requests.push(Request::HostThreads { attaches: false });
    let is_on_host = session.host_threads(false).is_ok_and(|threads| threads.iter().any(|thread| thread.is_selected));
    if !is_on_host {
        requests.push(Request::SelectThread { thread: None });
    }
    requests.extend([Request::Inferiors {}, Request::FrameCount {}, Request::LaunchStack {}]);
    let is_harmless = |effect| PREFETCHABLE.contains(&effect) && !(is_on_host && effect == RequestEffect::Evaluates);
    requests.extend(wanted.into_iter().filter(|request| is_harmless(request.effect())));
    requests.extend([
        Request::Variables { parameters: false },
        Request::InspectVariables {},
        Request::Backtrace { range: 0..FIRST_FRAMES },
        Request::Variables { parameters: true },
    ]);
    requests
}
