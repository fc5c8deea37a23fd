//! Tests `warpstep check` on programs with deliberate bugs. It must report each at a line that is marked `// FAULT`,
//! and nothing else.

mod support;

use serde_json::Value;
use std::collections::BTreeSet;
use std::path::Path;
use support::{markers, root, text};
use warpstep_check::FindingKind;

const BUILDS: [&str; 2] = ["-G", "-O2 -lineinfo"];

/// Returns the exit status and the report.
fn check(program: &Path, options: &[&str], argument: &str) -> (i32, Value) {
    let output = support::warpstep("check")
        .args(options)
        .arg(program)
        .args(argument.split_terminator(' '))
        .current_dir(root())
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", text(&output))),
    )
}

/// The kind and line of each error.
fn errors(program: &Path, argument: &str) -> Vec<(String, u64)> {
    let (status, report) = check(program, &["--format", "json", "--nan", "--leaks"], argument);
    let errors = report["findings"].as_array().unwrap().iter().filter(|finding| finding["level"] == "error");
    let found: Vec<_> = errors
        .map(|error| {
            (error["kind"].as_str().unwrap().into(), error["sides"][0]["stack"][0]["line"].as_u64().unwrap_or(0))
        })
        .collect();
    assert_eq!(status, i32::from(!found.is_empty()), "{report:#}");
    found
}

#[test]
fn each_bug_is_found_at_its_line_and_its_fixed_form_is_clean() {
    let bugs = [
        ("big_block", "ignored-error"),
        ("blur_halo", "out-of-bounds"),
        ("branch_barrier", "barrier"),
        ("lock_barrier", "deadlock"),
        ("masked_softmax", "nan"),
        ("matvec_tile", "race"),
        ("packed_records", "misaligned"),
        ("poly_host_coeffs", "wild-pointer"),
        ("ramp_tail", "out-of-bounds"),
        ("resample_index", "out-of-bounds"),
        ("step_counter", "uninitialised"),
        ("stream_readback", "stream-race"),
    ];
    let verify = |(name, kind): (&str, &str), flags: &str| {
        let source = format!("tests/programs/bugs/{name}.cu");
        let found = errors(&support::program(&source, flags), "");
        let marked = markers(&source);
        let is_right = |(own, line): &(String, u64)| own == kind && marked.iter().any(|marker| marker.0 == *line);
        assert!(!found.is_empty() && found.iter().all(is_right), "{name} {flags}: {found:?}");
        assert_eq!(errors(&support::program(&source, &format!("{flags} -DFIXED")), ""), [], "{name} {flags}");
    };
    std::thread::scope(|scope| {
        for flags in BUILDS {
            scope.spawn(move || bugs.into_iter().for_each(|bug| verify(bug, flags)));
        }
    });
}

#[test]
fn each_mistake_is_one_finding() {
    let kinds = [
        ("out-of-bounds", "shared_neighbour local_neighbour"),
        ("uninitialised", "unwritten_shared unwritten_local unwritten_counter unwritten_printed unwritten_copy"),
        ("uninitialised", "unwritten_texel"),
        ("race", "lockstep lost_update late_reset block_atomic no_fence block_fence"),
        ("stream-race", "streams free_early texel_race"),
        ("barrier", "skipped_barrier"),
        ("sync-mask", "left_out unequal_masks absent_lanes absent_source"),
        ("use-after-free", "freed"),
        ("bad-free", "inner_free double_free"),
        ("bad-copy", "long_copy"),
        ("ignored-error", "ignored"),
        ("nan", "nan_root"),
        ("leak", "leak"),
    ];
    assert_one_finding_each("tests/programs/mistakes.cu", "none", &kinds);
}

/// `kinds` has the names of a program's mistakes, by the kind of their finding. `correct` is the argument for none.
fn assert_one_finding_each(source: &str, correct: &str, kinds: &[(&str, &str)]) {
    let marked = markers(source);
    for flags in BUILDS {
        let program = support::program(source, &format!("{flags} -g"));
        assert_eq!(errors(&program, correct), [], "{flags}");
        for (kind, name) in kinds.iter().flat_map(|(kind, names)| names.split(' ').map(move |name| (kind, name))) {
            let is_marked =
                |line| marked.iter().any(|(number, names)| *number == line && names.split(' ').any(|own| own == name));
            let found = errors(&program, name);
            assert!(
                matches!(&found[..], [(own, line)] if own == kind && is_marked(*line)),
                "{name} {flags}: {found:?}"
            );
        }
    }
}

#[test]
fn only_the_bits_that_are_used_must_have_been_written() {
    let mistakes = "stored copied tested unmasked other_bit visited never_cleared";
    assert_one_finding_each("tests/programs/bits.cu", "", &[("uninitialised", mistakes)]);
}

