//! Operations on texture and surface objects.

use crate::{Reg, Src};

#[derive(Debug, Clone, PartialEq)]
pub struct TextureOp {
    pub action: TextureAction,
    pub handle: Src,
    /// Only those that the geometry has.
    pub coordinates: Vec<Src>,
    pub layer: Option<Src>,
    pub to: Vec<Option<Reg>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TextureAction {
    /// A texel by its whole coordinates.
    Fetch,
    Sample {
        is_cube: bool,
        level: Option<Src>,
    },
    /// This channel of the four texels that filtering would use.
    Gather(usize),
    /// Gives the address of this many bytes of a surface, and whether to access them.
    Locate(u32, Boundary),
    /// The extent along an axis.
    Extent(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Boundary {
    Trap,
    Clamp,
    Zero,
}
