//! Reads a text file that the user wrote, such as a script of commands or an `.env` file.

use anyhow::{Context, Result, ensure};
use std::path::Path;

pub fn read_lines(path: &Path) -> Result<Vec<String>> {
    let shown = path.display();
    let lines = warpstep_symbols::source::read_lines(path).with_context(|| format!("cannot read {shown}"))?;
    ensure!(
        !lines.iter().any(|line| line.contains('\0')),
        "{shown} is not UTF-8 text; if it is UTF-16, save it as UTF-8"
    );
    Ok(lines)
}
