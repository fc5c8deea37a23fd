//! Reads an array for an editor's array view: one page of its values, and a summary of all of them.
//!
//! An array of several dimensions counts as one long row of its innermost elements.

use super::Inspector;
use super::tree::parenthesized;
use crate::error::{Error, Result, refuse, to_error};
use crate::gpu::read_prefix;
use crate::host::StoppedHost;
use warpstep_gpu_interface::{Gpu, GpuKind, Lane, PastValueType, Unavailable, WarpId};
use warpstep_protocol::{ArrayPage, ArraySummary, MemoryExtent, NumberEncoding};
use warpstep_symbols::{Object, ObjectChildren, Scope, ValueFormat, ValueReader, format_value, parse_type};

const VALUES_PER_PAGE: u64 = 1 << 14;
const MAX_MEMBERS: usize = 256;
const CHUNK_BYTES: u64 = 1 << 20;
/// How much of an array is summarised. The summary is made at every stop, and a driver or gdb reads slowly.
const SUMMARISED_BYTES_ON_VIRTUAL_GPU: u64 = 64 << 20;
const SUMMARISED_BYTES_ELSEWHERE: u64 = 4 << 20;

enum ValueKind {
    /// It holds the length, which is 0 if the declaration gives none.
    Array(u64),
    Pointer,
    Number(PastValueType),
    Other,
}

/// The kind, address and size of what an expression names, on the host or on the GPU.
struct LocatedValue {
    kind: ValueKind,
    address: Option<u64>,
    size: u64,
}

/// A number within an element.
struct ScalarMember {
    path: String,
    offset: u64,
    /// This is `None` for a member that has no bytes of its own, such as a bit field, or is wider than 64 bits.
    shape: Option<PastValueType>,
    is_pointer: bool,
}

/// Where the elements of an array are, and the numbers within each.
struct ArrayLayout {
    start: u64,
    stride: u64,
    members: Vec<ScalarMember>,
}

impl ScalarMember {
    fn number(&self, bits: u64) -> Option<f64> {
        match self.shape? {
            PastValueType::Float(4) => Some(f32::from_bits(bits as u32).into()),
            PastValueType::Float(8) => Some(f64::from_bits(bits)),
            PastValueType::Unsigned(_) => Some(bits as f64),
            shape => ValueReader::Nothing.float(&Object::of_shape(shape, bits)).ok(),
        }
    }

    fn text(&self, bits: u64) -> Result<String> {
        let Some(shape) = self.shape else { return Ok("<not a plain number>".into()) };
        // The letters keep a byte from being shown as a character.
        let letter = match shape {
            _ if self.is_pointer => Some('x'),
            PastValueType::Signed(1) => Some('d'),
            PastValueType::Unsigned(1) => Some('u'),
            _ => None,
        };
        format_value(
            Ok(Object::of_shape(shape, bits)),
            ValueFormat { letter, ..ValueFormat::default() },
            ValueReader::Nothing,
        )
        .map_err(to_error)
    }
}

