//! Shows machine code as text, by running the user's nvdisasm.

use crate::{Cubin, Error};
use std::io::Write;
use std::path::Path;
use std::process::Command;

impl Cubin {
    /// Returns one line for each of a function's instructions.
    pub fn disassemble(&self, function: usize, nvdisasm: &Path) -> Result<Vec<String>, Error> {
        let run = || {
            let mut file = tempfile::NamedTempFile::new()?;
            file.write_all(self.code(function))?;
            // The "a" form of an architecture has all the instructions of the plain one.
            let arch = format!("SM{}{}", self.arch, if self.arch >= 90 { "a" } else { "" });
            let address = format!("{:#x}", self.functions[function].address);
            Command::new(nvdisasm).args(["--binary", &arch, "--base-address", &address]).arg(file.path()).output()
        };
        let output = run().map_err(|error| Error::Disassembler(error.to_string()))?;
        let instruction = |line: &str| {
            let (_, text) = line.trim_start().strip_prefix("/*")?.split_once("*/")?;
            Some(text.split_once(';')?.0.split_whitespace().collect::<Vec<_>>().join(" "))
        };
        let lines: Vec<_> = String::from_utf8_lossy(&output.stdout).lines().filter_map(instruction).collect();
        if lines.len() != self.functions[function].length() as usize {
            return Err(Error::Disassembler(String::from_utf8_lossy(&output.stderr).trim().into()));
        }
        Ok(lines)
    }
}
