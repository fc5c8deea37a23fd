//! Operations on texture and surface objects.

use crate::{Reg, Src};

#[derive(Debug, Clone, PartialEq)]
pub struct TextureOp {
    pub action: TextureAction,
    pub handle: Src,
    /// There is one coordinate for each dimension of the texture.
    pub coordinates: Vec<Src>,
    pub layer: Option<Src>,
    pub to: Vec<Option<Reg>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TextureAction {
    /// Reads the texel at integer coordinates.
    Fetch,
    Sample {
        is_cube: bool,
        level: Option<Src>,
    },
    /// Reads this channel of the four texels that filtering would use.
    Gather(usize),
    /// Gives the address of this many bytes of a surface, and whether to access them.
    SurfaceAddress(u32, BoundaryMode),
    /// Gives the extent along an axis.
    Extent(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BoundaryMode {
    Trap,
    Clamp,
    Zero,
}
