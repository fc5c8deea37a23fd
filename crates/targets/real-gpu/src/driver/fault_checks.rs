//! Decides when to halt the GPU and check for a fault that raised no event.
//!
//! A check is due whenever the program has waited for the GPU. A halt takes milliseconds and a program may wait
//! thousands of times a second, so checks get only a share of the time. A check that exceeds the share is put off until
//! it fits.

use std::time::{Duration, Instant};

/// Checks may take this long in all before their share applies.
const BURST: Duration = Duration::from_secs(1);
/// After the burst, checks take one part in this many of the time.
const TIME_SHARE: u32 = 10;

pub struct FaultCheckBudget {
    pub is_due: bool,
    /// The moment by which the checks so far will be within their share.
    repaid_at: Instant,
    began_at: Option<Instant>,
}

impl FaultCheckBudget {
    pub fn new(now: Instant) -> FaultCheckBudget {
        FaultCheckBudget { is_due: false, repaid_at: now, began_at: None }
    }

    pub fn can_afford(&self, now: Instant) -> bool {
        self.repaid_at < now + BURST * TIME_SHARE
    }

    pub fn begin(&mut self, now: Instant) {
        self.is_due = false;
        self.began_at = Some(now);
    }

    pub fn end(&mut self, now: Instant) {
        if let Some(began_at) = self.began_at.take() {
            // A check that took longer than the burst found a breakpoint, so the time was the user's.
            self.repaid_at = self.repaid_at.max(began_at) + (now - began_at).min(BURST) * TIME_SHARE;
        }
    }
}

#[cfg(test)]
#[test]
fn checks_are_all_made_at_first_and_then_take_their_share() {
    const CHECK: Duration = Duration::from_millis(20);
    let start = Instant::now();
    let mut now = start;
    let mut fault_checks = FaultCheckBudget::new(start);
    // This records whether a check was made, for each wait of a program that waits every millisecond.
    let mut made = Vec::new();
    while now < start + Duration::from_secs(100) {
        now += Duration::from_millis(1);
        if *made.push_mut(fault_checks.can_afford(now)) {
            fault_checks.begin(now);
            now += CHECK;
            fault_checks.end(now);
        }
    }
    assert!(!made[..50].contains(&false));
    let spent = CHECK * made.iter().filter(|&&is_made| is_made).count() as u32;
    assert!((10.0..11.1).contains(&spent.as_secs_f64()), "{spent:?}");
    assert!(made.split(|&is_made| is_made).all(|skipped| skipped.len() < 200));
}
