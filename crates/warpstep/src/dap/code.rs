//! Stacks, instructions and memory.

use super::breakpoints::address;
use super::wire::pruned;
use super::{Adapter, GPU_THREAD, Sequel, get, get_or};
use anyhow::{Result, ensure};
use base64::prelude::*;
use serde_json::{Value, json};
use warpstep_engine::data::{Instruction, Language, Location, Pc};

const MAX_INSTRUCTIONS: i64 = 1 << 14;

pub fn source(file: &str) -> Value {
    let path = warpstep_symbols::source::locate(file);
    json!({ "name": file.rsplit('/').next(), "path": std::path::absolute(&path).unwrap_or(path) })
}

impl Adapter {
    pub fn stack_trace(&mut self, arguments: &Value) -> Result<Value> {
        let (thread, start, levels) = (
            get(arguments, "threadId")?,
            get_or(arguments, "startFrame", 0usize)?,
            get_or(arguments, "levels", 0usize)?,
        );
        if thread == GPU_THREAD && self.session()?.focus().is_err() {
            return Ok(json!({ "stackFrames": [], "totalFrames": 0 }));
        }
        self.select(thread, 0)?;
        let (offset, session) = (self.line_offset(), self.session()?);
        let (count, range) =
            (session.frame_count()?, start..if levels == 0 { usize::MAX } else { start.saturating_add(levels) });
        let (own, launch) = (
            session.backtrace(range.clone())?,
            if thread == GPU_THREAD { session.launch_stack()? } else { Vec::new() },
        );
        let total = count + launch.len();
        let live = own.into_iter().map(|frame| {
            (
                frame.index,
                frame.site.function,
                frame.site.line.map(|line| (line.file, line.number)),
                Some(frame.site.pc),
            )
        });
        let recorded = (count..).zip(launch).filter(|(index, _)| range.contains(index));
        let all = live.chain(recorded.map(|(index, place)| {
            (index, format!("{} [at the launch]", place.function), place.file.zip(place.line), None)
        }));
        let describe = |(index, name, line, pc): (usize, String, Option<(String, u32)>, Option<Pc>)| {
            // Editors show the first frame whose source they are not told to pass over.
            let is_library = |file: &str| {
                !warpstep_symbols::source::locate(file).is_file() || warpstep_symbols::source::is_toolkit_header(file)
            };
            let source = line.as_ref().map(|(file, _)| {
                let mut source = source(file);
                source["presentationHint"] = if is_library(file) { "deemphasize" } else { "normal" }.into();
                source
            });
            pruned(json!({
                "id": self.references.frame(thread, Some(index).filter(|_| pc.is_some())),
                "name": name,
                "source": source,
                "line": line.as_ref().map_or(0, |(_, number)| number.saturating_sub(offset)),
                "column": u32::from(line.is_some()),
                "instructionPointerReference": pc.filter(|_| thread == GPU_THREAD).map(|pc| pc.to_string()),
                "presentationHint": (pc.is_none() || line.is_none()).then_some("subtle"),
            }))
        };
        Ok(json!({ "stackFrames": all.map(describe).collect::<Vec<_>>(), "totalFrames": total }))
    }

    /// Gives exactly as many as are asked for; those outside the function are marked as invalid.
    pub fn disassemble(&mut self, arguments: &Value) -> Result<Value> {
        let (at, count) = (address(arguments, "memoryReference")?, get::<i64>(arguments, "instructionCount")?);
        ensure!(
            (0..=MAX_INSTRUCTIONS).contains(&count),
            "At most {MAX_INSTRUCTIONS} instructions can be shown at once."
        );
        let (first, offset) = (get_or(arguments, "instructionOffset", 0i32)?, self.line_offset());
        let all = self.session()?.disassemble(Location::Address(Pc(at)), Language::Native).unwrap_or_default();
        let describe = |index: i64| {
            let pc = Pc(at.wrapping_add_signed((i64::from(first) + index) * Pc(0).plus(1).0 as i64));
            match all.binary_search_by_key(&pc, |instruction| instruction.pc).map(|found| &all[found]) {
                Ok(Instruction { ptx, sass, line, labels, .. }) => pruned(json!({
                    "address": pc.to_string(),
                    "instruction": sass.as_ref().or(ptx.as_ref()),
                    "symbol": labels.first(),
                    "location": line.as_ref().map(|line| source(&line.file)),
                    "line": line.as_ref().map(|line| line.number - offset),
                })),
                Err(_) => json!({ "address": pc.to_string(), "instruction": "", "presentationHint": "invalid" }),
            }
        };
        Ok(json!({ "instructions": (0..count).map(describe).collect::<Vec<_>>() }))
    }

    pub fn read_memory(&mut self, arguments: &Value) -> Result<Value> {
        let (at, count) = (address(arguments, "memoryReference")?, get::<usize>(arguments, "count")?);
        let bytes = self.session()?.read_memory(at, count)?;
        Ok(
            json!({ "address": format!("{at:#x}"), "data": BASE64_STANDARD.encode(&bytes), "unreadableBytes": count - bytes.len() }),
        )
    }

    pub fn write_memory(&mut self, arguments: &Value) -> Result<Value> {
        let (at, bytes) =
            (address(arguments, "memoryReference")?, BASE64_STANDARD.decode(get::<String>(arguments, "data")?)?);
        let size = bytes.len();
        self.session()?.write_memory(at, bytes)?;
        self.sequel = self.stop.as_ref().map(|_| Sequel::Refresh);
        Ok(json!({ "bytesWritten": size }))
    }
}
