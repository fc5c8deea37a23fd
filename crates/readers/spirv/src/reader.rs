//! Makes a [`Shader`] in one pass over a module's instructions.

use crate::decorations::Decorations;
use crate::interface::{self, invocation};
use crate::{
    BuiltIn, DataType, Error, Function, Global, GlobalPlace, Id, Instruction, Opcode, Result, Shader, Shape,
    SourcePosition, StorageClass, constants, debug, malformed, unsupported,
};
use rspirv::spirv::{Decoration, ExecutionMode, ExecutionModel};
use warpstep_agent_protocol::vulkan::{PUSH_CONSTANT_BYTES, PipelineSettings, Stage, THREADS};

/// The most numbers that all constants together may consist of.
const MAX_CONSTANT_SCALARS: usize = 1 << 24;

#[derive(Default)]
struct Reader {
    shader: Shader,
    decorations: Decorations,
    entry: Option<Id>,
    /// The variables that the entry point lists.
    listed: rustc_hash::FxHashSet<Id>,
    /// The ids of the constants that give the workgroup's size, if it is given so.
    workgroup_ids: Vec<Id>,
    function: Option<Function>,
    instruction_count: u32,
    constant_scalars: usize,
}

pub fn read(instructions: Vec<Instruction>, settings: PipelineSettings) -> Result<Shader> {
    let mut shader = Shader { interface: invocation::slots(&settings.stage), settings, ..Shader::default() };
    if !shader.interface.is_empty() {
        shader.workgroup = [THREADS, 1, 1];
        shader.private_bytes = invocation::BYTES;
    }
    let mut reader = Reader { shader, ..Reader::default() };
    instructions.into_iter().try_for_each(|instruction| reader.take(instruction))?;
    let Reader { mut shader, entry, workgroup_ids, .. } = reader;
    let Some(entry) = shader.functions.iter().position(|function| Some(function.id) == entry) else {
        return malformed(format!("it has no entry point of this stage named {}", shader.settings.entry_point));
    };
    shader.entry = entry;
    shader.functions[entry].name = shader.settings.entry_point.clone();
    let extents: Vec<_> = workgroup_ids.iter().filter_map(|&id| shader.constant(id)).flatten().copied().collect();
    if let [x, y, z] = extents[..] {
        shader.workgroup = [x, y, z].map(|extent| extent as u32);
    }
    if shader.workgroup.contains(&0) { malformed("its workgroup has no size") } else { Ok(shader) }
}

impl Reader {
    fn take(&mut self, instruction: Instruction) -> Result {
        let shader = &mut self.shader;
        if shader.debug.read_core(&instruction)? {
            return Ok(());
        }
        if let Some(set) = shader.instruction_set(&instruction).filter(|set| set.starts_with("NonSemantic.")) {
            if set.starts_with(debug::SET_PREFIX) {
                let number =
                    |id| shader.constants.get(&id).and_then(|scalars| scalars.first()).map_or(0, |&it| it as u32);
                shader.debug.read_extended(&instruction, number);
            }
            return Ok(());
        }
        if instruction.result_type != 0
            && shader.result_types.insert(instruction.result, instruction.result_type).is_some()
        {
            return malformed(format!("%{} is defined twice", instruction.result));
        }
        if instruction.opcode() == Some(Opcode::Function) {
            self.begin_function(instruction.result);
        }
        if self.function.is_some() { self.take_in_function(instruction) } else { self.take_declaration(&instruction) }
    }

    fn begin_function(&mut self, id: Id) {
        let debug = &mut self.shader.debug;
        debug.position = SourcePosition {
            line: debug.position.line * u32::from(debug.position.is_exact),
            scope: 0,
            inlined_at: 0,
            ..debug.position
        };
        // glslang appends the parameters' types, as in `mix(f1;f1;`.
        let name = debug.names.get(&id).and_then(|name| name.split('(').next()).filter(|name| !name.is_empty());
        let name = name.map_or_else(|| format!("function_{id}"), |name| name.replace('@', "_"));
        self.function = Some(Function { id, name, first_instruction: self.instruction_count, ..Function::default() });
    }

    fn take_in_function(&mut self, instruction: Instruction) -> Result {
        let position = &mut self.shader.debug.position;
        let Some(function) = &mut self.function else { return Ok(()) };
        match instruction.opcode() {
            Some(Opcode::FunctionParameter) => function.parameters.push(instruction.result),
            Some(Opcode::Label) => function.labels.push((instruction.result, function.body.len() as u32)),
            Some(Opcode::SelectionMerge | Opcode::LoopMerge | Opcode::Nop) => {}
            Some(Opcode::FunctionEnd) => {
                if function.labels.last().is_none_or(|&(_, index)| index as usize == function.body.len()) {
                    return malformed(format!("{} lacks the end of a block", function.name));
                }
                position.is_exact = false;
                self.shader.functions.extend(self.function.take());
            }
            _ => {
                let ends_block = !instruction.targets(1).is_empty();
                function.body.push(Instruction { position: *position, ..instruction });
                position.is_exact &= !ends_block;
                self.instruction_count += 1;
            }
        }
        Ok(())
    }

