//! Checks each PTX file in `findings/`, and compares the findings with those that its comments expect. These files hold
//! the subtle cases, each beside its fixed form. The repository's `tests/ptx/findings` has a plain case of each kind.
//!
//! The first kernel of a file is launched with one argument: a pointer to 4 MiB of global memory, of which the first half
//! is zeroed and the second half is uninitialised. These comments steer the test:
//!
//! | Comment | Meaning |
//! | --- | --- |
//! | `// launch: BLOCKS THREADS` | The shape of the launch. |
//! | `// finding: KIND` | One of the two sides of a finding is on this line. |
//! | `// incomplete: TEXT` | The check has a gap whose reason contains this text. |
//! | `// faulty` | The file is checked a second time without these lines, and must then be clean. |
//! | `// fixed` | These lines are present only that second time. |

mod support;

use std::collections::BTreeSet;
use std::path::Path;
use warpstep_agent_protocol::{DeviceCommand, LaunchCommand, Rows, arena};
use warpstep_check::CheckReport;

const MEMORY_BYTES: u64 = 4 << 20;
const HEADER: &str = ".version 8.0\n.target sm_90\n.address_size 64\n.file 1 \"test.ptx\"\n";

/// Each line that has a directive, with its number and the directive's value.
fn directives<'a>(source: &'a str, name: &'a str) -> impl Iterator<Item = (u32, &'a str)> {
    let value =
        move |line: &'a str| line.split("// ").find_map(|comment| comment.strip_prefix(name)?.strip_prefix(": "));
    (1..).zip(source.lines()).filter_map(move |(number, line)| Some((number, value(line)?.trim())))
}

/// Drops the lines that have the comment `left_out`, and gives each instruction its own line as its source line.
fn to_ptx(source: &str, left_out: &str) -> String {
    let mut ptx = String::from(HEADER);
    for (number, line) in (1..).zip(source.lines()).filter(|(_, line)| !line.contains(left_out)) {
        if line.starts_with("    ") && !line.trim_start().starts_with(['.', '/']) {
            ptx += &format!(".loc 1 {number} 0\n");
        }
        ptx += line;
        ptx += "\n";
    }
    ptx
}

fn check(source: &str, left_out: &str) -> CheckReport {
    let memory = arena::DEVICE.start;
    let workspace = memory + 2 * MEMORY_BYTES;
    let (_, shape) = directives(source, "launch").next().expect("the file needs a `// launch:` comment");
    let (blocks, threads) = shape.split_once(' ').unwrap();
    let commands = [
        DeviceCommand::LoadModule { module: 0, fatbins: vec![to_ptx(source, left_out).into_bytes().into()] },
        DeviceCommand::Instantiate { module: 0, device: 0 },
        support::allocate(memory, MEMORY_BYTES),
        support::allocate(workspace, 8),
        DeviceCommand::Fill { to: Rows::single(memory, MEMORY_BYTES / 2), value: 0 },
        DeviceCommand::Launch(LaunchCommand {
            module: 0,
            device: 0,
            kernel: 0,
            grid: [blocks.parse().unwrap(), 1, 1],
            block: [threads.parse().unwrap(), 1, 1],
            cluster: None,
            workspace,
            dynamic_shared: 0,
            arguments: memory.to_le_bytes().to_vec().into(),
        }),
    ];
    support::check(&commands, None)
}

/// Returns what is wrong, if anything.
fn test_file(source: &str) -> Option<String> {
    let report = check(source, "// fixed");
    let expected: BTreeSet<_> = directives(source, "finding").collect();
    let mut found = BTreeSet::new();
    for finding in &report.findings {
        let lines: Vec<_> = finding.sides.iter().take(2).filter_map(|side| side.stack.first()?.line).collect();
        let marked = lines.iter().find(|&&line| expected.contains(&(line, &*finding.kind)));
        found.insert((marked.or(lines.first()).copied().unwrap_or(0), &*finding.kind));
    }
    let gaps: Vec<_> = directives(source, "incomplete").collect();
    let are_gaps_right =
        gaps.len() == report.gaps.len() && gaps.iter().zip(&report.gaps).all(|((_, text), gap)| gap.contains(text));
    if found != expected || !are_gaps_right {
        return Some(format!("expected {expected:?} and the gaps {gaps:?}, but found {found:?} and {:?}", report.gaps));
    }
    let fixed = (source.contains("// faulty") || source.contains("// fixed")).then(|| check(source, "// faulty"))?;
    (!fixed.findings.is_empty() || !fixed.gaps.is_empty())
        .then(|| format!("the fixed form has {:?} and the gaps {:?}", fixed.findings, fixed.gaps))
}

#[test]
fn each_file_has_the_findings_that_it_expects() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/findings");
    let paths: BTreeSet<_> = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    let mut failures = Vec::new();
    for path in paths {
        let problem = test_file(&std::fs::read_to_string(&path).unwrap());
        failures.extend(problem.map(|problem| format!("{}: {problem}", path.display())));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
