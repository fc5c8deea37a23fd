//! Runs each PTX file in `tests/ptx` as a test, whose expectations are comments. `tests/README.md` gives their format.

mod file;
mod findings;
mod host;
mod lowering;
mod values;

use anyhow::{Result, ensure};
use file::{Kind, TestFile};
use libtest_mimic::{Arguments, Trial};
use std::fs;
use std::path::Path;

fn test(path: &Path) -> Result<()> {
    let file = TestFile::read(path)?;
    let mut problems = lowering::check(&file)?;
    // The checker passes over bad accesses, so findings and faults need files of their own. A file that expects
    // neither also shows that the checker raises no false alarm.
    if !file.has(Kind::Finding) {
        problems.extend(values::check(&file)?);
    }
    if !file.has(Kind::Fault) {
        problems.extend(findings::check(&file, false)?);
        problems.extend(findings::check(&file, true)?.iter().map(|problem| format!("when screened, {problem}")));
    }
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(())
}

fn main() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/ptx");
    let mut trials = Vec::new();
    for folder in fs::read_dir(&root)? {
        for entry in fs::read_dir(folder?.path())? {
            let path = entry?.path();
            let name = path.strip_prefix(&root)?.display().to_string();
            trials.push(Trial::test(name, move || test(&path).map_err(|error| format!("{error:#}").into())));
        }
    }
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}
