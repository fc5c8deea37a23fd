//! Screens one block's use of its shared memory.

use super::lines::{LINE, Lines, Use, WarpAccess, bytes_at};
use super::{Common, Doubt};
use std::ops::Range;

/// What has happened to a variable since the last barrier.
#[derive(Clone, Copy, PartialEq)]
enum VariableUse {
    Nothing,
    Leased,
    Tracked,
}

#[derive(Default)]
pub struct SharedScreen {
    pub lines: Lines,
    uses: Vec<VariableUse>,
}

/// The lines that some bytes lie in, each with a mask of those bytes.
fn lines_of(bytes: &Range<u32>) -> impl Iterator<Item = (usize, u64)> {
    let (start, end) = (u64::from(bytes.start), u64::from(bytes.end));
    (start / LINE..end.div_ceil(LINE)).map(move |line| {
        let first = start.max(line * LINE);
        (line as usize, bytes_at(first, end.min((line + 1) * LINE) - first))
    })
}

/// The index of the variable that has all of some bytes.
#[inline(always)]
fn variable_with(common: &Common, bytes: &Range<u32>) -> Option<usize> {
    common.shared_variables.iter().position(|(own, _)| own.start <= bytes.start && bytes.end <= own.end)
}

impl SharedScreen {
    pub fn begin_block(&mut self, common: &Common) {
        let end = common.shared_variables.iter().map(|(bytes, _)| bytes.end).max().unwrap_or(0);
        self.lines.clear();
        (0..u64::from(end).div_ceil(LINE)).for_each(|_| _ = self.lines.add(u64::MAX, common.unit_bits));
        self.uses.resize(common.shared_variables.len(), VariableUse::Nothing);
        self.pass_barrier();
    }

    pub fn pass_barrier(&mut self) {
        self.uses.fill(VariableUse::Nothing);
    }

    /// The variable around some bytes, if it may be read freely until the next barrier.
    #[inline(always)]
    pub fn lease(&mut self, common: &Common, bytes: &Range<u32>) -> Option<Range<u32>> {
        let index = variable_with(common, bytes)?;
        let (own, may_lease) = &common.shared_variables[index];
        if self.uses[index] == VariableUse::Nothing {
            let is_free =
                *may_lease && lines_of(own).all(|(line, bytes)| self.lines.lines[line].unwritten & bytes == 0);
            self.uses[index] = if is_free { VariableUse::Leased } else { VariableUse::Tracked };
        }
        (self.uses[index] == VariableUse::Leased).then(|| own.clone())
    }

    /// Tests that an access which is tracked stays within one variable, and writes to none that is leased.
    #[inline(always)]
    pub fn admit(&mut self, common: &Common, bytes: &Range<u32>, access: WarpAccess) -> Result<(), Doubt> {
        let index = variable_with(common, bytes).ok_or(Doubt::Other)?;
        if access.kind != Use::Read
            && std::mem::replace(&mut self.uses[index], VariableUse::Tracked) == VariableUse::Leased
        {
            return Err(Doubt::SharedLease(index));
        }
        Ok(())
    }
}
