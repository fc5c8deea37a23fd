//! Lowers what a fragment does to the attachments: the depth and stencil tests, and blending.

use crate::emit::{ZERO, float};
use crate::function::Lowering;
use crate::vertices::private;
use std::mem::offset_of;
use warpstep_agent_protocol::vulkan::{
    Blend, ColourOutput, DrawArguments, FragmentOperations, FragmentOutcome, FragmentResult, Numbers, StencilTest,
    TEXEL_BYTES, Target,
};
use warpstep_ir::Operation::*;
use warpstep_ir::Src::Constant;
use warpstep_ir::Type::*;
use warpstep_ir::outcome::{EQUAL, GREATER, LESS};
use warpstep_ir::{Address, Op, Space, Src};
use warpstep_spirv::{SlotKind, invocation};

type Colour = [Src; 4];

/// The colours that blending can use.
#[derive(Clone, Copy)]
struct BlendInputs {
    source: Colour,
    second_source: Colour,
    destination: Colour,
    constants: Colour,
}

impl Lowering<'_, '_> {
    /// Returns the thread's texel in the [`Target`] at this offset of the arguments.
    fn own_texel(&mut self, target: usize) -> Address {
        let [x, y] = [0, 4].map(|offset| {
            let centre = self.read(F32, private(invocation::COORDINATES), offset);
            self.convert(F32, U32, centre)
        });
        let pitch = self.draw_argument(U64, target + offset_of!(Target, pitch));
        let y = self.convert(U32, U64, y);
        let in_column = self.draw_element(target, x, TEXEL_BYTES as usize);
        let start = in_column.register().map_or(ZERO, Src::Reg);
        Address::at(Space::Global, self.apply(MultiplyAdd, U64, &[y, pitch, start]))
    }

    pub fn require(&mut self, condition: Src, otherwise: FragmentOutcome) {
        let fails = self.not(condition);
        self.when(fails, |this| this.settle(otherwise))
    }

    /// Does the tests, with their writes. A fragment that fails becomes a helper.
    pub fn test_fragment(&mut self, operations: &FragmentOperations, depth: Src) {
        if operations.tests_bounds {
            self.unless_helper(Space::Global, |this| {
                let texel = this.own_texel(offset_of!(DrawArguments, depth));
                let stored = this.read(F32, texel, 0);
                let within = [(0, GREATER | EQUAL), (4, LESS | EQUAL)].map(|(offset, outcomes)| {
                    let bound = this.draw_argument(F32, offset_of!(DrawArguments, depth_bounds) + offset);
                    this.compare(outcomes, F32, stored, bound)
                });
                let is_within = this.apply(And, Bool, &within);
                this.require(is_within, FragmentOutcome::FailedBounds);
            });
        }
        self.unless_helper(Space::Global, |this| {
            let [near, far] = [0, 4].map(|it| this.draw_argument(F32, offset_of!(DrawArguments, depth_range) + it));
            let depth = this.clamp(F32, depth, near, far);
            let result = this.fragment_result();
            this.write(F32, result, offset_of!(FragmentResult, depth), depth);
            let tested = operations.depth.map(|test| {
                let texel = this.own_texel(offset_of!(DrawArguments, depth));
                let (own, stored) =
                    (this.rounded(Constant(test.format.to_word()), &[depth])[0], this.read(F32, texel, 0));
                (this.compare(test.comparison & 7, F32, own, stored), test.writes.then_some((texel, own)))
            });
            if let Some(faces) = operations.stencil {
                let is_front = this.read(Bool, private(invocation::IS_FRONT), 0);
                let is_back = this.not(is_front);
                let passes = tested.map_or(Constant(1), |(passes, _)| passes);
                this.when(is_front, |this| this.test_stencil(faces[0], 0, passes));
                this.when(is_back, |this| this.test_stencil(faces[1], 1, passes));
            }
            let Some((passes, write)) = tested else { return };
            this.require(passes, FragmentOutcome::FailedDepth);
            if let Some((texel, own)) = write {
                this.unless_helper(Space::Global, |this| this.write(F32, texel, 0, own));
            }
        });
    }

    fn test_stencil(&mut self, test: StencilTest, face: usize, passes_depth: Src) {
        let texel = self.own_texel(offset_of!(DrawArguments, stencil));
        let stored = self.read(U32, texel, 0);
        let reference = self.draw_argument(U32, offset_of!(DrawArguments, stencil_references) + 4 * face);
        let [own, other] =
            [reference, stored].map(|it| self.apply(And, U32, &[it, Constant(test.compare_mask.into())]));
        let passes = self.compare(test.comparison & 7, U32, own, other);
        let [on_fail, on_depth_fail, on_pass] = [test.on_fail, test.on_depth_fail, test.on_pass].map(|operation| {
            // These are the values of VkStencilOp. The write mask below makes the last two wrap around.
            let step = self.apply(Add, S32, &[stored, Constant(if matches!(operation, 3 | 6) { 1 } else { u64::MAX })]);
            match operation {
                0 => stored,
                1 => ZERO,
                2 => reference,
                3 | 4 => self.clamp(S32, step, ZERO, Constant(255)),
                5 => self.apply(Not, U32, &[stored]),
                _ => step,
            }
        });
        let after_depth = self.select(U32, passes_depth, on_pass, on_depth_fail);
        let new = self.select(U32, passes, after_depth, on_fail);
        let parts = [(new, test.write_mask), (stored, !test.write_mask)];
        let parts = parts.map(|(value, mask)| self.apply(And, U32, &[value, Constant(mask.into())]));
        let merged = self.apply(Or, U32, &parts);
        self.write(U32, texel, 0, merged);
        self.require(passes, FragmentOutcome::FailedStencil);
    }

