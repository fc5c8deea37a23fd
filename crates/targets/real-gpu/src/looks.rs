//! When to halt the GPU and look for a fault that raised no event.
//!
//! A look is due whenever the program has waited for the GPU. A halt takes milliseconds and a program may wait thousands
//! of times a second, so looks get only a share of the time. One that does not fit is made as soon as it does.

use std::time::{Duration, Instant};

/// Looks may take this long before their share applies.
const BURST: Duration = Duration::from_secs(1);
/// Beyond that, they take one part of the time in this many.
const SHARE: u32 = 10;

pub struct Looks {
    pub is_due: bool,
    /// When the time that looks have taken will have been made up for.
    repaid_at: Instant,
    began_at: Option<Instant>,
}

impl Looks {
    pub fn new(now: Instant) -> Looks {
        Looks { is_due: false, repaid_at: now, began_at: None }
    }

    pub fn can_afford(&self, now: Instant) -> bool {
        self.repaid_at < now + BURST * SHARE
    }

    pub fn begin(&mut self, now: Instant) {
        self.is_due = false;
        self.began_at = Some(now);
    }

    pub fn end(&mut self, now: Instant) {
        if let Some(began_at) = self.began_at.take() {
            // A look that took longer found a breakpoint, and the user has spent the time.
            self.repaid_at = self.repaid_at.max(began_at) + (now - began_at).min(BURST) * SHARE;
        }
    }
}

#[cfg(test)]
#[test]
fn looks_are_all_made_at_first_and_then_take_their_share() {
    const LOOK: Duration = Duration::from_millis(20);
    let start = Instant::now();
    let mut now = start;
    let mut looks = Looks::new(start);
    // Whether a look was made, for each wait of a program that waits every millisecond.
    let mut made = Vec::new();
    while now < start + Duration::from_secs(100) {
        now += Duration::from_millis(1);
        if *made.push_mut(looks.can_afford(now)) {
            looks.begin(now);
            now += LOOK;
            looks.end(now);
        }
    }
    assert!(!made[..50].contains(&false));
    let spent = LOOK * made.iter().filter(|&&is_made| is_made).count() as u32;
    assert!((10.0..11.1).contains(&spent.as_secs_f64()), "{spent:?}");
    assert!(made.split(|&is_made| is_made).all(|skipped| skipped.len() < 200));
}
