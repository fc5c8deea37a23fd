//! Where a variable is stored.

use warpstep_gpu_interface::{Space, Waypoint};

#[derive(Debug)]
pub enum Location {
    Fixed(Home),
    /// Before its first move it is at the second home, or without one has no value.
    Moving(Vec<(Waypoint, Home)>, Option<Home>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Home {
    Register(std::sync::Arc<str>),
    /// At an offset from a PTX variable.
    Symbol(String, u64),
    At(Space, u64),
    Constant(u64),
    /// It has a value if all of these agree.
    AnyOf(Vec<Home>),
    /// Says why it cannot be read.
    Unknown(String),
}

impl Location {
    pub fn registers(&self) -> impl Iterator<Item = &str> {
        let (moves, only) = match self {
            Location::Fixed(home) => (&[][..], Some(home)),
            Location::Moving(moves, _) => (&moves[..], None),
        };
        moves
            .iter()
            .map(|(_, home)| home)
            .chain(only)
            .filter_map(|home| if let Home::Register(name) = home { Some(&**name) } else { None })
    }

    pub fn waypoints(&self) -> impl Iterator<Item = Waypoint> {
        let moves = if let Location::Moving(moves, _) = self { &moves[..] } else { &[] };
        moves.iter().map(|&(waypoint, _)| waypoint)
    }
}