    /// Returns what the shader has left at a location, with `None` for a component that it does not declare.
    fn output_colour(&mut self, wanted: usize, wants_second: bool) -> [Option<Src>; 4] {
        let mut colour = [None; 4];
        for slot in self.slots(true) {
            if let SlotKind::Located { location, component, is_second, .. } = slot.kind
                && (location, is_second) == (wanted, wants_second)
            {
                colour[component] = Some(self.slot_word(slot));
            }
        }
        colour
    }

    pub fn write_colours(&mut self, operations: &FragmentOperations) {
        for (location, output) in operations.colours.iter().enumerate() {
            let Some(ColourOutput { format, write_mask, blend }) = *output else { continue };
            let given = self.output_colour(location, false);
            let is_written = |channel: usize| write_mask >> channel & 1 == 1 && format.bits[channel] > 0;
            if given == [None; 4] || !(0..4).any(is_written) {
                continue;
            }
            let missing = [ZERO, ZERO, ZERO, Constant(format.one().into())];
            let whole = |given: [Option<Src>; 4]| [0, 1, 2, 3].map(|it| given[it].unwrap_or(missing[it]));
            let texel = self.own_texel(offset_of!(DrawArguments, colours) + location * size_of::<Target>());
            let mut colour = whole(given);
            if let Some([of_colours, of_alpha]) = blend.filter(|_| !format.is_integer()) {
                let second = whole(self.output_colour(location, true));
                let constants =
                    [0, 4, 8, 12].map(|it| self.draw_argument(F32, offset_of!(DrawArguments, blend_constants) + it));
                let [source, second_source, constants] = [colour, second, constants].map(|colour| {
                    colour.map(|value| match format.numbers {
                        Numbers::Float => value,
                        Numbers::Snorm => self.clamp(F32, value, float(F32, -1.0), float(F32, 1.0)),
                        _ => self.clamp(F32, value, ZERO, float(F32, 1.0)),
                    })
                });
                let destination = [0, 4, 8, 12].map(|offset| self.read(F32, texel, offset));
                let inputs = BlendInputs { source, second_source, destination, constants };
                colour = [0, 1, 2, 3].map(|it| self.blend(if it == 3 { of_alpha } else { of_colours }, inputs, it));
            }
            let kept = [0, 1, 2, 3].map(|channel| if is_written(channel) { colour[channel] } else { ZERO });
            for (channel, value) in self.rounded(Constant(format.to_word()), &kept).into_iter().enumerate() {
                if is_written(channel) {
                    self.write(if format.is_integer() { U32 } else { F32 }, texel, 4 * channel, value);
                }
            }
        }
    }

    /// Multiplies a value by a `VkBlendFactor`. From 2 on, these come in pairs, of which the second is 1 minus the first.
    fn weighted(&mut self, value: Src, factor: u32, inputs: BlendInputs, channel: usize) -> Src {
        let BlendInputs { source, second_source, destination, constants } = inputs;
        let one = float(F32, 1.0);
        let (plain, is_inverted) = match factor {
            0 => return ZERO,
            1 => return value,
            2..=13 => {
                let pairs = [
                    source[channel],
                    destination[channel],
                    source[3],
                    destination[3],
                    constants[channel],
                    constants[3],
                ];
                (pairs[factor as usize / 2 - 1], factor % 2 == 1)
            }
            14 if channel == 3 => return value,
            14 => {
                let room = self.apply(Subtract, F32, &[one, destination[3]]);
                (self.apply(Min, F32, &[source[3], room]), false)
            }
            _ => (second_source[if factor < 17 { channel } else { 3 }], factor.is_multiple_of(2)),
        };
        let weight = if is_inverted { self.apply(Subtract, F32, &[one, plain]) } else { plain };
        self.apply(Multiply, F32, &[value, weight])
    }

    fn blend(&mut self, blend: Blend, inputs: BlendInputs, channel: usize) -> Src {
        let plain = [inputs.source[channel], inputs.destination[channel]];
        let source = self.weighted(plain[0], blend.source, inputs, channel);
        let destination = self.weighted(plain[1], blend.destination, inputs, channel);
        // These are the values of VkBlendOp.
        match blend.operation {
            0 => self.apply(Add, F32, &[source, destination]),
            1 => self.apply(Subtract, F32, &[source, destination]),
            2 => self.apply(Subtract, F32, &[destination, source]),
            3 => self.apply(Min, F32, &plain),
            4 => self.apply(Max, F32, &plain),
            _ => {
                self.push(Op::Unsupported("an advanced blend operation".into()));
                ZERO
            }
        }
    }
}
