//! Saves and restores a machine's state at one moment, apart from the bytes of global memory.

use super::{ControlState, Machine};
use warpstep_interpreter::AllocationTable;
use warpstep_interpreter::{Grid, SavedGrid};

pub struct MachineSnapshot {
    control: ControlState,
    table: AllocationTable,
    grid: Option<SavedGrid>,
}

impl MachineSnapshot {
    /// About how much memory this takes.
    pub fn bytes(&self) -> u64 {
        self.table.bytes()
            + size_of_val(&self.control.child_launches[..]) as u64
            + self.grid.as_ref().map_or(0, SavedGrid::bytes)
    }
}

impl Machine {
    pub(crate) fn save(&mut self) -> MachineSnapshot {
        MachineSnapshot {
            control: self.control.clone(),
            table: self.memory.save_table(),
            grid: self.grid.as_mut().map(Grid::save),
        }
    }

    pub(crate) fn restore(&mut self, state: &MachineSnapshot) {
        self.mark_all(false);
        self.control.clone_from(&state.control);
        self.memory.restore_table(&state.table);
        let current = self.grid.take();
        self.grid = state.grid.as_ref().map(|saved| saved.restore(current));
        self.mark_all(true);
    }
}
