//! Memory as bytes.

use super::{Adapter, GPU_THREAD, Sequel, get, get_or};
use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use serde_json::{Value, json};

const MAX_BYTES: usize = 16 << 20;

fn base_address(arguments: &Value, key: &str) -> Result<u64> {
    let text: String = get(arguments, key)?;
    let parsed = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
    parsed.with_context(|| format!("\"{text}\" is no address"))
}

/// A reference with its offset.
pub fn address(arguments: &Value, key: &str) -> Result<u64> {
    Ok(base_address(arguments, key)?.wrapping_add_signed(get_or(arguments, "offset", 0)?))
}

impl Adapter {
    /// A request for memory names no frame, so this selects the side, host or GPU, that gave out the reference.
    fn select_memory(&mut self, arguments: &Value) -> Result<u64> {
        let base = base_address(arguments, "memoryReference")?;
        self.select_frame(None)?;
        match (self.references.is_host_memory.get(&base), self.is_host_frame(None)) {
            (Some(true), false) => self.select(GPU_THREAD + 1, 0)?,
            // Once the kernel is over, only the host's view is left.
            (Some(false), true) => drop(self.session()?.select_thread(None)),
            _ => {}
        }
        address(arguments, "memoryReference")
    }

    /// It ends early only at memory that cannot be read.
    fn read_bytes(&mut self, at: u64, count: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < count {
            ensure!(bytes.len() < MAX_BYTES, "At most {} MiB can be read at once.", MAX_BYTES >> 20);
            let piece = self.session()?.read_memory(at.wrapping_add(bytes.len() as u64), count - bytes.len())?;
            if piece.is_empty() {
                break;
            }
            bytes.extend(piece);
        }
        Ok(bytes)
    }

    pub fn read_memory(&mut self, arguments: &Value) -> Result<Value> {
        let count: usize = get(arguments, "count")?;
        let at = self.select_memory(arguments)?;
        let bytes = self.read_bytes(at, count)?;
        let mut body = json!({ "address": format!("{at:#x}"), "data": BASE64_STANDARD.encode(&bytes) });
        if bytes.len() < count {
            let end = at.wrapping_add(bytes.len() as u64);
            body["unreadableBytes"] = self.session()?.unreadable_length(end, (count - bytes.len()) as u64).into();
        }
        Ok(body)
    }

    pub fn write_memory(&mut self, arguments: &Value) -> Result<Value> {
        let mut bytes = BASE64_STANDARD.decode(get::<String>(arguments, "data")?).context("\"data\" is not base64")?;
        let allows_partial = get_or(arguments, "allowPartial", false)?;
        let at = self.select_memory(arguments)?;
        // A debugger may write whatever it can read.
        let writable = self.read_bytes(at, bytes.len())?.len();
        ensure!(
            allows_partial || writable == bytes.len(),
            "There is no memory at {:#x}, so nothing was written.",
            at.wrapping_add(writable as u64)
        );
        bytes.truncate(writable);
        if writable > 0 {
            self.session()?.write_memory(at, bytes)?;
            if self.stop.is_some() && self.sequel.is_none() {
                let can_invalidate = self.client.supports_invalidated_event;
                self.sequel = Some(if can_invalidate { Sequel::Invalidate } else { Sequel::Refresh });
            }
        }
        Ok(json!({ "offset": get_or(arguments, "offset", 0i64)?, "bytesWritten": writable }))
    }
}
