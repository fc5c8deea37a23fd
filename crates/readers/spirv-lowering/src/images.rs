//! Lowers the instructions on images. One operation finds the texels, and plain loads and stores then reach them.

use crate::emit::{ZERO, float, with_sign};
use crate::function::{Lowering, Scalars, unknown_instruction};
use crate::memory::{Place, Pointer};
use crate::vertices::{private, word_type};
use warpstep_agent_protocol::vulkan::Stage;
use warpstep_ir::Operation::*;
use warpstep_ir::Src::Constant;
use warpstep_ir::Type::{self, *};
use warpstep_ir::outcome::{EQUAL, GREATER, LESS};
use warpstep_ir::{
    Address, ImageAction, MemoryOrder, Op, SampleOperands, Sampling, Space, Src, TextureAction, TextureOp,
};
use warpstep_spirv::{Id, ImageType, Instruction, Opcode, Result, Shape, invocation, malformed, unsupported};

#[derive(Clone, Copy)]
struct Image {
    ty: ImageType,
    view: Src,
    sampler: Src,
}

/// The optional operands of an instruction. Those that it lacks are empty.
#[derive(Default)]
struct Options {
    bias: Scalars,
    level: Scalars,
    gradients: [Scalars; 2],
    offset: Scalars,
    /// A gather may have an offset for each of its four texels.
    offsets: Scalars,
    lowest_level: Scalars,
}

fn texel_order() -> MemoryOrder {
    MemoryOrder { is_texel: true, ..MemoryOrder::default() }
}

fn three(values: &[Src]) -> [Src; 3] {
    [0, 1, 2].map(|index| values.get(index).copied().unwrap_or(ZERO))
}

impl Lowering<'_, '_> {
    /// `widths` has the bits of each result.
    fn image_op(&mut self, action: ImageAction, handles: [Src; 2], coordinates: Scalars, widths: &[u32]) -> Scalars {
        let registers: Vec<_> = widths.iter().map(|&bits| self.builder.register(bits)).collect();
        let (action, to) = (TextureAction::Image(action), registers.iter().copied().map(Some).collect());
        let [handle, sampler] = handles;
        self.push(Op::Texture(Box::new(TextureOp { action, handle, coordinates, layer: Some(sampler), to })));
        registers.into_iter().map(Src::Reg).collect()
    }

    /// Returns the nearest values that a format can hold.
    pub fn rounded(&mut self, format: Src, channels: &[Src]) -> Scalars {
        self.image_op(ImageAction::Round, [format, ZERO], channels.into(), &vec![32; channels.len()])
    }

    /// Returns the numbers of a value, each widened to 32 bits.
    fn words(&mut self, id: Id) -> Result<Scalars> {
        let ty = self.shader.type_of(id)?.scalar()?;
        Ok(self.scalars(id)?.into_iter().map(|value| self.convert(ty, word_type(ty), value)).collect())
    }

    fn image_operand(&mut self, id: Id) -> Result<Image> {
        match (&self.shader.type_of(id)?.shape, &self.scalars(id)?[..]) {
            (&Shape::Handle(Some(ty)), &[view, sampler]) => Ok(Image { ty, view, sampler }),
            _ => malformed(format!("%{id} is not an image")),
        }
    }

    fn options(&mut self, operands: &[u32]) -> Result<Options> {
        let mut options = Options::default();
        let Some((mask, ids)) = operands.split_first() else { return Ok(options) };
        let mut ids = ids.iter();
        let mut next = || ids.next().map_or_else(|| malformed("an image operand is missing"), |&id| self.words(id));
        // These are the bits of SPIR-V's image operands, whose values follow in this order.
        for bit in (0..32).filter(|bit| mask >> bit & 1 == 1) {
            match bit {
                0 => options.bias = next()?,
                1 => options.level = next()?,
                2 => options.gradients = [next()?, next()?],
                3 | 4 => options.offset = next()?,
                5 | 16 => options.offsets = next()?,
                7 => options.lowest_level = next()?,
                8 | 9 => drop(next()?),
                10..=14 => {}
                _ => return unsupported(format!("the image operand {:#x}", 1u32 << bit)),
            }
        }
        Ok(options)
    }

    fn sample_operands(
        &mut self,
        image: Image,
        place: &[Src],
        options: &Options,
    ) -> Result<(Sampling, SampleOperands<Src>)> {
        let ImageType { axes, is_cube, has_layers, .. } = image.ty;
        let (own, rest) = place.split_at(place.len().min(axes as usize));
        let gradients = match &options.gradients {
            [across, down] if !across.is_empty() => [three(across), three(down)],
            _ if !options.level.is_empty() => [[ZERO; 3]; 2],
            _ if matches!(self.shader.settings.stage, Stage::Fragment(_)) => [0, 1]
                .map(|axis| three(&own.iter().map(|&value| self.derivative(value, axis, false)).collect::<Scalars>())),
            _ => return unsupported("an implicit level of detail outside a fragment shader"),
        };
        let operands = SampleOperands {
            place: three(own),
            layer: if has_layers { three(rest)[0] } else { ZERO },
            level: options.level.first().or(options.bias.first()).copied().unwrap_or(ZERO),
            lowest_level: options.lowest_level.first().copied().unwrap_or(float(F32, f64::NEG_INFINITY)),
            gradients,
            offset: three(&options.offset),
        };
        Ok((Sampling { axes, is_cube, has_gradients: options.level.is_empty() }, operands))
    }

