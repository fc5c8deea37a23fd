//! Lowers what is particular to fragment shaders: interpolation, helper invocations, derivatives and discarding.
//!
//! Four neighbouring lanes are a quad. A lane whose pixel is not covered is a helper: it runs only if the shader needs
//! its neighbours' values, and it changes nothing outside its own stack.

use crate::emit::{ZERO, float};
use crate::function::{Lowering, Scalars};
use crate::vertices::{private, word_type};
use std::mem::offset_of;
use warpstep_agent_protocol::vulkan::{
    DrawArguments, FragmentOperations, FragmentOutcome, FragmentResult, Plane, Quad, Stage, Triangle, VertexPosition,
};
use warpstep_ir::Operation::*;
use warpstep_ir::Src::Constant;
use warpstep_ir::Type::*;
use warpstep_ir::outcome::{EQUAL, GREATER};
use warpstep_ir::{Address, Collective, CollectiveKind, Fence, Op, Shuffle, Space, SpecialRegister, Src};
use warpstep_spirv::{BuiltIn, Instruction, Interpolation, Opcode, Result, Shader, SlotKind, invocation};

fn needs_helpers(shader: &Shader) -> bool {
    let uses_neighbours = |instruction: &Instruction| {
        let name = instruction.name();
        ["OpDPd", "OpFwidth", "OpImageQueryLod", "OpGroupNonUniformQuad"].iter().any(|start| name.starts_with(start))
            || name.ends_with("ImplicitLod")
    };
    shader.functions.iter().flat_map(|function| &function.body).any(uses_neighbours)
}

/// A pixel of a triangle.
#[derive(Clone, Copy)]
struct Fragment {
    triangle: Address,
    /// The pixel's centre, from the triangle's origin.
    distance: [Src; 2],
}

impl Lowering<'_, '_> {
    pub fn is_helper(&mut self) -> Src {
        self.read(Bool, private(invocation::IS_HELPER), 0)
    }

    /// Emits writes to a space, which a helper must leave out unless that is its own.
    pub fn unless_helper(&mut self, space: Space, body: impl FnOnce(&mut Self)) {
        if space != Space::Global || !matches!(self.shader.settings.stage, Stage::Fragment(_)) {
            return body(self);
        }
        let is_helper = self.is_helper();
        let is_live = self.not(is_helper);
        self.when(is_live, body)
    }

    pub fn fragment_result(&mut self) -> Address {
        let thread = self.thread_number();
        self.draw_element(offset_of!(DrawArguments, results), thread, size_of::<FragmentResult>())
    }

    /// Notes what has become of the fragment, unless that is settled, and makes its thread a helper.
    pub fn settle(&mut self, outcome: FragmentOutcome) {
        self.unless_helper(Space::Global, |this| {
            let result = this.fragment_result();
            this.write(U32, result, offset_of!(FragmentResult, outcome), Constant(outcome as u64));
            this.write(U32, private(invocation::IS_HELPER), 0, Constant(1));
        })
    }

    pub fn leave_if_helper(&mut self) {
        let is_helper = self.is_helper();
        self.push_if(is_helper, Op::Exit);
    }

    fn on_plane(&mut self, Fragment { triangle, distance: [x, y] }: Fragment, plane: usize) -> Src {
        let [across, down, start] = [0, 4, 8].map(|offset| self.read(F32, triangle, plane + offset));
        let in_column = self.apply(MultiplyAdd, F32, &[down, y, start]);
        self.apply(MultiplyAdd, F32, &[across, x, in_column])
    }

    fn interpolate(&mut self, values: [Src; 3], weights: [Src; 3]) -> Src {
        // A value that is the same at all vertices stays exact in this form.
        let mut sum = values[0];
        for corner in 1..3 {
            let change = self.apply(Subtract, F32, &[values[corner], values[0]]);
            sum = self.apply(MultiplyAdd, F32, &[change, weights[corner], sum]);
        }
        sum
    }

