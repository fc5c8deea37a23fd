//! Checks the `// finding:` directives. The checker must report those findings, on those lines, and no others.

use crate::file::{Kind, TestFile, differences};
use crate::host::Host;
use anyhow::Result;
use std::cell::RefCell;
use std::rc::Rc;
use warpstep_check::{CheckOptions, CheckReport, Checker};

/// Gives each instruction its own line as its source line.
fn with_line_directives(file: &TestFile) -> String {
    let mut code = file.code.clone();
    for line in file.module.instructions_by_line().into_keys() {
        code[line as usize - 1].insert_str(0, &format!(".loc 1 {line} 0 "));
    }
    code.join("\n") + "\n.file 1 \"test.ptx\""
}

pub fn check(file: &TestFile, screens: bool) -> Result<Vec<String>> {
    let expects = |kind: &str| file.directives(Kind::Finding).any(|finding| finding.text == kind);
    let options = CheckOptions { finds_nans: expects("nan"), finds_leaks: expects("leak"), ..CheckOptions::default() };
    let report = Rc::new(RefCell::new(CheckReport::new(options)));
    let mut host = Host::new(with_line_directives(file), true, Some(Box::new(Checker::new(report.clone()))))?;
    host.screens = screens && !file.directives(Kind::Host).any(|directive| directive.text.starts_with("stream"));
    for directive in file.directives(Kind::Host) {
        // The debugger describes a fault for the report. Without it, such a finding has no text and no line.
        if let Some(cause) = host.run(file, directive)? {
            report.borrow_mut().add_fault(&cause, String::new(), None, Vec::new(), Vec::new());
        }
    }
    host.exit();

    // The host's calls have no source lines, so all their findings count as on line 0.
    let device_line = |line| if file.instruction_on(line).is_ok() { line } else { 0 };
    let expected = file.directives(Kind::Finding).map(|finding| (device_line(finding.line), finding.text.clone()));
    let report = report.borrow();
    let found = report.findings.iter().map(|finding| {
        let line = finding.sides.first().and_then(|side| side.stack.first()?.line);
        (line.unwrap_or(0), finding.kind.to_string())
    });
    let mut problems = differences(&expected.collect(), &found.collect());
    problems.extend(report.gaps.iter().map(|gap| format!("the check is incomplete: {gap:?}")));
    Ok(problems)
}
