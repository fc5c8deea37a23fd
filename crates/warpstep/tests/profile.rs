//! Tests `warpstep profile`: its counts against Nsight Compute's, its advice, its timelines and its formats.

mod measuring;
mod support;

use measuring::{SIGNALS, assert_says, compile, headers_with, interrupt};
use serde_json::{Value, json};
use std::path::Path;
use std::process::{Command, Output};
use support::{WARPSTEP, program, root, text, warpstep};

const PROFILED: &str = "tests/programs/profiled.cu";
const WASTEFUL: &str = "tests/programs/wasteful.cu";
const FLAGS: &str = "-O2 -lineinfo -arch=sm_90";

fn run(options: &[&str], program: &Path, arguments: &[&str]) -> Output {
    warpstep("profile").args(options).arg(program).args(arguments).output().unwrap()
}

fn parsed(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", text(output)))
}

fn profile(options: &[&str], program: &Path, arguments: &[&str]) -> Value {
    let output = run(&[&["--format", "json"], options].concat(), program, arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    parsed(&output)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn find<'a>(list: &'a Value, key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    items(list).find(|item| item[key] == value).unwrap_or_else(|| panic!("no {key} is {value}"))
}

fn kernel<'a>(profile: &'a Value, name: &str) -> &'a Value {
    find(&profile["kernels"], "name", name)
}

fn line_of(source: &str, text: &str) -> usize {
    std::fs::read_to_string(root().join(source)).unwrap().lines().position(|line| line.ends_with(text)).unwrap() + 1
}

fn sum(list: &Value, key: &str) -> u64 {
    items(list).map(|item| item[key].as_u64().unwrap()).sum()
}

/// Each span's track, name and link.
fn spans(profile: &Value) -> Vec<(&str, &str, u64)> {
    let timeline = &profile["timeline"];
    let name = |span: &Value| timeline["labels"][span[0].as_u64().unwrap() as usize]["name"].as_str().unwrap();
    let tracks = items(&timeline["tracks"]).map(|track| (track["name"].as_str().unwrap(), &track["spans"]));
    tracks
        .flat_map(|(track, item)| items(item).map(move |span| (track, name(span), span[3].as_u64().unwrap())))
        .collect()
}

#[test]
fn counts_are_those_of_the_hardware_and_advice_names_the_line() {
    let profiles = [PROFILED, "examples/matmul.cu"].map(|source| profile(&[], &program(source, FLAGS), &["256"]));
    let recorded = std::fs::read_to_string(root().join("tests/hardware/counters.txt")).unwrap();
    assert_eq!(recorded.lines().count(), 9);
    for (name, counters) in recorded.lines().skip(1).filter_map(|line| line.split_once(": ")) {
        let item = kernel(&profiles[usize::from(name == "matmul")], name);
        let counters: Vec<u64> = counters.split(' ').map(|count| count.parse().unwrap()).collect();
        for (key, expected) in
            [("global_sectors", counters[0]), ("ideal_sectors", counters[1]), ("shared_conflicts", counters[3])]
        {
            let sums = [item[key].as_u64().unwrap(), sum(&item["lines"], key), sum(&item["ptx"], key)];
            assert_eq!(sums, [expected; 3], "{key} of {name}");
        }
        assert_eq!(item["instructions"], sum(&item["lines"], "instructions"));
        assert!(item["time_ns"].is_null() && item["roofline"].is_null() && item["sample"].is_null());
    }

    let expected = [
        ("transpose_naive", "stores with a stride of 1,024 bytes: 32 sectors a request where 4 would do"),
        (
            "transpose_tiled",
            "loads shared `tile` with bank conflicts at a stride of 128 bytes: 32 wavefronts a request",
        ),
        // In each of 256 blocks: 8 warps at 5 steps, then 4, 2 and 1.
        ("reduce_interleaved", "diverges 12,032 of 16,384 times"),
        ("reduce_strided", "loads shared `part` with bank conflicts at a stride of up to"),
        ("reduce_sequential", "makes warps wait at a barrier 16,384 times"),
        ("reduce_atomic", "makes 65,536 atomic updates on 1 address: 32 lanes of a warp contend for each"),
    ];
    for (name, evidence) in expected {
        let best = find(&profiles[0]["advice"], "kernel", name);
        let line = line_of(PROFILED, &format!("@{name}"));
        assert!(best["message"].as_str().unwrap().starts_with(&format!("profiled.cu:{line} {evidence}")), "{best}");
        assert_eq!(best["line"], line);
    }
    assert!(items(&profiles[0]["advice"]).all(|advice| advice["kernel"] != "transpose_padded"));
    assert_eq!(profiles[1]["advice"][0]["line"], line_of("examples/matmul.cu", "* tileB[k][tx];"));
    assert_eq!(kernel(&profiles[1], "matmul")["fp32_flops"], 2 * 256 * 256 * 256);
}