#[test]
fn an_atomic_on_part_of_a_word_concerns_only_that_part() {
    let mistakes = [
        ("race", "same_short same_byte"),
        ("uninitialised", "unwritten"),
        ("out-of-bounds", "past_short past_byte past_by_hand past_word past_load past_shared"),
    ];
    for flags in BUILDS {
        let program = support::program("tests/programs/small_atomics.cu", flags);
        let run = |mistake: &str| text(&support::warpstep("run").arg(&program).arg(mistake).output().unwrap());
        assert_eq!(run("none"), "63 32 63 63 32 39 7 192 cudaSuccess\n", "{flags}");
        for mistake in ["past_short", "past_byte", "past_by_hand", "past_word"] {
            assert!(run(mistake).contains("cudaErrorIllegalAddress"), "{mistake} {flags}");
        }
        assert_eq!(errors(&program, "none"), [], "{flags}");
        for (kind, name) in
            mistakes.into_iter().flat_map(|(kind, names)| names.split(' ').map(move |name| (kind, name)))
        {
            let found = errors(&program, name);
            assert!(!found.is_empty() && found.iter().all(|(own, _)| own == kind), "{name} {flags}: {found:?}");
        }
    }
}

#[test]
fn a_race_between_two_phases_of_a_barrier_is_found_whoever_writes() {
    let marked = markers("tests/programs/phases.cu");
    for flags in BUILDS {
        let program = support::program("tests/programs/phases.cu", &format!("{flags} -arch=sm_90"));
        for (barrier, writer) in
            ["cluster", "grid", "block", "device", "tile"].into_iter().flat_map(|name| [(name, 0), (name, 1)])
        {
            let task = format!("{barrier} {writer}");
            let found = errors(&program, &task);
            let is_marked = |line| marked.iter().any(|(number, _)| *number == line);
            assert!(
                matches!(&found[..], [(kind, line)] if kind == "race" && is_marked(*line)),
                "{task} {flags}: {found:?}"
            );
            assert_eq!(errors(&program, &format!("{task} mended")), [], "{task} {flags}");
        }
    }
}

#[test]
fn correct_synchronisation_has_no_error_on_any_schedule() {
    for (flags, seed) in BUILDS.into_iter().flat_map(|flags| ["1", "2", "3"].map(|seed| (flags, seed))) {
        let (status, report) = check(
            &support::program("tests/programs/correct.cu", flags),
            &["--format", "json", "--nan", "--leaks", "--seed", seed],
            "",
        );
        let found: Vec<_> = report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| (&finding["kind"], &finding["count"]))
            .collect();
        assert!(
            status == 0
                && report["exit_code"] == 0
                && found == [(&"same-value".into(), &255.into()), (&"refused-launch".into(), &1.into())],
            "{report:#}"
        );
    }
}

#[test]
fn a_seed_varies_the_schedule_repeatably() {
    let program = support::program("tests/programs/lost_updates.cu", "-O2");
    let total = |seed: &str| text(&support::warpstep("run").args(["--seed", seed]).arg(&program).output().unwrap());
    let totals = ["1", "2", "3", "4"].map(total);
    assert_eq!(totals, ["1", "2", "3", "4"].map(total));
    assert!(totals.iter().collect::<BTreeSet<_>>().len() > 2, "{totals:?}");
}

#[test]
fn sarif_has_both_sides_of_a_race() {
    let (_, log) = check(&support::program("tests/programs/bugs/matvec_tile.cu", "-G"), &["--format", "sarif"], "");
    let run = &log["runs"][0];
    let result = &log["runs"][0]["results"][0];
    let place = |location: &Value| {
        (
            location["physicalLocation"]["artifactLocation"]["uri"].clone(),
            location["physicalLocation"]["region"]["startLine"].clone(),
        )
    };
    let places: Vec<_> = result["locations"].as_array().unwrap().iter().map(place).collect();
    assert_eq!(places, [12, 15].map(|line| ("tests/programs/bugs/matvec_tile.cu".into(), line.into())));
    assert_eq!((&log["version"], &result["relatedLocations"][0]), (&"2.1.0".into(), &result["locations"][1]));
    assert!(run["tool"]["driver"]["rules"].as_array().unwrap().iter().any(|rule| rule["id"] == result["ruleId"]));
}

#[test]
fn the_manual_has_every_kind() {
    let rows: String =
        FindingKind::ALL.iter().map(|kind| format!("| `{}` | {} |\n", kind.name(), kind.summary())).collect();
    assert!(
        std::fs::read_to_string(root().join("docs/check.md")).unwrap().contains(&rows),
        "docs/check.md should have:\n{rows}"
    );
}
