//! The inputs and outputs of vertex and fragment shaders, number by number.

use crate::decorations::Decorations;
use crate::{BuiltIn, DataType, GlobalPlace, Id, SequenceKind, Shader, Shape};
use rspirv::spirv::Decoration;
use warpstep_agent_protocol::vulkan::{DISTANCES, LOCATIONS};
use warpstep_ir::Type;

/// A valid shader has far fewer inputs and outputs than this.
const MAX_SLOTS: usize = 1024;

/// Says which vertex or pixel a thread works on. It is at the start of every stack, whatever the shader declares.
pub mod invocation {
    use super::{BuiltIn, InterfaceSlot, SlotKind, Type};
    use warpstep_agent_protocol::vulkan::Stage;

    pub const VERTEX: u64 = 0;
    pub const INSTANCE: u64 = 4;
    pub const COORDINATES: u64 = 0;
    pub const IS_FRONT: u64 = 16;
    pub const IS_HELPER: u64 = 20;
    pub const PRIMITIVE: u64 = 24;
    pub(crate) const BYTES: u64 = 32;

    /// A built-in variable, with its name in GLSL, its place, and the type and the number of its components.
    pub type Part = (BuiltIn, &'static str, u64, Type, u32);

    pub fn parts(stage: &Stage) -> &'static [Part] {
        match stage {
            Stage::Compute => &[],
            Stage::Vertex => &[
                (BuiltIn::VertexIndex, "gl_VertexIndex", VERTEX, Type::S32, 1),
                (BuiltIn::InstanceIndex, "gl_InstanceIndex", INSTANCE, Type::S32, 1),
            ],
            Stage::Fragment(_) => &[
                (BuiltIn::FragCoord, "gl_FragCoord", COORDINATES, Type::F32, 4),
                (BuiltIn::FrontFacing, "gl_FrontFacing", IS_FRONT, Type::Bool, 1),
                (BuiltIn::HelperInvocation, "gl_HelperInvocation", IS_HELPER, Type::Bool, 1),
                (BuiltIn::PrimitiveId, "gl_PrimitiveID", PRIMITIVE, Type::S32, 1),
            ],
        }
    }