    pub fn begin_fragment(&mut self, operations: &FragmentOperations) {
        let thread = self.leave_if_spare();
        let number = self.apply(ShiftRight, U32, &[thread, Constant(2)]);
        let quad = self.draw_element(offset_of!(DrawArguments, quads), number, size_of::<Quad>());
        let corner = self.apply(And, U32, &[thread, Constant(3)]);
        let coverage = self.read(U32, quad, offset_of!(Quad, coverage));
        let own_bit = self.apply(BitFieldExtract, U32, &[coverage, corner, Constant(1)]);
        let is_helper = self.compare(EQUAL, U32, own_bit, ZERO);
        let needs_helpers = needs_helpers(self.shader);
        if !needs_helpers {
            self.push_if(is_helper, Op::Exit);
        }
        let number = self.read(U32, quad, offset_of!(Quad, triangle));
        let triangle = self.draw_element(offset_of!(DrawArguments, triangles), number, size_of::<Triangle>());
        let centre = [0, 1].map(|axis| {
            let first = self.read(U32, quad, offset_of!(Quad, x) + 4 * axis);
            let step = self.apply(BitFieldExtract, U32, &[corner, Constant(axis as u64), Constant(1)]);
            let pixel = self.apply(Add, U32, &[first, step]);
            let edge = self.convert(U32, F32, pixel);
            self.apply(Add, F32, &[edge, float(F32, 0.5)])
        });
        let distance = [0, 1].map(|axis| {
            let origin = self.read(F32, triangle, offset_of!(Triangle, origin) + 4 * axis);
            self.apply(Subtract, F32, &[centre[axis], origin])
        });
        self.set_inputs(Fragment { triangle, distance }, centre, is_helper);
        if self.shader.tests_fragments_early {
            let depth = self.read(F32, private(invocation::COORDINATES), 8);
            self.test_fragment(operations, depth);
            if !needs_helpers {
                self.leave_if_helper();
            }
        }
    }

    fn set_inputs(&mut self, fragment: Fragment, centre: [Src; 2], is_helper: Src) {
        let triangle = fragment.triangle;
        let weights =
            [0, 1, 2].map(|it| self.on_plane(fragment, offset_of!(Triangle, weights) + it * size_of::<Plane>()));
        let inverse_w = self.fold(Add, F32, &weights);
        let vertices = [0, 4, 8].map(|offset| self.read(U32, triangle, offset_of!(Triangle, vertices) + offset));
        let mut corrected = None;
        let mut uncorrected = None;
        let mut located = None;
        for slot in self.slots(false) {
            let value = match slot.kind {
                SlotKind::BuiltIn(BuiltIn::FragCoord, 2) => self.on_plane(fragment, offset_of!(Triangle, depth)),
                SlotKind::BuiltIn(BuiltIn::FragCoord, axis) => centre.get(axis).copied().unwrap_or(inverse_w),
                SlotKind::BuiltIn(BuiltIn::HelperInvocation, _) => is_helper,
                SlotKind::BuiltIn(BuiltIn::FrontFacing, _) => self.read(Bool, triangle, offset_of!(Triangle, is_front)),
                SlotKind::BuiltIn(BuiltIn::PrimitiveId, _) => self.read(U32, triangle, offset_of!(Triangle, primitive)),
                SlotKind::BuiltIn(BuiltIn::PointCoord, axis) => {
                    self.on_plane(fragment, offset_of!(Triangle, point_coordinates) + axis % 2 * size_of::<Plane>())
                }
                SlotKind::BuiltIn(BuiltIn::SamplePosition, _) => float(F32, 0.5),
                SlotKind::BuiltIn(BuiltIn::SampleMask, 0) => self.select(U32, is_helper, ZERO, Constant(1)),
                SlotKind::BuiltIn(..) => ZERO,
                SlotKind::Located { location, component, interpolation, .. } => {
                    let known = located.take().filter(|&(last, _)| last == location);
                    let (_, places) = *located
                        .insert(known.unwrap_or_else(|| (location, vertices.map(|it| self.varying(location, it)))));
                    let weights = match interpolation {
                        _ if !slot.ty.is_float() => None,
                        Interpolation::Flat => None,
                        Interpolation::Perspective => Some(
                            *corrected
                                .get_or_insert_with(|| weights.map(|it| self.apply(Divide, F32, &[it, inverse_w]))),
                        ),
                        Interpolation::Linear => {
                            Some(*uncorrected.get_or_insert_with(|| self.times_w(weights, vertices)))
                        }
                    };
                    match weights {
                        Some(weights) => {
                            let values = places.map(|place| self.read(F32, place, 4 * component));
                            self.interpolate(values, weights)
                        }
                        None => self.read(word_type(slot.ty), places[0], 4 * component),
                    }
                }
            };
            self.set_slot(slot, value);
        }
    }

