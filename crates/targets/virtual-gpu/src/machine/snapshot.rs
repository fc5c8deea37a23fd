//! Saves and restores a machine's state at one moment, apart from the bytes of global memory.

use super::{ControlState, Machine, SuspendedLaunch};
use warpstep_interpreter::AllocationTable;
use warpstep_interpreter::{Grid, SavedGrid};

pub struct MachineSnapshot {
    control: ControlState,
    table: AllocationTable,
    grid: Option<SavedGrid>,
    suspended: Vec<SuspendedLaunch<SavedGrid>>,
}

impl MachineSnapshot {
    /// About how much memory this takes.
    pub fn bytes(&self) -> u64 {
        self.table.bytes()
            + size_of_val(&self.control.child_launches[..]) as u64
            + self.grid.as_ref().map_or(0, SavedGrid::bytes)
            + self.suspended.iter().map(|launch| launch.grid.bytes()).sum::<u64>()
    }
}

impl Machine {
    pub(crate) fn save(&mut self) -> MachineSnapshot {
        let save = |launch: &mut SuspendedLaunch| SuspendedLaunch {
            grid: launch.grid.save(),
            children: launch.children.clone(),
        };
        MachineSnapshot {
            suspended: self.suspended.iter_mut().map(save).collect(),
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
        self.suspended = (state.suspended.iter())
            .map(|launch| SuspendedLaunch { grid: launch.grid.restore(None), children: launch.children.clone() })
            .collect();
        self.mark_all(true);
    }
}
