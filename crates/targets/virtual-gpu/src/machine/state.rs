//! Everything that a machine is at one moment, but for the bytes of global memory.

use super::{Ledger, Machine};
use warpstep_interpreter::Table;
use warpstep_interpreter::{Grid, SavedGrid};

pub struct State {
    ledger: Ledger,
    table: Table,
    grid: Option<SavedGrid>,
}

impl State {
    pub fn bytes(&self) -> u64 {
        self.table.bytes()
            + size_of_val(&self.ledger.nested[..]) as u64
            + self.grid.as_ref().map_or(0, SavedGrid::bytes)
    }
}

impl Machine {
    pub(crate) fn save(&mut self) -> State {
        State { ledger: self.ledger.clone(), table: self.memory.save_table(), grid: self.grid.as_mut().map(Grid::save) }
    }

    pub(crate) fn restore(&mut self, state: &State) {
        self.mark_all(false);
        self.ledger.clone_from(&state.ledger);
        self.memory.restore_table(&state.table);
        let current = self.grid.take();
        self.grid = state.grid.as_ref().map(|saved| saved.restore(current));
        self.mark_all(true);
    }
}
