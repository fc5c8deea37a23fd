//! The decorations of results and of structures' members.

use crate::{Id, Instruction, Result};
use rspirv::spirv::Decoration;
use rustc_hash::FxHashMap;

/// Each decoration has its first operand, or 0 if it has none.
#[derive(Default)]
pub struct Decorations(FxHashMap<(Id, Option<u32>, u32), u32>);

impl Decorations {
    /// Takes an `OpDecorate`.
    pub fn add(&mut self, instruction: &Instruction) -> Result {
        let [target, decoration] = instruction.words()?;
        self.0.insert((target, None, decoration), instruction.rest(2).first().copied().unwrap_or(0));
        Ok(())
    }

    /// Takes an `OpMemberDecorate`.
    pub fn add_to_member(&mut self, instruction: &Instruction) -> Result {
        let [target, member, decoration] = instruction.words()?;
        self.0.insert((target, Some(member), decoration), instruction.rest(3).first().copied().unwrap_or(0));
        Ok(())
    }

    pub fn of(&self, target: Id, decoration: Decoration) -> Option<u32> {
        self.0.get(&(target, None, decoration as u32)).copied()
    }

    pub fn of_member(&self, target: Id, member: u32, decoration: Decoration) -> Option<u32> {
        self.0.get(&(target, Some(member), decoration as u32)).copied()
    }
}
