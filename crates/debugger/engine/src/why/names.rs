//! Names the register or memory that held a value in the past. Instructions know only the sizes of their operands, so
//! the types come from the variables in scope.

use super::ValueTracer;
use crate::error::Result;
use crate::gpu::frames_of;
use warpstep_gpu_interface::{
    Activation, Extent, FrameMemory, Moment, Owner, PastValue, Pc, Space, ThreadId, ValueHolder,
};
use warpstep_symbols::words::{counted, describe_extent, short_name};
use warpstep_symbols::{CodePlace, Expression, Type, ValueReader};

/// Describes a path such as `[3].y` within `whole`.
fn part_of(path: &str, whole: &str) -> String {
    match path.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((index, "")) => format!("element {index} of {whole}"),
        Some(_) => format!("element {path} of {whole}"),
        None => format!("{whole}{path}"),
    }
}

impl ValueTracer<'_> {
    /// If the value is in a register that holds one of the user's variables at `pc`, returns its name and type.
    fn variable_in(&self, past_value: &PastValue, pc: Pc) -> Option<(String, Type)> {
        let ValueHolder::Register { name: Some(register), .. } = &past_value.holder else { return None };
        let mut user_frames = self.code.frames(pc).into_iter().enumerate().filter(|(_, frame)| frame.is_user_code());
        user_frames.find_map(|(inner_frames, _)| {
            let scope = self.code.scope(CodePlace { pc, inner_frames });
            scope.variable_in_register(register).map(|(name, ty)| (name.into(), ty.clone()))
        })
    }

    pub(super) fn variable_name(&self, past_value: &PastValue, pc: Pc) -> Option<String> {
        self.variable_in(past_value, pc).map(|(name, _)| name)
    }

    /// Names a thread by its invocation, vertex or pixel if it has one, and otherwise by its coordinates.
    pub(super) fn thread_name(&mut self, by: ThreadId, pc: Pc, before: Moment) -> Result<String> {
        let Some(stage) = self.code.symbols(pc).and_then(|symbols| symbols.shader_stage()) else {
            return Ok(by.thread.to_string());
        };
        self.history()?.seek(before)?;
        Ok(stage.invocation(self.gpu, by.lane).map_or_else(|| by.thread.to_string(), |it| it.to_string()))
    }

    pub(super) fn frame_memory(&mut self, past_value: &PastValue) -> Result<Option<FrameMemory>> {
        let (&ValueHolder::Memory { address, space: Space::Global, .. }, true) =
            (&past_value.holder, self.gpu.frames().is_ok())
        else {
            return Ok(None);
        };
        self.history()?.seek(past_value.before)?;
        Ok(self.gpu.frames().ok().and_then(|frames| frames.memory(address, past_value.before)))
    }

    /// Returns the input, output, block or private variable of a shader that holds a value, or the part of one.
    fn shader_global(&mut self, past_value: &PastValue, pc: Pc) -> Result<Option<(String, Type)>> {
        let shader = self.code.symbols(pc).filter(|symbols| symbols.shader_stage().is_some());
        let (Some(shader), &ValueHolder::Memory { address, space, .. }) = (shader, &past_value.holder) else {
            return Ok(None);
        };
        self.history()?.seek(past_value.before)?;
        let (lane, scope) = (past_value.viewer.lane, self.code.scope(CodePlace { pc, inner_frames: 0 }));
        let (address, reader) =
            (self.gpu.to_generic(lane, space, address), ValueReader::Thread(self.gpu, Activation { lane, depth: 0 }));
        let candidates = shader.global_names(Some(pc)).filter_map(|name| {
            let object = Expression::parse(name, &scope).ok()?.operand(reader).ok()?;
            let offset = address.checked_sub(object.address()?)?;
            // An array whose length is known only when it runs reaches to the end of its buffer.
            let is_in_buffer = space == Space::Global && self.gpu.allocation_end(object.address()?)? > address;
            let (path, ty) = object
                .ty
                .path_to(offset, past_value.shape.size())
                .filter(|_| offset < object.size() || is_in_buffer)?;
            Some((offset, part_of(&path, name), ty.clone()))
        });
        Ok(candidates.min_by_key(|(offset, ..)| *offset).map(|(_, name, ty)| (name, ty)))
    }

    /// Returns a name for what holds a past value, and the value with its variable's type. `pc` is the instruction that
    /// read it.
    pub(super) fn describe_datum(&mut self, mut past_value: PastValue, pc: Option<Pc>) -> Result<(String, PastValue)> {
        if let Some(FrameMemory::Named(name)) = self.frame_memory(&past_value)? {
            return Ok((name, past_value));
        }
        let of_shader = pc.map(|pc| self.shader_global(&past_value, pc)).transpose()?.flatten();
        let typed = match &past_value.holder {
            _ if of_shader.is_some() => of_shader,
            ValueHolder::Memory { offset_in: Some((offset, extent)), .. } => {
                self.typed_part(&past_value, *offset, extent, pc)?
            }
            &ValueHolder::Memory { space: Space::Local, address, .. } => self.stack_variable(&past_value, address)?,
            _ => pc.and_then(|pc| self.variable_in(&past_value, pc)),
        };
        if let Some((name, ty)) = typed {
            past_value.shape =
                ty.shape().filter(|shape| shape.size() == past_value.shape.size()).unwrap_or(past_value.shape);
            return Ok((name, past_value));
        }
        let size = past_value.shape.size();
        let name = match &past_value.holder {
            ValueHolder::Given(what) => what.to_string(),
            ValueHolder::Register { name, .. } => {
                let is_in_library = pc.is_some_and(|pc| {
                    self.code.scope(CodePlace { pc, inner_frames: 0 }).has_variables()
                        && self.code.user_site_at(pc).is_none()
                });
                name.clone().filter(|_| !is_in_library).unwrap_or_else(|| "a temporary".into())
            }
            ValueHolder::Memory { offset_in: Some((offset, extent)), .. } => match &extent.owner {
                Owner::Variable(name) if size == extent.size => short_name(name),
                Owner::Variable(name) => {
                    format!("{} at offset {offset} of {}", counted(size, "byte"), short_name(name))
                }
                _ => format!("{} at offset {offset} of {}", counted(size, "byte"), describe_extent(extent)),
            },
            ValueHolder::Memory { space: Space::Local, .. } => "a value on the stack".into(),
            ValueHolder::Memory { space: Space::Parameter, .. } => "an argument".into(),
            ValueHolder::Memory { address, space, .. } => format!("{space} memory at {address:#x}"),
        };
        Ok((name, past_value))
    }

    /// Returns the user's variable, or the part of one, that lies at an address in the thread's stack.
    fn stack_variable(&mut self, past_value: &PastValue, address: u64) -> Result<Option<(String, Type)>> {
        self.history()?.seek(past_value.before)?;
        let lane = past_value.viewer.lane;
        let stack = self.gpu.to_generic(lane, Space::Local, 0);
        let address = if address >= stack { address } else { stack + address };
        let frames = frames_of(self.gpu, self.code, lane).filter(|frame| frame.is_user_code);
        let mut variables =
            frames.flat_map(|frame| [(frame, false), (frame, true)]).flat_map(|(frame, are_parameters)| {
                self.code.scope(frame.place).values(are_parameters, ValueReader::Thread(self.gpu, frame.activation))
            });
        Ok(variables.find_map(|variable| {
            let object = variable.object.ok()?;
            let offset = address.checked_sub(object.address()?).filter(|&offset| offset < object.size())?;
            let (path, ty) = object.ty.path_to(offset, past_value.shape.size())?;
            Some((part_of(&path, &variable.name), ty.clone()))
        }))
    }

    /// Returns the element or member at an offset in a variable or an allocation, if its type can be told.
    fn typed_part(
        &mut self,
        past_value: &PastValue,
        offset: u64,
        extent: &Extent,
        pc: Option<Pc>,
    ) -> Result<Option<(String, Type)>> {
        let size = past_value.shape.size();
        if let Owner::Variable(symbol) = &extent.owner {
            let scope = pc.map(|pc| self.code.scope(CodePlace { pc, inner_frames: 0 })).unwrap_or_default();
            let found = scope.type_of_symbol(symbol).and_then(|ty| ty.path_to(offset, size));
            if let Some((path, ty)) = found {
                return Ok(Some((part_of(&path, &short_name(symbol)), ty.clone())));
            }
        }
        // An allocation has the type of the pointers through which the thread reached it.
        let (ValueHolder::Memory { address, .. }, Some(_)) = (&past_value.holder, pc) else { return Ok(None) };
        self.history()?.seek(past_value.before)?;
        let mut frames: Vec<_> =
            frames_of(self.gpu, self.code, past_value.viewer.lane).filter(|frame| frame.is_user_code).collect();
        frames.reverse();
        for (frame, are_parameters) in frames.into_iter().flat_map(|frame| [(frame, true), (frame, false)]) {
            let reader = ValueReader::Thread(self.gpu, frame.activation);
            let variables = self.code.scope(frame.place).values(are_parameters, reader).into_iter();
            let candidates = variables.filter_map(|variable| {
                let pointer = variable.object.ok()?;
                let distance =
                    address.checked_sub(reader.integer(&pointer).ok()?).filter(|&distance| distance <= offset)?;
                let array = pointer.ty.pointed_array()?;
                let (path, ty) = array.path_to(distance, size)?;
                let whole = if distance == offset { describe_extent(extent) } else { variable.name };
                Some((distance, part_of(&path, &whole), ty.clone()))
            });
            if let Some((_, name, ty)) = candidates.min_by_key(|(distance, ..)| *distance) {
                return Ok(Some((name, ty)));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::part_of;

    #[test]
    fn a_part_is_an_element_or_a_member() {
        assert_eq!(part_of("[3]", "tile"), "element 3 of tile");
        assert_eq!(part_of("[3].y", "tile"), "element [3].y of tile");
        assert_eq!(part_of(".y", "origin"), "origin.y");
    }
}