    fn take_declaration(&mut self, instruction: &Instruction) -> Result {
        let shader = &mut self.shader;
        match (instruction.opcode(), &instruction.operands[..]) {
            (Some(Opcode::ExtInstImport), _) => _ = shader.imports.insert(instruction.result, instruction.string(0)),
            (Some(Opcode::EntryPoint), &[model, id, ..]) => {
                let wanted = match shader.settings.stage {
                    Stage::Compute => ExecutionModel::GLCompute,
                    Stage::Vertex => ExecutionModel::Vertex,
                    Stage::Fragment(_) => ExecutionModel::Fragment,
                };
                let name = instruction.string(2);
                if self.entry.is_none() && name == shader.settings.entry_point && model == wanted as u32 {
                    self.entry = Some(id);
                    self.listed = instruction.rest(3 + name.len() / 4).iter().copied().collect();
                }
            }
            (Some(Opcode::ExecutionMode | Opcode::ExecutionModeId), &[id, mode, ref rest @ ..])
                if Some(id) == self.entry =>
            {
                match (ExecutionMode::from_u32(mode), rest) {
                    (Some(ExecutionMode::LocalSize), &[x, y, z]) => shader.workgroup = [x, y, z],
                    (Some(ExecutionMode::EarlyFragmentTests), _) => shader.tests_fragments_early = true,
                    (Some(ExecutionMode::LocalSizeId), _) => self.workgroup_ids = rest.to_vec(),
                    (Some(mode @ (ExecutionMode::RoundingModeRTZ | ExecutionMode::DenormFlushToZero)), _) => {
                        return unsupported(format!("the execution mode {mode:?}"));
                    }
                    _ => {}
                }
            }
            (Some(Opcode::Decorate), _) => self.decorations.add(instruction)?,
            (Some(Opcode::MemberDecorate), _) => self.decorations.add_to_member(instruction)?,
            (Some(Opcode::DecorationGroup), _) => return unsupported(instruction.name()),
            (Some(Opcode::TypeForwardPointer), &[id, _]) => _ = shader.types.insert(id, DataType::device_address(id)?),
            (Some(Opcode::Variable), &[class, ref initializer @ ..]) => {
                self.add_global(instruction.result, class, initializer.first().copied())?
            }
            _ if instruction.name().starts_with("OpType") => {
                let ty = DataType::read(instruction, shader, &self.decorations)?;
                shader.types.insert(instruction.result, ty);
            }
            _ if instruction.result_type != 0 => self.add_constant(instruction)?,
            _ => {}
        }
        Ok(())
    }

    fn add_constant(&mut self, instruction: &Instruction) -> Result {
        let id = instruction.result;
        let number = self.decorations.of(id, Decoration::SpecId);
        let given = self.shader.settings.constants.iter().find(|(own, _)| Some(*own) == number).map(|given| given.1);
        let scalars = match constants::read(instruction, given, &self.shader) {
            // Such a constant matters only if it is used.
            Err(Error::Unsupported(_)) if instruction.opcode() != Some(Opcode::SpecConstantOp) => return Ok(()),
            scalars => scalars?,
        };
        self.constant_scalars += scalars.len();
        if self.constant_scalars > MAX_CONSTANT_SCALARS {
            return unsupported(format!("constants of more than {MAX_CONSTANT_SCALARS} numbers"));
        }
        if self.decorations.of(id, Decoration::BuiltIn) == Some(BuiltIn::WorkgroupSize as u32) {
            self.workgroup_ids = vec![id];
        }
        self.shader.constants.insert(id, scalars.into());
        Ok(())
    }

    fn add_global(&mut self, id: Id, class: u32, initializer: Option<Id>) -> Result {
        let Shape::Pointer(_, ty) = &self.shader.type_of(id)?.shape else {
            return unsupported(format!("a variable of the storage class {class}"));
        };
        let ty = ty.clone();
        let decoration = |decoration| self.decorations.of(id, decoration);
        let place = match StorageClass::from_u32(class) {
            Some(StorageClass::Private) => GlobalPlace::Private(self.shader.reserve_private(ty.size)),
            Some(StorageClass::Workgroup) if self.decorations.of(ty.id, Decoration::Block).is_some() => {
                GlobalPlace::Unsupported("blocks that overlap in shared memory".into())
            }
            Some(StorageClass::Workgroup) => GlobalPlace::Shared,
            Some(StorageClass::PushConstant) if ty.size <= PUSH_CONSTANT_BYTES => GlobalPlace::PushConstants,
            Some(StorageClass::PushConstant) => {
                GlobalPlace::Unsupported(format!("over {PUSH_CONSTANT_BYTES} bytes of push constants"))
            }
            Some(StorageClass::Uniform | StorageClass::StorageBuffer | StorageClass::UniformConstant) => {
                let [set, binding] =
                    [Decoration::DescriptorSet, Decoration::Binding].map(|it| decoration(it).unwrap_or(0));
                match self.shader.settings.find(set, binding) {
                    Some((offset, count)) => {
                        GlobalPlace::Descriptor(offset, matches!(ty.shape, Shape::Sequence { .. }).then_some(count))
                    }
                    None => GlobalPlace::Unsupported(format!(
                        "an acceleration structure, an inline block or a descriptor that the layout lacks, at set {set}, binding {binding}"
                    )),
                }
            }
            Some(StorageClass::Input)
                if let Some(which) = decoration(Decoration::BuiltIn).and_then(BuiltIn::from_u32)
                    && !interface::is_of_draws(which) =>
            {
                GlobalPlace::BuiltIn(which)
            }
            Some(class @ (StorageClass::Input | StorageClass::Output)) if self.listed.contains(&id) => {
                interface::add(&mut self.shader, &self.decorations, id, &ty, class == StorageClass::Output)
            }
            class => GlobalPlace::Unsupported(format!(
                "a variable of the class {:?}",
                class.unwrap_or(StorageClass::Generic)
            )),
        };
        self.shader.globals.push(Global { id, ty, place, initializer });
        Ok(())
    }
}
