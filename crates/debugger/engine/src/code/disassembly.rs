//! Lists a function's instructions as PTX, SASS or both.

use super::DeviceCode;
use crate::error::{Error, Result, refuse, to_error};
use std::path::Path;
use std::rc::Rc;
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::Pc;
use warpstep_protocol::{AssemblyLanguage, DisassembledInstruction, LocationSpec};
use warpstep_symbols::CodePlace;

impl DeviceCode {
    /// Lists the function at a location. `current_pc` returns the instruction to mark.
    pub fn disassemble(
        &self,
        location: &LocationSpec,
        language: AssemblyLanguage,
        nvdisasm: Option<&Path>,
        current_pc: &dyn Fn() -> Option<Pc>,
    ) -> Result<Vec<DisassembledInstruction>> {
        let found = self.places(location).first().and_then(|place| Some((place.pc, self.symbols(place.pc)?)));
        let (pc, symbols) = found.ok_or_else(|| Error(format!("No device code matches {location}.")))?;
        let sass = match (symbols.cubin(), language) {
            (None, AssemblyLanguage::Native) | (_, AssemblyLanguage::Ptx) => Rc::default(),
            (None, _) => {
                return refuse("There is SASS only for code that a real GPU has loaded; use --target gpu, and run.");
            }
            (Some(cubin), _) => self.cached_sass(cubin, pc, nvdisasm)?,
        };
        let shows_ptx = sass.is_empty() || language == AssemblyLanguage::Both;
        let labels = symbols.labels(pc);
        let current = current_pc();
        let describe = |(index, (pc, _)): (usize, (Pc, _))| {
            let from_here = &labels[labels.partition_point(|&(at, _)| at < pc)..];
            DisassembledInstruction {
                pc,
                labels: from_here.iter().take_while(|&&(at, _)| at == pc).map(|(_, name)| name.to_string()).collect(),
                ptx: shows_ptx.then(|| symbols.instruction_text(pc)).flatten(),
                sass: sass.get(index).cloned(),
                line: self.site(CodePlace { pc, inner_frames: 0 }).line,
                is_current: current == Some(pc),
            }
        };
        let mut instructions: Vec<_> = symbols.control_flow(pc).enumerate().map(describe).collect();
        // A function in machine code is padded with a branch to itself, followed by no-ops.
        let padding = symbols.control_flow(pc).zip(0..).filter(|((_, flow), index)| flow.successors == [*index]).last();
        if let Some((_, index)) = padding.filter(|_| symbols.cubin().is_some()) {
            instructions.truncate(index as usize);
        }
        if shows_ptx && instructions.iter().all(|instruction| instruction.ptx.is_none()) {
            return refuse("This machine code does not say which PTX it came from; build it with -G or -lineinfo.");
        }
        // One PTX instruction stands for all of its machine code, and the thread may be in the middle of that.
        instructions.dedup_by(|later, kept| {
            let is_blank = later.ptx.is_none() && later.sass.is_none();
            kept.is_current |= is_blank && later.is_current;
            is_blank
        });
        Ok(instructions)
    }

    /// The text is cached because nvdisasm is slow to start, and `stepi` asks for the same function at every step.
    fn cached_sass(&self, cubin: &Cubin, pc: Pc, nvdisasm: Option<&Path>) -> Result<Rc<[String]>> {
        let (Some(nvdisasm), Some((function, _))) = (nvdisasm, cubin.find(pc.0)) else {
            return refuse("SASS needs nvdisasm: put it on the PATH, or run `warpstep doctor --install-toolkit`.");
        };
        let entry = Pc(cubin.functions[function].address);
        let mut cache = self.sass.borrow_mut();
        if let Some(text) = cache.get(&entry) {
            return Ok(text.clone());
        }
        let text: Rc<[String]> = cubin.disassemble(function, nvdisasm).map_err(to_error)?.into();
        cache.insert(entry, text.clone());
        Ok(text)
    }
}
