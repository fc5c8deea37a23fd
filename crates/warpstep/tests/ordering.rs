//! Tests `warpstep check` on mistakes of order: among streams, between the host and the GPU, and around asynchronous
//! instructions. The verdicts come from PTX's memory model and the runtime's manual.

mod support;

use serde_json::Value;
use std::path::Path;
use support::{markers, root, text};

const FLAGS: &str = "-O2 -lineinfo -g -gencode arch=compute_90a,code=[compute_90a,sm_90a]";

/// The kind and line of each finding, notes included.
fn findings(program: &Path, options: &[&str], argument: &str) -> Vec<(String, u64)> {
    let mut command = support::warpstep("check");
    let output = command.args(["--format", "json", "--nan"]).args(options).arg(program).arg(argument).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", text(&output)));
    let all = report["findings"].as_array().unwrap();
    assert!(!all.is_empty() || output.status.success(), "{program:?} {argument} {options:?}: {}", text(&output));
    let line = |finding: &Value| finding["sides"][0]["stack"][0]["line"].as_u64().unwrap_or(0);
    all.iter().map(|finding| (finding["kind"].as_str().unwrap().into(), line(finding))).collect()
}

#[test]
fn each_bug_is_found_at_its_line_and_its_fixed_form_is_clean_on_ten_seeds() {
    for (name, kind) in [
        ("arena_padding", "out-of-bounds"),
        ("async_bias", "race"),
        ("early_gather", "stream-race"),
        ("early_release", "stream-race"),
        ("half_norm", "nan"),
        ("last_block", "race"),
        ("last_block_reader", "weak-order"),
        ("late_join", "stream-race"),
        ("optin_edge", "refused-launch"),
        ("pinned_refill", "host-race"),
        ("squares_proxy", "proxy-fence"),
        ("stage_parity", "race"),
        ("tally_scope", "race"),
        ("wgmma_refill", "race"),
        ("wide_state", "refused-launch"),
    ] {
        let source = format!("tests/programs/bugs/{name}.cu");
        let marked = markers(&source);
        let is_marked = |line| marked.iter().any(|(number, _)| *number == line);
        let [faulty, fixed] = ["", "-DFIXED"].map(|fix| support::program(&source, format!("{FLAGS} {fix}").trim_end()));
        for seed in 0..=10 {
            let options = if seed == 0 { &[][..] } else { &["--seed", &seed.to_string()] };
            let found = findings(&faulty, options, "");
            // On some schedules a race with a free has its bad end.
            let is_expected = |own: &str| own == kind || (name, own) == ("early_release", "use-after-free");
            let is_right = found.iter().any(|(own, line)| is_expected(own) && is_marked(*line));
            assert!(is_right, "{name} {options:?}: {found:?}");
            assert_eq!(findings(&fixed, options, ""), [], "{name} {options:?}");
        }
    }
}

#[test]
fn each_order_has_the_verdict_in_its_name() {
    let source = "tests/programs/orders.cu";
    let program = support::program(source, FLAGS);
    let code = std::fs::read_to_string(root().join(source)).unwrap();
    let names: Vec<_> = code.split('"').filter(|word| word.starts_with("bug_") || word.starts_with("ok_")).collect();
    assert_eq!(names.len(), 24);
    for name in names {
        let found = findings(&program, &[], name);
        assert_eq!(found.iter().any(|(kind, _)| kind.ends_with("race")), name.starts_with("bug_"), "{name}: {found:?}");
        assert!(found.iter().all(|(kind, _)| kind.ends_with("race")), "{name}: {found:?}");
    }
}

#[test]
fn the_hosts_own_accesses_are_judged() {
    let source = "tests/programs/host_accesses.cu";
    let program = support::program(source, "-O1 -lineinfo -g");
    let marked = markers(source);
    for name in [
        "upload",
        "upload_sleeping",
        "upload_registered",
        "upload_registered_small",
        "upload_registered_sleeping",
        "download_registered",
        "kernel",
        "kernel_registered",
        "producer",
        "producer_registered",
        "flag",
        "flag_earlier",
        "neighbour",
    ] {
        assert_eq!(findings(&program, &[], &format!("ok_{name}")), [], "{name}");
        let found = findings(&program, &[], &format!("bug_{name}"));
        let is_marked = |line| marked.iter().any(|(number, _)| *number == line);
        // The stack of a write by memset begins in the C library.
        let is_right = |(kind, line): &(String, u64)| kind == "host-race" && (is_marked(*line) || name == "neighbour");
        assert!(!found.is_empty() && found.iter().all(is_right), "{name}: {found:?}");
    }
    for name in ["ok_producer_function", "ok_producer_function_registered_small"] {
        assert_eq!(findings(&program, &[], name), [], "{name}");
    }
}

#[test]
fn a_product_reads_its_factors_at_its_wait() {
    for (fix, output) in [("", "512 wrong\n"), ("-DFIXED", "0 wrong\n")] {
        let program = support::program("tests/programs/bugs/wgmma_refill.cu", format!("{FLAGS} {fix}").trim_end());
        assert_eq!(text(&support::warpstep("run").arg(program).output().unwrap()), output);
    }
}

#[test]
fn peer_copies_and_pools_order_work_on_two_devices() {
    let program = support::program("tests/programs/two_devices.cu", FLAGS);
    for name in ["peer", "pool"] {
        assert_eq!(findings(&program, &["--devices", "2"], name), [], "{name}");
    }
}
