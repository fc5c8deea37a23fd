//! Serves `readMemory` and `writeMemory`, which the editor's hex view uses.

use super::stack::thread_id;
use super::{Adapter, FollowUp};
use crate::messages::memory::{MemoryReference, ReadMemoryArguments, WriteMemoryArguments};
use crate::messages::responses::ResponseBody;
use anyhow::{Result, ensure};
use base64::prelude::*;

const MAX_BYTES: usize = 16 << 20;

impl Adapter {
    pub fn read_memory(
        &mut self,
        ReadMemoryArguments { reference, count }: ReadMemoryArguments,
    ) -> Result<ResponseBody> {
        self.select_address_space(reference)?;
        let address = reference.address();
        let bytes = self.read_bytes(address, count)?;
        let unreadable_bytes = match count.saturating_sub(bytes.len()) {
            0 => None,
            missing => {
                Some(self.session()?.unreadable_length(address.wrapping_add(bytes.len() as u64), missing as u64))
            }
        };
        let data = BASE64_STANDARD.encode(&bytes);
        Ok(ResponseBody::ReadMemory { address: format!("{address:#x}"), data, unreadable_bytes })
    }

    pub fn write_memory(&mut self, arguments: WriteMemoryArguments) -> Result<ResponseBody> {
        let WriteMemoryArguments { reference, mut bytes, allow_partial } = arguments;
        self.select_address_space(reference)?;
        let address = reference.address();
        // A debugger may write whatever it can read.
        let writable = self.read_bytes(address, bytes.len())?.len();
        ensure!(
            allow_partial || writable == bytes.len(),
            "There is no memory at {:#x}, so nothing was written.",
            address.wrapping_add(writable as u64)
        );
        bytes.truncate(writable);
        if writable > 0 {
            self.session()?.write_memory(address, bytes)?;
            if self.is_stopped() {
                let can_invalidate = self.client.supports_invalidated_event;
                self.follow_up =
                    Some(if can_invalidate { FollowUp::InvalidateVariables } else { FollowUp::RefreshStop });
            }
        }
        Ok(ResponseBody::WriteMemory { offset: reference.offset, bytes_written: writable })
    }

    /// A request for memory names no frame, so this selects the host or the GPU, whichever the address came from.
    fn select_address_space(&mut self, reference: MemoryReference) -> Result<()> {
        self.select_frame(None)?;
        let inferior = self.stop.as_ref().map_or(warpstep_protocol::FIRST_INFERIOR, |stop| stop.inferior);
        match (self.references.is_host_address.get(&reference.base), self.is_host_frame(None)) {
            (Some(true), false) => self.select_thread_frame(thread_id(inferior, Some(1)), 0)?,
            // This fails once the kernel has ended, and then the host's view of the memory is the only one.
            (Some(false), true) => drop(self.session()?.select_thread(None)),
            _ => {}
        }
        Ok(())
    }

    /// Returns fewer than `count` bytes only if the memory after them cannot be read.
    fn read_bytes(&mut self, address: u64, count: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < count {
            ensure!(bytes.len() < MAX_BYTES, "At most {} MiB can be read at once.", MAX_BYTES >> 20);
            let piece = self.session()?.read_memory(address.wrapping_add(bytes.len() as u64), count - bytes.len())?;
            if piece.is_empty() {
                break;
            }
            bytes.extend(piece);
        }
        Ok(bytes)
    }
}