    fn times_w(&mut self, weights: [Src; 3], vertices: [Src; 3]) -> [Src; 3] {
        [0, 1, 2].map(|corner| {
            let array = offset_of!(DrawArguments, positions);
            let position = self.draw_element(array, vertices[corner], size_of::<VertexPosition>());
            let w = self.read(F32, position, offset_of!(VertexPosition, clip) + 12);
            self.apply(Multiply, F32, &[weights[corner], w])
        })
    }

    /// Returns the change of a float along an axis of the quad. A coarse one is that of the quad's first row or column.
    pub fn derivative(&mut self, value: Src, axis: u64, is_fine: bool) -> Src {
        let (lane, members) = (self.special(SpecialRegister::Lane), self.special(SpecialRegister::Active));
        let first = self.apply(And, U32, &[lane, Constant(31 ^ if is_fine { 1 << axis } else { 3 })]);
        let pair = self.apply(BitFieldExtract, U32, &[members, first, Constant(3)]);
        let wanted = Constant(1 | 2 << axis);
        let present = self.apply(And, U32, &[pair, wanted]);
        // If a neighbour has gone another way, Vulkan leaves the result undefined. Here it is 0.
        let has_both = self.compare(EQUAL, U32, present, wanted);
        let second = self.apply(Add, U32, &[first, Constant(1 << axis)]);
        let ends = [second, first].map(|end| {
            let (from, to) = ([value, self.select(U32, has_both, end, lane), Constant(31)], self.builder.register(32));
            let kind = CollectiveKind::Shuffle(Shuffle::Index);
            self.push(Op::Collective(Box::new(Collective { kind, members, from, to: [Some(to), None] })));
            Src::Reg(to)
        });
        self.apply(Subtract, F32, &ends)
    }

    pub fn fragment(&mut self, opcode: Opcode, instruction: &Instruction) -> Result<Option<Scalars>> {
        use Opcode::*;
        if !matches!(self.shader.settings.stage, Stage::Fragment(_)) {
            return Ok(None);
        }
        let axes: &[u64] = match opcode {
            DPdx | DPdxFine | DPdxCoarse => &[0],
            DPdy | DPdyFine | DPdyCoarse => &[1],
            Fwidth | FwidthFine | FwidthCoarse => &[0, 1],
            IsHelperInvocationEXT => return Ok(Some(vec![self.is_helper()])),
            // The fragments of a pixel run one after the other anyway, but a check must know that they would on a GPU.
            BeginInvocationInterlockEXT | EndInvocationInterlockEXT => {
                self.push(warpstep_ir::Op::Fence(Fence::Interlock { begins: opcode == BeginInvocationInterlockEXT }));
                return Ok(Some(Vec::new()));
            }
            Kill | TerminateInvocation | DemoteToHelperInvocation => {
                self.settle(FragmentOutcome::Discarded);
                if opcode != DemoteToHelperInvocation {
                    self.push(warpstep_ir::Op::Exit);
                }
                return Ok(Some(Vec::new()));
            }
            _ => return Ok(None),
        };
        let is_fine = !matches!(opcode, DPdxCoarse | DPdyCoarse | FwidthCoarse);
        let change = |this: &mut Self, [value, ..]: [Src; 4]| {
            let changes: Scalars = axes.iter().map(|&axis| this.derivative(value, axis, is_fine)).collect();
            if let [only] = changes[..] {
                return Ok(only);
            }
            let sizes: Scalars = changes.into_iter().map(|change| this.apply(Absolute, F32, &[change])).collect();
            Ok(this.fold(Add, F32, &sizes))
        };
        self.componentwise(&instruction.words::<1>()?, change).map(Some)
    }

    pub fn end_fragment(&mut self, operations: &FragmentOperations) {
        let output = |this: &mut Self, which| {
            let slot = this.slots(true).find(|slot| slot.kind == SlotKind::BuiltIn(which, 0))?;
            Some(this.slot_word(slot))
        };
        self.leave_if_helper();
        if let Some(mask) = output(self, BuiltIn::SampleMask) {
            let bit = self.apply(And, U32, &[mask, Constant(1)]);
            let is_covered = self.compare(GREATER, U32, bit, ZERO);
            self.require(is_covered, FragmentOutcome::Discarded);
        }
        if !self.shader.tests_fragments_early {
            let own = output(self, BuiltIn::FragDepth);
            let depth = own.unwrap_or_else(|| self.read(F32, private(invocation::COORDINATES), 8));
            self.test_fragment(operations, depth);
        }
        self.leave_if_helper();
        self.write_colours(operations);
        self.settle(FragmentOutcome::Passed);
    }
}
