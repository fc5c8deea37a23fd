//! Values as trees that open a page at a time, and memory as bytes.

use crate::data::Inspected;
use crate::{Error, Result, Session, refuse};
use std::ops::Range;
use warpstep_gpu_interface::{Gpu, Kind, Lane, Unavailable};
use warpstep_symbols::{Format, Parts, show};

/// One call gives at most this many parts, or bytes.
const MAX_PARTS: u64 = 1 << 16;
const MAX_BYTES: usize = 1 << 20;
/// An array that is longer is shown only by its length, until it is opened.
const MAX_SPELT_OUT: u64 = 16;

/// So that a member or an index can follow.
pub(crate) fn grouped(text: &str) -> String {
    let is_simple = text.chars().all(|character| character.is_alphanumeric() || "_.[]".contains(character));
    if is_simple { text.into() } else { format!("({text})") }
}

/// Reads as much from the start of a range as can be read, and returns how much that is.
pub(crate) fn readable_length(gpu: &dyn Gpu, lane: Lane, address: u64, bytes: &mut [u8]) -> usize {
    let mut readable = 0;
    let mut unreadable = bytes.len() + 1;
    while readable + 1 < unreadable {
        let length = if unreadable > bytes.len() { bytes.len() } else { readable.midpoint(unreadable) };
        match gpu.read(lane, address, &mut bytes[..length]) {
            Ok(()) | Err(Unavailable::Unassigned) => readable = length,
            Err(_) => unreadable = length,
        }
    }
    readable
}

impl Session {
    pub fn inspect(&self, text: &str) -> Result<Inspected> {
        if self.is_for_gdb(text) {
            return self.inspect_on_host(text);
        }
        let expression = self.parse(text)?;
        let reader = self.context().1;
        if expression.is_assignment() {
            return refuse("Only `print` and `set var` can assign, for the thread in focus.");
        }
        let object = expression.operand(reader);
        let (ty, parts, is_array, address) = match &object {
            Ok(object) => match (object.ty.to_string(), object.parts()) {
                (ty, Parts::Elements(count)) => (ty, count, true, object.address()),
                (ty, Parts::Target) => {
                    (ty, reader.integer(object).is_ok_and(|to| to != 0).into(), false, reader.integer(object).ok())
                }
                (ty, Parts::Members(names)) => (ty, names.len() as u64, false, object.address()),
            },
            Err(_) => Default::default(),
        };
        let value =
            if is_array && parts > MAX_SPELT_OUT { ty.clone() } else { show(object, Format::default(), reader)? };
        Ok(Inspected { name: text.into(), expression: text.into(), value, ty, parts, is_array, address })
    }

    pub fn parts(&self, text: &str, range: Range<u64>) -> Result<Vec<Inspected>> {
        let range = range.start..range.end.min(range.start.saturating_add(MAX_PARTS));
        if self.is_for_gdb(text) {
            return self.parts_on_host(text, range);
        }
        let whole = grouped(text);
        let named: Vec<(String, String)> = match self.parse(text)?.operand(self.context().1)?.parts() {
            Parts::Elements(count) => (range.start..range.end.min(count))
                .map(|index| (format!("[{index}]"), format!("{whole}[{index}]")))
                .collect(),
            Parts::Target => vec![(format!("*{whole}"), format!("*{whole}"))],
            Parts::Members(names) => names.into_iter().map(|name| (name.clone(), format!("{whole}.{name}"))).collect(),
        };
        Ok(named
            .into_iter()
            .map(|(name, expression)| Inspected { name, ..self.inspect_or_say_why(&expression) })
            .collect())
    }

    fn inspect_or_say_why(&self, text: &str) -> Inspected {
        self.inspect(text).unwrap_or_else(|error| Inspected {
            name: text.into(),
            expression: text.into(),
            value: format!("<{error}>"),
            ..Inspected::default()
        })
    }

    /// The parameters and locals. Those that inner ones hide cannot be named, so they do not open.
    pub fn inspect_variables(&self) -> Result<Vec<Inspected>> {
        let parameters = self.variables(true).unwrap_or_default();
        let locals = self.variables(false);
        let mut all = Vec::<Inspected>::new();
        let locals = if parameters.is_empty() { locals? } else { locals.unwrap_or_default() };
        for variable in parameters.iter().chain(&locals) {
            let is_hidden = all.iter().any(|known| known.name == variable.name);
            let plain =
                || Inspected { name: variable.name.clone(), value: variable.value.clone(), ..Inspected::default() };
            let is_alone = parameters.iter().chain(&locals).filter(|other| other.name == variable.name).count() == 1;
            let found = self
                .inspect(&variable.name)
                .ok()
                .filter(|found| !is_hidden && (is_alone || found.value == variable.value));
            all.push(found.unwrap_or_else(plain));
        }
        Ok(all)
    }

    /// It ends early at memory that cannot be read.
    pub fn read_memory(&self, address: u64, size: usize) -> Result<Vec<u8>> {
        if self.is_on_host() {
            return Ok(self.read_beside_host(address, size.min(MAX_BYTES)));
        }
        let mut bytes = vec![0; size.min(MAX_BYTES)];
        let length = readable_length(self.gpu()?, self.live_focus()?.lane, address, &mut bytes);
        bytes.truncate(length);
        Ok(bytes)
    }

    /// How many bytes from an unreadable address are unreadable too. It may look at fewer than `limit`.
    pub fn unreadable_length(&self, address: u64, limit: u64) -> u64 {
        // Readable memory begins at a multiple of the step. The driver and gdb are slow to ask, and work in pages.
        let (step, probes) = match self.kind() {
            Kind::Virtual if !self.is_on_host() => (16, 1 << 16),
            _ => (4096, 256),
        };
        let distances = (1..=probes).map(|probe| probe * step - address % step);
        let is_readable =
            |distance: u64| self.read_memory(address.wrapping_add(distance), 1).is_ok_and(|bytes| !bytes.is_empty());
        let mut length = 0;
        for distance in distances {
            length = distance.min(limit);
            if length == limit || is_readable(distance) {
                break;
            }
        }
        length
    }

    pub fn write_memory(&mut self, address: u64, bytes: Vec<u8>) -> Result {
        if self.is_on_host() {
            return self.write_on_host(address, &bytes);
        }
        let lane = self.require_present().and(self.live_focus())?.lane;
        self.gpu_mut()?.write(lane, address, &bytes).map_err(|error| Error(error.to_string()))
    }
}
