//! The arguments of the requests that name an address: `readMemory`, `writeMemory` and `disassemble`.

use crate::json::read_object;
use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use serde::Deserialize;
use serde_json::Value;

const MAX_INSTRUCTIONS: i64 = 1 << 14;

/// An address that the adapter gave to the editor, and the offset that the editor has added to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryReference {
    pub base: u64,
    pub offset: i64,
}

pub struct ReadMemoryArguments {
    pub reference: MemoryReference,
    pub count: usize,
}

pub struct WriteMemoryArguments {
    pub reference: MemoryReference,
    pub bytes: Vec<u8>,
    pub allow_partial: bool,
}

pub struct DisassembleArguments {
    pub address: u64,
    /// How many instructions after `address` the first one is.
    pub instruction_offset: i32,
    pub instruction_count: i64,
}

impl MemoryReference {
    /// The text is hexadecimal after `0x`, and otherwise decimal.
    pub fn new(text: &str, offset: Option<i64>) -> Result<MemoryReference> {
        let base = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
        let base = base.with_context(|| format!("\"{text}\" is no address"))?;
        Ok(MemoryReference { base, offset: offset.unwrap_or(0) })
    }

    fn parse(arguments: &Value) -> Result<MemoryReference> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Keys {
            memory_reference: String,
            offset: Option<i64>,
        }
        let keys: Keys = read_object(arguments)?;
        MemoryReference::new(&keys.memory_reference, keys.offset)
    }

    pub fn address(self) -> u64 {
        self.base.wrapping_add_signed(self.offset)
    }
}

impl ReadMemoryArguments {
    pub fn parse(arguments: &Value) -> Result<ReadMemoryArguments> {
        #[derive(Deserialize)]
        struct Keys {
            count: usize,
        }
        let Keys { count } = read_object(arguments)?;
        Ok(ReadMemoryArguments { reference: MemoryReference::parse(arguments)?, count })
    }
}

impl WriteMemoryArguments {
    pub fn parse(arguments: &Value) -> Result<WriteMemoryArguments> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Keys {
            data: String,
            allow_partial: Option<bool>,
        }
        let keys: Keys = read_object(arguments)?;
        Ok(WriteMemoryArguments {
            bytes: BASE64_STANDARD.decode(keys.data).context("\"data\" is not base64")?,
            reference: MemoryReference::parse(arguments)?,
            allow_partial: keys.allow_partial.unwrap_or(false),
        })
    }
}

impl DisassembleArguments {
    pub fn parse(arguments: &Value) -> Result<DisassembleArguments> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Keys {
            instruction_count: i64,
            instruction_offset: Option<i32>,
        }
        let address = MemoryReference::parse(arguments)?.address();
        let Keys { instruction_count, instruction_offset } = read_object(arguments)?;
        ensure!(
            (0..=MAX_INSTRUCTIONS).contains(&instruction_count),
            "At most {MAX_INSTRUCTIONS} instructions can be shown at once."
        );
        Ok(DisassembleArguments { address, instruction_offset: instruction_offset.unwrap_or(0), instruction_count })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn an_address_is_hexadecimal_or_decimal_and_its_offset_may_be_negative() {
        for text in ["0x100", "256"] {
            assert_eq!(MemoryReference::new(text, Some(-6)).unwrap().address(), 250);
        }
        for text in ["", "0x", "ff", "-1", "0x10000000000000000"] {
            assert!(MemoryReference::new(text, None).is_err(), "{text}");
        }
    }

    #[test]
    fn written_data_is_base64() {
        let parse = |data| WriteMemoryArguments::parse(&json!({ "memoryReference": "0", "data": data }));
        assert_eq!(parse("Zm9v").unwrap().bytes, b"foo");
        assert!(parse("?").is_err());
    }

    #[test]
    fn the_number_of_instructions_is_limited() {
        let parse = |count| DisassembleArguments::parse(&json!({ "memoryReference": "0", "instructionCount": count }));
        assert_eq!([-1, 0, 16_384, 16_385].map(|count| parse(count).is_ok()), [false, true, true, false]);
    }
}
