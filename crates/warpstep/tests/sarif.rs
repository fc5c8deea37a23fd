//! GitHub takes a SARIF file only if every location names a file, by its plain path from the repository's root.

mod support;

use serde_json::{Value, json};
use std::fs;

/// The results that `report` makes of one race with these two stacks, when it runs in `build/` of a repository.
fn results(stacks: impl Fn(&str) -> [Value; 2]) -> Value {
    let repository = tempfile::tempdir().unwrap();
    let root = repository.path().canonicalize().unwrap();
    let build = root.join("build");
    fs::create_dir(root.join(".git")).and(fs::create_dir(&build)).and(fs::write(build.join("app"), "")).unwrap();
    let sides = stacks(root.to_str().unwrap()).map(|stack| json!({ "what": "write", "stack": stack }));
    let finding = json!({
        "number": 1, "kind": "race", "level": "error", "title": "race", "count": 1, "details": [], "debug": "", "sides": sides,
    });
    let report = json!({
        "version": 1, "command": ["./app"], "exit_code": 0, "launches": 1, "suppressed": 0, "unchecked": [], "findings": [finding],
    });
    fs::write(build.join("report.json"), report.to_string()).unwrap();
    let mut command = std::process::Command::new(&*support::WARPSTEP);
    let output = command.args(["report", "--format", "sarif", "report.json"]).current_dir(build).output().unwrap();
    let log: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", support::text(&output)));
    log["runs"][0]["results"][0].clone()
}

fn places(locations: &Value) -> Vec<String> {
    let physical = locations.as_array().unwrap().iter().map(|location| &location["physicalLocation"]);
    physical
        .map(|place| format!("{}:{}", place["artifactLocation"]["uri"].as_str().unwrap(), place["region"]["startLine"]))
        .collect()
}

fn frame(file: &str, line: u32) -> Value {
    json!({ "function": "f", "file": file, "line": line })
}

#[test]
fn a_path_starts_at_the_root_and_leaves_out_headers_elsewhere() {
    let result = results(|root| {
        let in_header = json!([frame("/opt/cuda/atomic.h", 9), frame("../src/./b.cu", 5)]);
        [json!([frame(&format!("{root}/build/../src/a b.cu"), 3)]), in_header]
    });
    assert_eq!(places(&result["locations"]), ["src/a%20b.cu:3", "src/b.cu:5"]);
    assert_eq!(places(&result["relatedLocations"]), ["src/b.cu:5"]);
}

#[test]
fn a_finding_without_lines_is_placed_at_the_program() {
    let result = results(|_| [json!([{ "function": "kernel" }]), json!([])]);
    assert_eq!(places(&result["locations"]), ["build/app:1"]);
    assert_eq!(result["relatedLocations"], json!([]));
    assert!(result["message"]["text"].as_str().unwrap().contains("in kernel"));
}
