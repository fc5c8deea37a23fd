//! Serves the program's code: its source files and its disassembly.

use super::Adapter;
use crate::messages::memory::DisassembleArguments;
use crate::messages::responses::{DapInstruction, DapSource, PresentationHint, ResponseBody};
use anyhow::Result;
use warpstep_protocol::{AssemblyLanguage, DisassembledInstruction, LocationSpec, Pc};

impl Adapter {
    pub fn locate_source(&self, file: &str) -> std::path::PathBuf {
        let moved = self.debuggee.as_ref().map(|debuggee| debuggee.console.locate_source(file));
        self.backend.locate_source(moved.as_deref().unwrap_or(file))
    }

    /// Describes a file that the debug information names, with the path that it has on this machine.
    pub fn describe_source(&self, file: &str) -> DapSource {
        let path = self.locate_source(file);
        let path = std::path::absolute(&path).unwrap_or(path);
        DapSource {
            name: file.rsplit('/').next().unwrap_or(file).into(),
            path: self.client.path_to_editor(&path),
            presentation_hint: None,
        }
    }

    /// Editors send `source` for a file that they cannot open themselves.
    pub fn source_text(&mut self, path: &str) -> Result<ResponseBody> {
        let file = self.client.path_from_editor(path)?;
        let (lines, _) = self.session()?.source(&file)?;
        Ok(ResponseBody::Source { content: lines.join("\n") })
    }

    /// The protocol demands exactly as many instructions as are asked for, so those outside the function are marked as
    /// invalid.
    pub fn disassemble(&mut self, arguments: DisassembleArguments) -> Result<ResponseBody> {
        let DisassembleArguments { address, instruction_offset, instruction_count } = arguments;
        let function = self
            .session()?
            .disassemble(LocationSpec::Address(Pc(address)), AssemblyLanguage::Native)
            .unwrap_or_default();
        let instruction_size = Pc(0).plus(1).0 as i64;
        let describe = |index: i64| {
            let pc = Pc(address.wrapping_add_signed((i64::from(instruction_offset) + index) * instruction_size));
            match function.binary_search_by_key(&pc, |instruction| instruction.pc) {
                Ok(found) => self.describe_instruction(&function[found]),
                Err(_) => DapInstruction {
                    address: pc.to_string(),
                    presentation_hint: Some(PresentationHint::Invalid),
                    ..DapInstruction::default()
                },
            }
        };
        Ok(ResponseBody::Disassemble { instructions: (0..instruction_count).map(describe).collect() })
    }

    fn describe_instruction(
        &self,
        DisassembledInstruction { pc, ptx, sass, line, labels, .. }: &DisassembledInstruction,
    ) -> DapInstruction {
        DapInstruction {
            address: pc.to_string(),
            instruction: sass.as_ref().or(ptx.as_ref()).cloned().unwrap_or_default(),
            symbol: labels.first().cloned(),
            location: line.as_ref().map(|line| self.describe_source(&line.file)),
            line: line.as_ref().map(|line| self.client.line_to_editor(line.number)),
            presentation_hint: None,
        }
    }
}