#[test]
fn each_kind_of_waste_is_counted_and_named() {
    let found = profile(&[], &program(WASTEFUL, FLAGS), &[]);
    let expected = [
        ("fields", "loads with a stride of 12 bytes: 12 sectors a request where 4 would do"),
        ("shifted", "loads from 4 bytes past a sector's start: 5 sectors a request where 4 would do"),
        ("table", "moves 262,144 bytes through local memory"),
        ("doubles", "turns floats into doubles and back, for 28,672 operations"),
    ];
    for (name, evidence) in expected {
        let best = find(&found["advice"], "kernel", name);
        let line = line_of(WASTEFUL, &format!("@{name}"));
        assert!(best["message"].as_str().unwrap().starts_with(&format!("wasteful.cu:{line} {evidence}")), "{best}");
    }
    let occupancy = &kernel(&found, "hungry")["occupancy"];
    assert_eq!((&occupancy["limiter"], &occupancy["blocks_per_sm"]), (&json!("shared_memory"), &json!(5)));
    assert!((8..=32).contains(&occupancy["registers"].as_u64().unwrap()));
    assert_eq!(find(&found["advice"], "kernel", "hungry")["kind"], "occupancy");
    assert_eq!(kernel(&found, "tick")["global_requests"], 2 * (1 + 2 + 1));
}

#[test]
fn code_without_lines_or_optimisation_is_counted_and_says_so() {
    let plain = profile(&[], &program(WASTEFUL, "-O2"), &[]);
    assert!(
        plain["notes"].to_string().contains("Build with -lineinfo") && kernel(&plain, "fields")["lines"] == json!([])
    );
    assert!(find(&plain["advice"], "kernel", "fields")["message"].as_str().unwrap().starts_with("`ld.global."));

    // Here `atomicAdd` is a call into the toolkit's headers, and its arguments are no local memory.
    let debug = profile(&[], &program(WASTEFUL, "-G"), &[]);
    let line = find(&kernel(&debug, "queue")["lines"], "line", line_of(WASTEFUL, "@queue"));
    assert_eq!((&line["atomic_operations"], &line["local_bytes"]), (&json!(2 * 4096), &json!(0)));
    assert!(debug["notes"].to_string().contains("because of -G"));
}

#[test]
fn a_sample_scales_to_the_grid_and_leaves_the_results_right() {
    let built = program(PROFILED, FLAGS);
    let [exact, sampled] = [&["--exact"][..], &["--sample", "5"]].map(|options| profile(options, &built, &["256"]));
    for whole in items(&exact["kernels"]) {
        let part = kernel(&sampled, whole["name"].as_str().unwrap());
        assert_eq!((&part["lines"], &part["sample"]["blocks"]), (&whole["lines"], &json!(5)));
    }
    let printed = text(&run(&["--sample", "5"], &built, &["256"]));
    assert!(printed.contains("wrong 0") && printed.contains("scaled up from a sample of 5 of 64 blocks"), "{printed}");

    let shared_out = profile(&["--sample", "1"], &program(WASTEFUL, FLAGS), &[]);
    assert!(
        kernel(&shared_out, "queue")["sample"].is_null()
            && shared_out["notes"].to_string().contains("All blocks of queue")
    );
    assert_eq!(kernel(&shared_out, "queue")["atomic_operations"], 2 * 4096);
}

