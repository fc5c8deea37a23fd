//! Tests the rules for sectors and wavefronts against what Nsight Compute counted on hardware.

use warpstep_profile::access_cost::MemoryRequest;

#[test]
fn each_pattern_costs_what_it_did_on_hardware() {
    let mut wrong = Vec::new();
    let mut seen = 0;
    for line in include_str!("../../../../tests/hardware/access_patterns.txt").lines().skip(1) {
        let numbers: Vec<i64> = line.split([' ', ':']).filter_map(|word| word.parse().ok()).collect();
        let size = numbers[0];
        let indexes = &numbers[1..33];
        let counters = &numbers[33..37];
        let request = MemoryRequest {
            start: 0,
            offsets: &std::array::from_fn(|lane| (indexes[lane].max(0) * size) as u32),
            lanes: (0..32).filter(|&lane| indexes[lane] >= 0).map(|lane| 1 << lane).sum(),
            size: size as u32,
        };
        let global = request.sectors();
        let shared = request.wavefronts(line.starts_with("load"));
        let ours = [global.actual, global.ideal, shared.actual, shared.actual - shared.ideal].map(|count| count as i64);
        wrong.extend((ours != counters).then(|| format!("{line}\n  but we count {ours:?}")));
        seen += 1;
    }
    assert!(seen > 100 && wrong.is_empty(), "{} of {seen} differ:\n{}", wrong.len(), wrong.join("\n"));
}