    /// Returns the sampler's comparison, and the address and the weight of each texel.
    fn taps(
        &mut self,
        action: ImageAction,
        image: Image,
        operands: SampleOperands<Src>,
        count: usize,
    ) -> (Src, Vec<[Src; 2]>) {
        let widths = [&[32][..], &[64, 32].repeat(count)].concat();
        let results = self.image_op(action, [image.view, image.sampler], operands.to_list(), &widths);
        (results[0], results[1..].as_chunks().0.to_vec())
    }

    /// Reads a channel of a texel. With a reference and a comparison, it gives 1 if they hold, and otherwise 0.
    fn channel(&mut self, ty: Type, address: Src, channel: usize, shadow: Option<[Src; 2]>) -> Src {
        let value = self.load_scalar(ty, Address::at(Space::Global, address).plus(4 * channel as u64), texel_order());
        let Some([reference, comparison]) = shadow else { return value };
        let outcome = [LESS, EQUAL, GREATER].into_iter().fold(ZERO, |found, outcome| {
            let holds = self.compare(outcome, F32, reference, value);
            self.select(U32, holds, Constant(outcome.into()), found)
        });
        let wanted = self.apply(And, U32, &[outcome, comparison]);
        let passes = self.compare(GREATER, U32, wanted, ZERO);
        self.select(F32, passes, float(F32, 1.0), ZERO)
    }

    fn sample(&mut self, instruction: &Instruction, ty: Type, channels: usize) -> Result<Scalars> {
        let [image, place] = instruction.words()?;
        let (image, mut place, name) = (self.image_operand(image)?, self.words(place)?, instruction.name());
        let mut reference = name.contains("Dref").then(|| self.scalar(instruction.words::<3>()?[2])).transpose()?;
        let options = self.options(instruction.rest(2 + usize::from(reference.is_some())))?;
        if let Some(&divisor) = place.get(image.ty.axes as usize).filter(|_| name.contains("Proj")) {
            place.iter_mut().chain(&mut reference).for_each(|it| *it = self.apply(Divide, F32, &[*it, divisor]));
        }
        let (how, operands) = self.sample_operands(image, &place, &options)?;
        let count = if ty.is_float() { 2 * how.corners() } else { 1 };
        let (comparison, taps) = self.taps(ImageAction::Sample(how), image, operands, count);
        let shadow = reference.map(|reference| [reference, comparison]);
        if !ty.is_float() {
            return Ok((0..channels).map(|channel| self.channel(ty, taps[0][0], channel, None)).collect());
        }
        let sums: Scalars = (0..channels).map(|_| self.copy(F32, ZERO)).collect();
        for [address, weight] in taps {
            let is_used = self.compare(GREATER, F32, weight, ZERO);
            self.when(is_used, |this| {
                for (channel, &sum) in sums.iter().enumerate() {
                    let value = this.channel(F32, address, channel, shadow);
                    let more = this.apply(MultiplyAdd, F32, &[value, weight, sum]);
                    sum.register().into_iter().for_each(|sum| this.move_into(sum, more));
                }
            });
        }
        Ok(sums)
    }

    fn gather(&mut self, opcode: Opcode, instruction: &Instruction, ty: Type) -> Result<Scalars> {
        let [image, place, third] = instruction.words()?;
        let (image, place) = (self.image_operand(image)?, self.words(place)?);
        let options = self.options(instruction.rest(3))?;
        if !options.bias.is_empty() || !options.level.is_empty() {
            return unsupported("a level of detail");
        }
        let (reference, channel) = match opcode {
            Opcode::ImageDrefGather => (Some(self.scalar(third)?), 0),
            _ => (None, self.shader.scalar_constant(third)? as usize % 4),
        };
        let options = Options { level: vec![ZERO], ..options };
        let (how, operands) = self.sample_operands(image, &place, &options)?;
        let mut values = Vec::new();
        let mut read = |this: &mut Self, operands, first: usize| {
            let (comparison, taps) = this.taps(ImageAction::Gather(how), image, operands, 4);
            let shadow = reference.map(|reference| [reference, comparison]);
            values.extend(taps[first..].iter().map(|tap| this.channel(ty, tap[0], channel, shadow)));
        };
        if options.offsets.is_empty() {
            read(self, operands, 0);
        }
        // Each offset gives the last texel of a gather of its own.
        for offset in options.offsets.chunks(2).take(4) {
            read(self, SampleOperands { offset: three(offset), ..operands }, 3);
        }
        Ok(values)
    }