#[test]
fn launches_can_be_picked_here_and_in_a_recording() {
    let built = program(WASTEFUL, FLAGS);
    let recording = tempfile::NamedTempFile::new().unwrap();
    assert!(warpstep("record").arg("--output").arg(recording.path()).arg(&built).output().unwrap().status.success());
    for given in [&built, recording.path()] {
        let found = profile(&["--kernel", "^ti", "--launch", "1"], given, &[]);
        let tick = kernel(&found, "tick");
        assert_eq!([&tick["launches"], &tick["counted_launches"], &tick["global_requests"]], [3, 1, 4]);
        assert_eq!([&tick["threads"], &tick["counted_threads"]], [128, 64]);
        assert_eq!(sum(&found["kernels"], "counted_launches"), 1);
    }
}

#[test]
fn a_snapshot_needs_only_its_sample_run() {
    let built = program(PROFILED, FLAGS);
    let recording = tempfile::NamedTempFile::new().unwrap();
    let mut record = warpstep("record");
    assert!(
        record
            .args(["--kernel", "transpose", "--output"])
            .arg(recording.path())
            .arg(&built)
            .output()
            .unwrap()
            .status
            .success()
    );
    let found = profile(&["--sample", "3", "--launch", "1"], recording.path(), &[]);
    let tiled = kernel(&found, "transpose_tiled");
    // In each of 64 blocks, 32 loads take 32 wavefronts where one would do.
    assert_eq!((&tiled["sample"], &tiled["shared_conflicts"]), (&json!({"blocks": 3, "of": 64}), &json!(64 * 32 * 31)));
    assert_eq!((sum(&found["kernels"], "launches"), sum(&found["kernels"], "counted_launches")), (3, 1));
}

