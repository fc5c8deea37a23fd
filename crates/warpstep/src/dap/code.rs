//! Stacks, sources and instructions.

use super::memory::address;
use super::wire::pruned;
use super::{Adapter, GPU_THREAD, get, get_or};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use warpstep_engine::data::{Instruction, Language, Location, Pc};

const MAX_INSTRUCTIONS: i64 = 1 << 14;

impl Adapter {
    pub fn stack_trace(&mut self, arguments: &Value) -> Result<Value> {
        let thread = get(arguments, "threadId")?;
        let start = get_or(arguments, "startFrame", 0usize)?;
        let levels = get_or(arguments, "levels", 0usize)?;
        if thread == GPU_THREAD && self.session()?.focus().is_err() {
            return Ok(json!({ "stackFrames": [], "totalFrames": 0 }));
        }
        self.select(thread, 0)?;
        let session = self.session()?;
        let count = session.frame_count()?;
        let range = start..if levels == 0 { usize::MAX } else { start.saturating_add(levels) };
        let own = session.backtrace(range.clone())?;
        let launch = if thread == GPU_THREAD { session.launch_stack()? } else { Vec::new() };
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
                let mut source = self.client.source(file);
                source["presentationHint"] = if is_library(file) { "deemphasize" } else { "normal" }.into();
                source
            });
            pruned(json!({
                "id": self.references.frames.add((thread, Some(index).filter(|_| pc.is_some()))),
                "name": name,
                "source": source,
                "line": line.as_ref().map_or(0, |(_, number)| self.client.line_to(*number)),
                "column": if line.is_some() { self.client.first_column() } else { 0 },
                "instructionPointerReference": pc.filter(|_| thread == GPU_THREAD).map(|pc| pc.to_string()),
                "presentationHint": (pc.is_none() || line.is_none()).then_some("subtle"),
            }))
        };
        Ok(json!({ "stackFrames": all.map(describe).collect::<Vec<_>>(), "totalFrames": total }))
    }

    /// Gives exactly as many as are asked for; those outside the function are marked as invalid.
    pub fn disassemble(&mut self, arguments: &Value) -> Result<Value> {
        let at = address(arguments, "memoryReference")?;
        let count = get::<i64>(arguments, "instructionCount")?;
        ensure!(
            (0..=MAX_INSTRUCTIONS).contains(&count),
            "At most {MAX_INSTRUCTIONS} instructions can be shown at once."
        );
        let first = get_or(arguments, "instructionOffset", 0i32)?;
        let all = self.session()?.disassemble(Location::Address(Pc(at)), Language::Native).unwrap_or_default();
        let describe = |index: i64| {
            let pc = Pc(at.wrapping_add_signed((i64::from(first) + index) * Pc(0).plus(1).0 as i64));
            match all.binary_search_by_key(&pc, |instruction| instruction.pc).map(|found| &all[found]) {
                Ok(Instruction { ptx, sass, line, labels, .. }) => pruned(json!({
                    "address": pc.to_string(),
                    "instruction": sass.as_ref().or(ptx.as_ref()),
                    "symbol": labels.first(),
                    "location": line.as_ref().map(|line| self.client.source(&line.file)),
                    "line": line.as_ref().map(|line| self.client.line_to(line.number)),
                })),
                Err(_) => json!({ "address": pc.to_string(), "instruction": "", "presentationHint": "invalid" }),
            }
        };
        Ok(json!({ "instructions": (0..count).map(describe).collect::<Vec<_>>() }))
    }

    /// Editors ask for a file that they cannot open themselves.
    pub fn source_text(&mut self, arguments: &Value) -> Result<Value> {
        let file = self.client.path_from(get(&arguments["source"], "path")?)?;
        let (lines, _) = self.session()?.source(&file)?;
        Ok(json!({ "content": lines.join("\n") }))
    }
}
