//! Operations on CUDA's texture and surface objects, and on Vulkan's images.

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
    /// The handle is that of a Vulkan image view, and the layer is that of a sampler.
    Image(ImageAction),
}

/// These only find texels. Plain loads and stores reach them, so that they are checked and traced like any memory.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ImageAction {
    /// Gives the sampler's comparison, and then the address and the weight of each texel that filtering uses.
    Sample(Sampling),
    /// Gives the same for the four texels of the first level, in the order in which Vulkan gathers them.
    Gather(Sampling),
    /// Gives the level that would be sampled, and the level of detail before it is clamped.
    Level(Sampling),
    /// Takes three coordinates and a level. Gives the texel's address, whether it lies inside, and the view's format.
    Locate { faults_outside: bool },
    /// Takes a level. Gives its three extents, and the number of levels.
    Size,
    /// Rounds up to four channels. Here the handle is a format.
    Round,
}

/// The coordinates of these operations are the [`SampleOperands`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sampling {
    pub axes: u32,
    pub is_cube: bool,
    pub has_gradients: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct SampleOperands<T> {
    pub place: [T; 3],
    pub layer: T,
    /// With gradients, this is a bias.
    pub level: T,
    pub lowest_level: T,
    pub gradients: [[T; 3]; 2],
    pub offset: [T; 3],
}

impl<T: Copy> SampleOperands<T> {
    pub fn to_list(self) -> Vec<T> {
        let [across, down] = self.gradients;
        [self.place, [self.layer, self.level, self.lowest_level], across, down, self.offset].concat()
    }

    pub fn from_list(item: impl Fn(usize) -> T) -> SampleOperands<T> {
        let [place, [layer, level, lowest_level], across, down, offset] =
            [0, 3, 6, 9, 12].map(|first| [0, 1, 2].map(|index| item(first + index)));
        SampleOperands { place, layer, level, lowest_level, gradients: [across, down], offset }
    }
}

impl Sampling {
    /// The most texels that one level gives to a sample.
    pub fn corners(self) -> usize {
        if self.is_cube { 4 } else { 1 << self.axes.min(3) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BoundaryMode {
    Trap,
    Clamp,
    Zero,
}
