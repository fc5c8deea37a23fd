//! A function's instructions as text.

use crate::data::{Instruction, Language, Location};
use crate::{Error, Result, Session, refuse};
use std::rc::Rc;
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::Pc;
use warpstep_symbols::CodePlace;

impl Session {
    /// The function at a location.
    pub fn disassemble(&self, location: Location, language: Language) -> Result<Vec<Instruction>> {
        let location = self.pin_down(location)?;
        let found =
            self.code.places(&location).first().and_then(|place| Some((place.pc, self.code.symbols(place.pc)?)));
        let (pc, symbols) = found.ok_or_else(|| Error(format!("No device code matches {location}.")))?;
        let sass = match (symbols.cubin(), language) {
            (None, Language::Native) | (_, Language::Ptx) => Rc::default(),
            (None, _) => {
                return refuse("There is SASS only for code that a real GPU has loaded; use --target gpu, and run.");
            }
            (Some(cubin), _) => self.sass(cubin, pc)?,
        };
        let shows_ptx = sass.is_empty() || language == Language::Both;
        let labels = symbols.labels(pc);
        let current = self.selected().ok().map(|frame| frame.place.pc);
        let describe = |(index, (pc, _)): (usize, (Pc, _))| {
            let from_here = &labels[labels.partition_point(|&(at, _)| at < pc)..];
            Instruction {
                pc,
                labels: from_here.iter().take_while(|&&(at, _)| at == pc).map(|(_, name)| name.to_string()).collect(),
                ptx: shows_ptx.then(|| symbols.ptx_text(pc)).flatten(),
                sass: sass.get(index).cloned(),
                line: self.code.site(CodePlace { pc, inner_frames: 0 }).line,
                is_current: current == Some(pc),
            }
        };
        let mut instructions: Vec<_> = symbols.flows(pc).enumerate().map(describe).collect();
        // Machine code is padded with a branch to itself, and blanks.
        let padding = symbols.flows(pc).zip(0..).filter(|((_, flow), index)| flow.successors == [*index]).last();
        instructions
            .truncate(padding.filter(|_| symbols.cubin().is_some()).map_or(usize::MAX, |(_, index)| index as usize));
        if shows_ptx && instructions.iter().all(|instruction| instruction.ptx.is_none()) {
            return refuse("This machine code does not say which PTX it came from; build it with -G or -lineinfo.");
        }
        // The thread may be within the machine code of one PTX instruction.
        instructions.dedup_by(|later, kept| {
            let is_blank = later.ptx.is_none() && later.sass.is_none();
            kept.is_current |= is_blank && later.is_current;
            is_blank
        });
        Ok(instructions)
    }

    /// nvdisasm is slow to start, and `stepi` asks for the same function again and again.
    fn sass(&self, cubin: &Cubin, pc: Pc) -> Result<Rc<[String]>> {
        let (Some(nvdisasm), Some((function, _))) = (&self.target.nvdisasm, cubin.find(pc.0)) else {
            return refuse("SASS needs nvdisasm: put it on the PATH, or run `warpstep doctor --install-toolkit`.");
        };
        let entry = Pc(cubin.functions[function].address);
        let mut known = self.code.sass.borrow_mut();
        if let Some(text) = known.get(&entry) {
            return Ok(text.clone());
        }
        let text: Rc<[String]> =
            cubin.disassemble(function, nvdisasm).map_err(|error| Error(error.to_string()))?.into();
        known.insert(entry, text.clone());
        Ok(text)
    }
}
