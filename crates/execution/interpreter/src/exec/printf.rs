//! `printf` in a kernel. Its arguments lie in a buffer, each aligned to its size.

use super::inspect::ThreadMemory;
use warpstep_printf::{PrintfArgument, PrintfArguments};

struct ArgumentBuffer<'a, 'm> {
    memory: &'a ThreadMemory<'m>,
    next: u64,
    taken: u64,
}

impl ArgumentBuffer<'_, '_> {
    fn take(&mut self, size: usize) -> Result<u64, u64> {
        let address = self.next.checked_next_multiple_of(size as u64).ok_or(self.next)?;
        let mut bytes = [0; 8];
        self.memory.read(address, &mut bytes[..size]).ok_or(address)?;
        self.next = address + size as u64;
        self.taken += 1;
        Ok(u64::from_le_bytes(bytes))
    }
}

impl PrintfArguments for ArgumentBuffer<'_, '_> {
    type Error = u64;

    fn integer(&mut self, size: usize) -> Result<PrintfArgument<u64>, u64> {
        self.take(size).map(PrintfArgument::Known)
    }

    fn double(&mut self) -> Result<PrintfArgument<f64>, u64> {
        self.take(8).map(f64::from_bits).map(PrintfArgument::Known)
    }

    fn text(&mut self) -> Result<PrintfArgument<Vec<u8>>, u64> {
        match self.take(8)? {
            0 => Ok(PrintfArgument::Known(b"(null)".to_vec())),
            address => self.memory.string(address).map(PrintfArgument::Known),
        }
    }
}

/// Appends the text, and returns the number of arguments used. The error is an address that cannot be read.
pub fn format(format: u64, arguments: u64, memory: &ThreadMemory<'_>, out: &mut Vec<u8>) -> Result<u64, u64> {
    if format == 0 {
        return Ok(u64::MAX);
    }
    let mut buffer = ArgumentBuffer { memory, next: arguments, taken: 0 };
    warpstep_printf::format(&memory.string(format)?, &mut buffer, out).map(|()| buffer.taken)
}