    /// Returns a texel's address, whether it lies inside the image, and the image's format.
    fn locate(&mut self, image: Image, place: Id, options: &Options, faults_outside: bool) -> Result<[Src; 3]> {
        let ImageType { axes, has_layers, is_input_attachment, .. } = image.ty;
        let mut place = self.words(place)?;
        place.truncate(axes as usize + usize::from(has_layers));
        let mut offset = options.offset.clone();
        for axis in (0..2).filter(|_| is_input_attachment) {
            let centre = self.read(F32, private(invocation::COORDINATES), 4 * axis);
            offset.push(self.convert(F32, S32, centre));
        }
        place.iter_mut().zip(offset).for_each(|(at, offset)| *at = self.apply(Add, S32, &[*at, offset]));
        if axes == 1 {
            place.insert(place.len().min(1), ZERO);
        }
        let coordinates = [&three(&place)[..], &options.level].concat();
        let found =
            self.image_op(ImageAction::Locate { faults_outside }, [image.view, ZERO], coordinates, &[64, 1, 64]);
        Ok(three(&found))
    }

    pub fn texel_pointer(&mut self, instruction: &Instruction) -> Result<Pointer> {
        let [variable, place] = instruction.words()?;
        let variable = self.pointer(variable)?;
        let handles = self.load(&variable, Default::default())?;
        let (&Shape::Handle(Some(ty)), Shape::Pointer(_, target), &[view, sampler]) =
            (&variable.target.shape, &self.result_type(instruction)?.shape, &handles[..])
        else {
            return malformed("a texel's pointer has no image");
        };
        let [address, ..] = self.locate(Image { ty, view, sampler }, place, &Options::default(), true)?;
        Ok(Pointer { target: target.clone(), place: Place::Memory(Address::at(Space::Global, address)) })
    }

    fn write_texel(&mut self, instruction: &Instruction) -> Result {
        let [image, place, value] = instruction.words()?;
        let (image, options) = (self.image_operand(image)?, self.options(instruction.rest(3))?);
        let ty = word_type(self.shader.type_of(value)?.scalar()?);
        let mut channels = self.words(value)?;
        channels.resize(4, ZERO);
        // Vulkan defines a write outside the image to have no effect.
        let [address, is_inside, format] = self.locate(image, place, &options, false)?;
        self.when(is_inside, |this| {
            this.unless_helper(Space::Global, |this| {
                for (channel, value) in this.rounded(format, &channels).into_iter().enumerate() {
                    let address = Address::at(Space::Global, address).plus(4 * channel as u64);
                    this.store_scalar(ty, address, value, texel_order());
                }
            })
        });
        Ok(())
    }

    fn size(&mut self, image: Image, level: Scalars) -> (Scalars, Src) {
        let found = self.image_op(ImageAction::Size, [image.view, ZERO], level, &[32; 4]);
        let ImageType { axes, is_cube, has_layers, .. } = image.ty;
        let layers = self.apply(Divide, U32, &[found[2], Constant(if is_cube { 6 } else { 1 })]);
        let extents = &found[..if is_cube { 2 } else { axes as usize }];
        (extents.iter().copied().chain(has_layers.then_some(layers)).collect(), found[3])
    }

    pub fn image(&mut self, opcode: Opcode, instruction: &Instruction) -> Result<Scalars> {
        let [first] = instruction.words()?;
        let image = self.image_operand(first)?;
        if opcode == Opcode::ImageWrite {
            return self.write_texel(instruction).map(|()| Vec::new());
        }
        let result = self.result_type(instruction)?;
        let second = || Ok(instruction.words::<2>()?[1]);
        let (declared, channels) = match opcode {
            Opcode::Image => return Ok(vec![image.view, image.sampler]),
            Opcode::SampledImage => return Ok(vec![image.view, three(&self.scalars(second()?)?)[1]]),
            _ if instruction.name().starts_with("OpImageSparse") => return unknown_instruction(),
            _ => (result.scalar()?, result.scalars.min(4) as usize),
        };
        let ty = word_type(declared);
        let words = match opcode {
            _ if instruction.name().starts_with("OpImageSample") => self.sample(instruction, ty, channels)?,
            Opcode::ImageGather | Opcode::ImageDrefGather => self.gather(opcode, instruction, ty)?,
            Opcode::ImageFetch | Opcode::ImageRead => {
                let options = self.options(instruction.rest(2))?;
                let is_error = self.program.request.is_checked && !self.shader.settings.has_robust_images;
                let [address, ..] = self.locate(image, second()?, &options, is_error)?;
                (0..channels).map(|channel| self.channel(ty, address, channel, None)).collect()
            }
            Opcode::ImageQuerySize => self.size(image, Vec::new()).0,
            Opcode::ImageQueryLevels => vec![self.size(image, Vec::new()).1],
            Opcode::ImageQuerySizeLod => self.words(second()?).map(|level| self.size(image, level).0)?,
            Opcode::ImageQueryLod => {
                let place = self.words(second()?)?;
                let (how, operands) = self.sample_operands(image, &place, &Options::default())?;
                self.image_op(ImageAction::Level(how), [image.view, image.sampler], operands.to_list(), &[32; 2])
            }
            _ => return unknown_instruction(),
        };
        let narrowed = |word| self.convert(ty, if ty.is_float() { declared } else { with_sign(declared, false) }, word);
        Ok(words.into_iter().map(narrowed).collect())
    }
}