impl Inspector<'_> {
    /// Returns the page of an array that holds the element with this index, or else its last page.
    pub fn array_page(&self, text: &str, index: u64) -> Result<ArrayPage> {
        let outer_length = match self.locate(text)?.kind {
            ValueKind::Array(length) => Some(length).filter(|&length| length > 0),
            ValueKind::Pointer => None,
            _ => return refuse(format!("{text} is neither an array nor a pointer to a type of known size.")),
        };
        let mut element = format!("{}[0]", parenthesized(text));
        let mut inner_lengths = Vec::new();
        while let ValueKind::Array(length @ 1..) = self.locate(&element)?.kind {
            inner_lengths.push(length);
            element += "[0]";
        }
        let layout = self.layout_of(&element)?;
        let length = match outer_length {
            Some(rows) => inner_lengths.iter().fold(rows, |product, &length| product.saturating_mul(length)),
            None => {
                let end = self.inferior.gpu.get()?.allocation_end(layout.start).ok_or_else(|| {
                    let example = format!("{}[0]@COUNT", parenthesized(text));
                    Error(format!("The length of {text} is not known; give one, as in {example}."))
                })?;
                (end - layout.start) / layout.stride
            }
        };

        let columns = inner_lengths.last().copied();
        let max_length = VALUES_PER_PAGE / layout.members.len() as u64;
        let page_length = columns
            .filter(|&columns| columns <= max_length)
            .map_or(max_length, |columns| max_length - max_length % columns);
        let first = index.min(length.saturating_sub(1)) / page_length * page_length;
        Ok(ArrayPage {
            length,
            fills_allocation: outer_length.is_none(),
            columns,
            first,
            page_length,
            values: self.values_of(&layout, first, page_length.min(length - first))?,
            summary: self.summarise(&layout, length),
            members: layout.members.into_iter().map(|member| member.path).collect(),
        })
    }

    /// Finds the bytes of a value. An array's elements must follow one another, row by row.
    pub fn extent(&self, text: &str) -> Result<MemoryExtent> {
        let whole = parenthesized(text);
        let mut shape = Vec::new();
        let element = |indices: &[u64]| {
            self.locate(&indices.iter().fold(whole.clone(), |text, index| format!("{text}[{index}]")))
        };
        let mut first = element(&[])?;
        while let ValueKind::Array(length) = first.kind {
            shape.push(length);
            first = element(&vec![0; shape.len()])?;
        }
        let Some(address) = first.address else { return refuse(format!("{text} is not in memory.")) };
        let mut stride = first.size;
        for (dimension, &length) in shape.iter().enumerate().rev() {
            // A tensor's layout may be nested. Each inner stride first shows at an index that divides the length.
            let small = (1..=length.isqrt().min(1 << 20)).filter(|&index| length.is_multiple_of(index));
            let divisors = small.flat_map(|index| [index, length / index]);
            for index in divisors.chain(length.checked_sub(1)).filter(|&index| index < length) {
                let mut indices = vec![0; shape.len()];
                indices[dimension] = index;
                if element(&indices)?.address != Some(address.wrapping_add(index.wrapping_mul(stride))) {
                    return refuse(format!(
                        "The elements of {text} do not follow one another in memory. Name the array that holds them."
                    ));
                }
            }
            stride = stride.saturating_mul(length);
        }
        let element_type = match first.kind {
            ValueKind::Number(PastValueType::Bool) => Some(NumberEncoding::Bool),
            ValueKind::Number(PastValueType::Signed(_)) => Some(NumberEncoding::Signed),
            ValueKind::Number(PastValueType::Unsigned(_)) => Some(NumberEncoding::Unsigned),
            ValueKind::Number(PastValueType::Float(2 | 4 | 8)) => Some(NumberEncoding::Float),
            ValueKind::Number(PastValueType::BrainFloat) => Some(NumberEncoding::BrainFloat),
            _ => None,
        };
        Ok(MemoryExtent { address, shape, element_size: first.size, element_type })
    }

    fn locate(&self, text: &str) -> Result<LocatedValue> {
        if let Some(gdb) = self.gdb_for(text) {
            return self.locate_on_host(gdb, text);
        }
        let object = self.operand(text)?;
        let kind = match (object.children(self.reader()), object.ty.shape()) {
            (ObjectChildren::Elements(length), _) => ValueKind::Array(length),
            (ObjectChildren::Target, _) => ValueKind::Pointer,
            (_, Some(shape)) => ValueKind::Number(shape),
            _ => ValueKind::Other,
        };
        Ok(LocatedValue { kind, address: object.address(), size: object.size() })
    }

    fn locate_on_host(&self, gdb: &StoppedHost<'_>, text: &str) -> Result<LocatedValue> {
        let number = |expression: String| gdb.evaluate(&expression, Some('u')).ok()?.trim().parse::<u64>().ok();
        let definition = self.type_of(text, true)?;
        let size = number(format!("sizeof({text})")).unwrap_or(0);
        // The braces hold a structure's members, whose own stars and brackets do not count.
        let declarator = definition.rsplit('}').next().unwrap_or_default();
        let shape = |name: &str| parse_type(name, &Scope::empty())?.shape();
        let kind = if declarator.ends_with(']') && !declarator.contains("(*") {
            ValueKind::Array(
                number(format!("sizeof(({text})[0])")).and_then(|each| size.checked_div(each)).unwrap_or(0),
            )
        } else if declarator.contains('*') {
            ValueKind::Pointer
        } else {
            // `__half` is known by its name, and a typedef by its definition.
            let known = shape(&self.type_of(text, false)?).or(shape(&definition));
            known.filter(|shape| shape.size() == size).map_or(ValueKind::Other, ValueKind::Number)
        };
        Ok(LocatedValue { kind, address: number(format!("(unsigned long)&({text})")), size })
    }

    fn layout_of(&self, element: &str) -> Result<ArrayLayout> {
        let LocatedValue { address: Some(start), size: stride @ 1..=CHUNK_BYTES, .. } = self.locate(element)? else {
            return refuse(format!("{element} is not in memory, or its size is unknown or above 1 MiB."));
        };
        let mut layout = ArrayLayout { start, stride, members: Vec::new() };
        self.add_members(element, String::new(), &mut layout)?;
        Ok(layout)
    }

    /// Adds every number within `expression`, which `path` leads to from its element.
    fn add_members(&self, expression: &str, path: String, layout: &mut ArrayLayout) -> Result {
        let LocatedValue { kind, address, size } = self.locate(expression)?;
        let parts = match kind {
            ValueKind::Array(_) | ValueKind::Other => self.parts(expression, 0..MAX_MEMBERS as u64 + 1)?,
            _ => Vec::new(),
        };
        for (index, part) in parts.iter().enumerate() {
            let step = if let ValueKind::Array(_) = kind { format!("[{index}]") } else { format!(".{}", part.name) };
            self.add_members(&part.expression, path.clone() + &step, layout)?;
        }
        if parts.is_empty() {
            let offset = address.and_then(|address| address.checked_sub(layout.start));
            let offset = offset.filter(|offset| offset.saturating_add(size) <= layout.stride && size <= 8);
            let shape = match kind {
                ValueKind::Number(shape) => Some(shape),
                ValueKind::Pointer => Some(PastValueType::Unsigned(8)),
                _ => None,
            };
            let is_pointer = matches!(kind, ValueKind::Pointer);
            layout.members.push(ScalarMember {
                path,
                offset: offset.unwrap_or(0),
                shape: offset.and(shape),
                is_pointer,
            });
        }
        if layout.members.len() > MAX_MEMBERS {
            return refuse(format!("Each element holds more than {MAX_MEMBERS} numbers; show one of its arrays."));
        }
        Ok(())
    }

    /// Returns the GPU and a lane through which to read an address, unless only gdb can read it.
    fn device_reader(&self, address: u64) -> Option<(&dyn Gpu, Lane)> {
        let gpu =
            self.inferior.gpu.get().ok().filter(|gpu| self.host.is_none() || gpu.allocation_end(address).is_some())?;
        let any_lane = || {
            let warp = gpu.warps().first().map_or(WarpId { device: 0, sm: 0, slot: 0 }, |warp| warp.id);
            Lane { warp, index: 0 }
        };
        Some((gpu, self.inferior.gpu_view().live_focus().map_or_else(|_| any_lane(), |focus| focus.lane)))
    }

    /// Gives `visit` each element's index and each member's bits, which are `None` until something assigns them.
    /// Returns how many elements could be read.
    fn scan(
        &self,
        layout: &ArrayLayout,
        first: u64,
        count: u64,
        mut visit: impl FnMut(u64, &ScalarMember, Option<u64>),
    ) -> u64 {
        let device = self.device_reader(layout.start);
        let is_assigned = |address: u64, size: usize| {
            device.is_none_or(|(gpu, lane)| gpu.read(lane, address, &mut vec![0; size]) != Err(Unavailable::Unassigned))
        };
        let mut done = 0;
        while done < count {
            let address = layout.start.wrapping_add((first + done).wrapping_mul(layout.stride));
            let size = ((count - done).min(CHUNK_BYTES / layout.stride) * layout.stride) as usize;
            let (bytes, are_all_assigned) = match device {
                Some((gpu, lane)) => {
                    let mut bytes = vec![0; size];
                    let is_whole = gpu.read(lane, address, &mut bytes).is_ok();
                    if !is_whole {
                        let length = read_prefix(gpu, lane, address, &mut bytes);
                        bytes.truncate(length);
                    }
                    // Only the virtual GPU knows what has been assigned.
                    (bytes, is_whole || self.inferior.program.target.kind != GpuKind::Virtual)
                }
                None => (self.host.as_ref().map(|host| host.read_memory(address, size)).unwrap_or_default(), true),
            };
            for (position, element) in bytes.chunks_exact(layout.stride as usize).enumerate() {
                for member in &layout.members {
                    let size = member.shape.map_or(0, PastValueType::size) as usize;
                    let mut word = [0; 8];
                    word[..size].copy_from_slice(&element[member.offset as usize..][..size]);
                    let is_known = are_all_assigned
                        || is_assigned(address + position as u64 * layout.stride + member.offset, size);
                    visit(first + done, member, is_known.then_some(u64::from_le_bytes(word)));
                }
                done += 1;
            }
            if bytes.len() < size {
                break;
            }
        }
        done
    }

    fn values_of(&self, layout: &ArrayLayout, first: u64, count: u64) -> Result<Vec<String>> {
        let mut values = Vec::new();
        self.scan(layout, first, count, |_, member, bits| {
            values.push(bits.map_or_else(|| Ok(format!("<{}>", Unavailable::Unassigned)), |bits| member.text(bits)));
        });
        values.resize(count as usize * layout.members.len(), Ok("<cannot be read>".into()));
        values.into_iter().collect()
    }

    fn summarise(&self, layout: &ArrayLayout, length: u64) -> ArraySummary {
        let is_fast =
            self.inferior.program.target.kind == GpuKind::Virtual && self.device_reader(layout.start).is_some();
        let bytes = if is_fast { SUMMARISED_BYTES_ON_VIRTUAL_GPU } else { SUMMARISED_BYTES_ELSEWHERE };
        // A narrow number takes as long to count as a float.
        let cost = layout.stride.max(4 * layout.members.len() as u64);
        let mut summary = ArraySummary::default();
        let length = self.scan(layout, 0, length.min(bytes / cost), |index, member, bits| {
            summary.add(index, bits.and_then(|bits| member.number(bits)));
        });
        ArraySummary { length, ..summary }
    }
}