#[test]
fn a_baseline_fails_only_what_got_worse() {
    let built = program(WASTEFUL, FLAGS);
    let scratch = tempfile::tempdir().unwrap();
    let old = scratch.path().join("old profile.json");
    let old = old.to_str().unwrap();
    assert!(run(&["--output", old], &built, &["4"]).status.success());
    for (ticks, threshold, status) in [("4", "0", 0), ("2", "5", 0), ("6", "5", 1), ("6", "50", 0)] {
        let output = run(&["--baseline", old, "--threshold", threshold], &built, &[ticks]);
        assert_eq!(output.status.code(), Some(status), "{}", text(&output));
        assert_eq!(text(&output).contains("+50.0 %  worse"), status == 1, "{}", text(&output));
    }
    assert!(text(&run(&["--baseline", old], old.as_ref(), &[])).contains("No regression in 7 kernels"));

    let unrelated = run(&["--baseline", old], &program(PROFILED, FLAGS), &["32"]);
    assert!(unrelated.status.code() == Some(2) && text(&unrelated).contains("nothing was compared"));
    for (contents, complaint) in [("{", "not what `warpstep profile"), (r#"{"version": 2}"#, "it has version 2")] {
        std::fs::write(old, contents).unwrap();
        let output = run(&["--baseline", old], &built, &[]);
        assert!(output.status.code() == Some(2) && text(&output).contains(complaint), "{}", text(&output));
        assert!(!text(&output).contains("last 4095"), "the program ran");
    }
}

#[test]
fn a_problem_is_reported_and_fails_the_profile() {
    let built = program(WASTEFUL, FLAGS);
    let faulty = run(&["--format", "json"], &built, &["1", "fault"]);
    let found = parsed(&faulty);
    assert!(
        faulty.status.code() == Some(2) && found["problems"].to_string().contains("in kernel tick"),
        "{}",
        found["problems"]
    );
    assert_eq!([&kernel(&found, "tick")["counted_launches"], &kernel(&found, "fields")["counted_launches"]], [0, 1]);
    let others = [
        (&["--launch", "99"][..], &*built, "picked no launch"),
        (&["--kernel", "tick", "--kernel", "absent"], &*built, "--kernel 'absent' matches no kernel"),
        (&[], Path::new("true"), "no launch of a kernel"),
    ];
    for (options, given, complaint) in others {
        let output = run(options, given, &[]);
        assert!(output.status.code() == Some(2) && text(&output).contains(complaint), "{}", text(&output));
    }
}

#[test]
fn an_output_replaces_no_input_and_no_recording() {
    let scratch = tempfile::tempdir().unwrap();
    let built = scratch.path().join("program");
    let source = scratch.path().join("wasteful.cu");
    let recording = scratch.path().join("recording");
    let old = scratch.path().join("old.json");
    std::fs::copy(program(WASTEFUL, FLAGS), &built).unwrap();
    std::fs::copy(root().join(WASTEFUL), &source).unwrap();
    std::fs::copy(root().join("tests/recordings/1/log.wrec"), &recording).unwrap();
    let baseline = old.to_str().unwrap();
    assert_says(run(&["-o", baseline], &built, &[]), 0, &[]);
    for (output, given, options) in [
        (&built, &built, &[][..]),
        (&source, &source, &[]),
        (&source, &built, &[]),
        (&recording, &recording, &[]),
        (&recording, &built, &[]),
        (&old, &old, &[]),
        (&old, &built, &["--baseline", baseline]),
    ] {
        let before = std::fs::read(output).unwrap();
        assert_says(run(&[options, &["-o", output.to_str().unwrap()]].concat(), given, &[]), 2, &["cannot write"]);
        assert!(std::fs::read(output).unwrap() == before, "{}", output.display());
    }
}

/// The script of [`interrupt`] runs the program twice.
fn assert_outlives_signals(command: impl Fn() -> Command, program: &Path, ticks_of_one_run: u64) {
    for signal in SIGNALS {
        let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
        assert_says(interrupt(command().arg("-o").arg(file.path()), program, signal), 0, &[]);
        let found: Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
        assert_eq!(kernel(&found, "tick")["launches"], 2 * ticks_of_one_run, "{signal:?}");
    }
}

#[test]
fn a_signal_goes_to_the_program_and_the_profile_is_written() {
    assert_outlives_signals(|| warpstep("profile"), &program(WASTEFUL, FLAGS), 3);
}

#[test]
fn ranges_show_on_threads_and_streams_and_stay_text() {
    let Some(headers) = headers_with("nvtx3/nvToolsExt.h") else { return };
    let built = program("tests/programs/ranges.cu", &format!("{FLAGS} -I{}", headers.display()));
    let found = profile(&[], &built, &[]);
    let on = |track: &str| {
        spans(&found).into_iter().filter(|span| span.0.ends_with(track)).map(|span| span.1).collect::<Vec<_>>()
    };
    for stream in ["stream 1", "stream 2"] {
        assert_eq!(on(stream), ["pinned host to device", "scale"]);
        assert_eq!(on(&format!("{stream}, NVTX")), ["before CUDA starts", "größe", "solver: half"]);
    }
    let link =
        |name: &str| spans(&found).into_iter().filter(|span| span.1 == name).map(|span| span.2).collect::<Vec<_>>();
    assert_eq!((link("cudaLaunchKernel"), link("waiting")), (link("scale"), vec![0]));

    let printed = text(&run(&[], &built, &[]));
    assert!(printed.contains("no error, levels 0 0 1 1") && !printed.contains('\x1b'), "{printed}");
    assert!(!text(&run(&["--format", "html"], &built, &[])).contains("<img"));
    let trace = parsed(&run(&["--format", "perfetto"], &built, &[]));
    let work = find(&trace["traceEvents"], "name", "scale");
    let call = find(&trace["traceEvents"], "bind_id", work["bind_id"].clone());
    assert_eq!(
        [&work["ph"], &call["name"], &call["flow_out"], &work["flow_in"]],
        [&json!("X"), &json!("cudaLaunchKernel"), &json!(true), &json!(true)]
    );
}

#[test]
fn cupti_s_records_are_read_as_its_header_lays_them_out() {
    let Some(headers) = headers_with("cupti.h") else { return };
    let scratch = tempfile::tempdir().unwrap();
    let executable = scratch.path().join("program");
    let library = scratch.path().join("libcupti.so");
    compile("fake_activity.cpp", &headers, &["-ldl"], &executable);
    compile("fake_activity.cpp", &headers, &["-shared", "-fPIC"], &library);
    let command = || {
        let mut command = Command::new(&*WARPSTEP);
        command.args(["profile", "--target", "gpu", "--timeline-only", "--format", "json"]);
        command.env("WARPSTEP_REPLAY_API", "none").env("WARPSTEP_CUPTI", &library);
        command
    };
    let run = |variable: &str, arguments: &[&str]| {
        parsed(&command().arg(&executable).args(arguments).env(variable, "1").output().unwrap())
    };

    let found = run("USUAL", &[]);
    assert_eq!((&found["problems"], items(&found["kernels"]).count()), (&json!([]), 193));
    for item in items(&found["kernels"]).skip(1) {
        let expected = item["name"].as_str().unwrap().rsplit(' ').next().unwrap();
        assert_eq!(item["occupancy"]["blocks_per_sm"].to_string(), expected, "{item}");
    }
    let tick = kernel(&found, "tick");
    assert_eq!(
        [&tick["launches"], &tick["time_ns"], &tick["grid"]],
        [&json!(1000), &json!(2_000_000), &json!([2, 3, 4])]
    );
    let device = ["name", "capability", "sms", "clock_khz", "memory_bytes_per_s"].map(|key| &found["devices"][1][key]);
    assert_eq!(json!(device), json!(["Fake GPU", [8, 6], 132, 1_980_000, 3_352_320_000_000u64]));
    for (name, bytes, time) in
        [("pageable host to device", 4096, 9_000_000), ("device to device", 64, 500), ("memset", 32, 700)]
    {
        let total = find(&found["timeline"]["totals"], "name", name);
        assert_eq!([&total["bytes"], &total["time_ns"]], [bytes, time]);
    }
    let on = |track: &str| {
        spans(&found)
            .into_iter()
            .filter(|span| span.0 == track)
            .take(4)
            .map(|span| (span.1, span.2))
            .collect::<Vec<_>>()
    };
    assert_eq!(on("thread 42")[..3], [("cuMemcpyHtoD", 1), ("cuMemcpyHtoD", 2), ("cudaLaunchKernel", 4)]);
    assert_eq!(
        on("GPU 0, stream 7"),
        [("pageable host to device", 1), ("device to device", 2), ("memset", 3), ("kernel 0 fits 32", 4)]
    );
    assert_eq!(
        items(&found["advice"]).map(|advice| &advice["kind"]).collect::<Vec<_>>(),
        ["short-launches", "pageable-copies"]
    );

    let faulty = run("FAULT", &[]);
    assert!(faulty["problems"].to_string().contains("has no time"));
    assert_eq!(
        [&kernel(&faulty, "tick")["launches"], &kernel(&faulty, "tick")["time_ns"]],
        [&json!(1000), &json!(null)]
    );
    assert_outlives_signals(command, &executable, 1000);
    assert!(run("DROP", &[])["problems"].to_string().contains("CUPTI dropped 7 records"));
    assert!(run("USUAL", &["abruptly"])["notes"].to_string().contains("without its exit handlers"));
}

#[test]
fn a_folded_helper_counts_at_the_line_that_calls_it() {
    let source = "tests/programs/calls.cu";
    let built = program(source, FLAGS);
    let [plain, folded] = [&[][..], &["--fold", "count"]].map(|options| profile(options, &built, &[]));
    let at = |profile: &Value, marker| {
        let lines = items(&profile["kernels"][0]["lines"]).filter(|item| item["line"] == line_of(source, marker));
        lines.map(|item| item["instructions"].as_u64().unwrap()).sum::<u64>()
    };
    assert!(at(&plain, "@count") > 0);
    assert_eq!((at(&folded, "@count"), at(&folded, "@third")), (0, at(&plain, "@count") + at(&plain, "@third")));
}
