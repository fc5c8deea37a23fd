//! Where a variable is stored: in one place, or in places that change as its function runs.

use warpstep_gpu_interface::{Space, Waypoint};

#[derive(Debug)]
pub enum VariableLocation {
    Fixed(Storage),
    /// The variable moves to each storage when a thread passes its waypoint. Before the first move it is in the second
    /// field's storage, or has no value if there is none.
    Moving(Vec<(Waypoint, Storage)>, Option<Storage>),
}

/// One place that can hold a variable.
#[derive(Debug, Clone, PartialEq)]
pub enum Storage {
    Register(std::sync::Arc<str>),
    /// In memory, at an offset from a symbol of the module.
    Symbol(String, u64),
    /// In memory, at an address in a memory space.
    At(Space, u64),
    /// In memory, at an offset from the address that a register holds.
    Indirect(Space, std::sync::Arc<str>, u64),
    /// In memory, at an offset from the generic address that this storage holds.
    Pointed(Box<Storage>, u64),
    Constant(u64),
    /// In one of these. The value is known only if they all agree.
    AnyOf(Vec<Storage>),
    /// The variable cannot be read, for the reason that the text gives.
    Unknown(String),
}

impl VariableLocation {
    /// Returns each register that holds the variable at some point.
    pub fn registers(&self) -> impl Iterator<Item = &str> {
        let (moves, only) = match self {
            VariableLocation::Fixed(storage) => (&[][..], Some(storage)),
            VariableLocation::Moving(moves, _) => (&moves[..], None),
        };
        moves
            .iter()
            .map(|(_, storage)| storage)
            .chain(only)
            .filter_map(|storage| if let Storage::Register(name) = storage { Some(&**name) } else { None })
    }

    pub fn waypoints(&self) -> impl Iterator<Item = Waypoint> {
        let moves = if let VariableLocation::Moving(moves, _) = self { &moves[..] } else { &[] };
        moves.iter().map(|&(waypoint, _)| waypoint)
    }
}