    pub(crate) fn slots(stage: &Stage) -> Vec<InterfaceSlot> {
        let of_part = |&(which, _, start, ty, count): &Part| {
            (0..count).map(move |index| InterfaceSlot {
                kind: SlotKind::BuiltIn(which, index as usize),
                is_output: false,
                address: start + 4 * u64::from(index),
                ty,
            })
        };
        parts(stage).iter().flat_map(of_part).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interpolation {
    Perspective,
    Linear,
    Flat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SlotKind {
    /// The number is that of the component or the element.
    BuiltIn(BuiltIn, usize),
    Located {
        location: usize,
        component: usize,
        /// This is set for the second colour of dual-source blending.
        is_second: bool,
        interpolation: Interpolation,
    },
}

#[derive(Debug, Clone, Copy)]
pub struct InterfaceSlot {
    pub kind: SlotKind,
    pub is_output: bool,
    /// Where it lies in the invocation's stack.
    pub address: u64,
    pub ty: Type,
}

/// Whether a built-in input depends on the draw. The others follow from the thread's coordinates.
pub(crate) fn is_of_draws(which: BuiltIn) -> bool {
    use BuiltIn::*;
    let of_vertices = matches!(which, VertexIndex | InstanceIndex | BaseVertex | BaseInstance | DrawIndex | ViewIndex);
    let of_samples = matches!(which, SampleId | SampleMask | SamplePosition | Layer | ViewportIndex);
    of_vertices || of_samples || matches!(which, FragCoord | FrontFacing | HelperInvocation | PrimitiveId | PointCoord)
}

/// What a variable or a member passes on to its parts.
#[derive(Clone, Copy)]
struct Qualifiers {
    builtin: Option<BuiltIn>,
    component: usize,
    is_second: bool,
    interpolation: Interpolation,
}

struct Flattening<'a> {
    decorations: &'a Decorations,
    is_output: bool,
    location: usize,
    slots: Vec<InterfaceSlot>,
}

impl Flattening<'_> {
    fn qualify(&mut self, outer: Qualifiers, of: impl Fn(Decoration) -> Option<u32>) -> Qualifiers {
        self.location = of(Decoration::Location).map_or(self.location, |location| location as usize);
        let own = [(Decoration::Flat, Interpolation::Flat), (Decoration::NoPerspective, Interpolation::Linear)];
        Qualifiers {
            builtin: of(Decoration::BuiltIn).map(|which| BuiltIn::from_u32(which).unwrap_or(BuiltIn::VertexId)),
            component: of(Decoration::Component).unwrap_or(0) as usize,
            is_second: outer.is_second || of(Decoration::Index) == Some(1),
            interpolation: own.into_iter().find(|(it, _)| of(*it).is_some()).map_or(outer.interpolation, |it| it.1),
        }
    }

    /// The error says what is not supported.
    fn add(&mut self, ty: &DataType, address: u64, qualifiers: Qualifiers) -> Result<(), String> {
        if ty.scalars == 0 || self.slots.len() as u64 + ty.scalars > MAX_SLOTS as u64 {
            return Err("an input or an output of this size".into());
        }
        match (&ty.shape, qualifiers.builtin) {
            (Shape::Struct(members), None) => members.iter().zip(0..).try_for_each(|(member, index)| {
                let decorations = self.decorations;
                let own = self.qualify(qualifiers, |it| decorations.of_member(ty.id, index, it));
                self.add(&member.ty, address + member.offset, own)
            }),
            (Shape::Sequence { kind, element, length, stride }, None) if *kind != SequenceKind::Vector => {
                (0..*length).try_for_each(|index| self.add(element, address + index * stride, qualifiers))
            }
            _ => self.add_numbers(ty, address, qualifiers),
        }
    }

    fn add_numbers(&mut self, ty: &DataType, address: u64, qualifiers: Qualifiers) -> Result<(), String> {
        use BuiltIn::*;
        let Qualifiers { builtin, component, is_second, interpolation } = qualifiers;
        for (index, (ty, offset)) in ty.layout().map_err(|error| error.to_string())?.into_iter().enumerate() {
            let is_known = |which| match self.is_output {
                true => matches!(which, Position | PointSize | ClipDistance | CullDistance | FragDepth | SampleMask),
                false => is_of_draws(which),
            };
            let kind = match builtin {
                _ if ty.bits() > 32 => return Err("an input or an output of 64 bits".into()),
                Some(which) if is_known(which) && index < DISTANCES => SlotKind::BuiltIn(which, index),
                Some(which) => return Err(format!("the built-in variable {which:?}")),
                None if self.location < LOCATIONS && component + index < 4 => SlotKind::Located {
                    location: self.location,
                    component: component + index,
                    is_second,
                    interpolation,
                },
                None => return Err(format!("an input or an output beyond {LOCATIONS} locations")),
            };
            self.slots.push(InterfaceSlot { kind, is_output: self.is_output, address: address + offset, ty });
        }
        self.location += usize::from(builtin.is_none());
        Ok(())
    }
}

/// Gives a variable its place, and adds its numbers to the shader's interface.
pub(crate) fn add(
    shader: &mut Shader,
    decorations: &Decorations,
    id: Id,
    ty: &DataType,
    is_output: bool,
) -> GlobalPlace {
    let mut flattening = Flattening { decorations, is_output, location: 0, slots: Vec::new() };
    let plain = Qualifiers { builtin: None, component: 0, is_second: false, interpolation: Interpolation::Perspective };
    let qualifiers = flattening.qualify(plain, |it| decorations.of(id, it));
    let is_same = |part: &&invocation::Part| Some(part.0) == qualifiers.builtin && !is_output;
    if let Some(part) = invocation::parts(&shader.settings.stage).iter().find(is_same) {
        return GlobalPlace::Private(part.2);
    }
    let start = shader.reserve_private(ty.size);
    match flattening.add(ty, start, qualifiers) {
        Ok(()) if shader.interface.len() < MAX_SLOTS => {
            shader.interface.extend(flattening.slots);
            GlobalPlace::Private(start)
        }
        result => GlobalPlace::Unsupported(result.err().unwrap_or("too many inputs and outputs".into())),
    }
}
