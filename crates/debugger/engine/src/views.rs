//! An array as an editor shows it: one page of values, and a summary of the whole.

use crate::parts::{grouped, readable_length};
use crate::{Error, Result, Session, refuse};
use serde::{Deserialize, Serialize};
use warpstep_gpu_interface::{Gpu, Kind, Lane, Shape, Unavailable, WarpId};
use warpstep_symbols::{Format, Object, Parts, Reader, Scope, parse_type, show};

const VALUES_PER_PAGE: u64 = 1 << 14;
const MAX_MEMBERS: usize = 256;
const CHUNK_BYTES: u64 = 1 << 20;
/// How much of an array is summarised. The summary is made at every stop, and a driver or gdb reads slowly.
const SUMMARISED_BYTES_ON_VIRTUAL_GPU: u64 = 64 << 20;
const SUMMARISED_BYTES_ELSEWHERE: u64 = 4 << 20;

/// An array of several dimensions counts as one long row of its innermost elements.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArrayPage {
    /// The number of elements in the whole array.
    pub length: u64,
    /// Whether it is what lies between a pointer and the end of its allocation.
    pub fills_allocation: bool,
    /// The last dimension, if there are several.
    pub columns: Option<u64>,
    /// The path to each number within an element, such as `.x`. A plain number has one, which is empty.
    pub members: Vec<String>,
    /// The index of the page's first element.
    pub first: u64,
    /// The number of elements in a full page.
    pub page_length: u64,
    /// For each element of the page, a value for each member.
    pub values: Vec<String>,
    pub summary: Summary,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// How many elements it covers, from the array's start.
    pub length: u64,
    pub nans: u64,
    /// The index of the first element that holds a NaN.
    pub first_nan: Option<u64>,
    /// How many of the values cannot be known, such as those that nothing has assigned.
    pub unknown: u64,
    /// The lowest and the highest finite value.
    pub range: Option<(f64, f64)>,
}

enum Form {
    /// With its length, which is 0 if the declaration has none.
    Array(u64),
    Pointer,
    Number(Shape),
    Other,
}

/// What an expression names, on the host or on the GPU.
struct Located {
    form: Form,
    address: Option<u64>,
    size: u64,
}

/// A number within an element.
struct Member {
    path: String,
    offset: u64,
    /// `None` for what has no bytes of its own, such as a bit field, or is wider than 64 bits.
    shape: Option<Shape>,
    is_pointer: bool,
}

struct Layout {
    start: u64,
    stride: u64,
    members: Vec<Member>,
}

impl Summary {
    fn add(&mut self, index: u64, value: Option<f64>) {
        match value {
            None => self.unknown += 1,
            Some(value) if value.is_nan() => {
                self.nans += 1;
                self.first_nan.get_or_insert(index);
            }
            Some(value) if value.is_finite() => {
                let (low, high) = self.range.unwrap_or((value, value));
                self.range = Some((low.min(value), high.max(value)));
            }
            Some(_) => {}
        }
    }
}

impl Member {
    fn number(&self, bits: u64) -> Option<f64> {
        match self.shape? {
            Shape::Float(4) => Some(f32::from_bits(bits as u32).into()),
            Shape::Float(8) => Some(f64::from_bits(bits)),
            Shape::Unsigned(_) => Some(bits as f64),
            shape => Reader::Nothing.float(&Object::of_shape(shape, bits)).ok(),
        }
    }

    fn text(&self, bits: u64) -> Result<String> {
        let Some(shape) = self.shape else { return Ok("<not a plain number>".into()) };
        // The letters keep a byte from being shown as a character.
        let letter = match shape {
            _ if self.is_pointer => Some('x'),
            Shape::Signed(1) => Some('d'),
            Shape::Unsigned(1) => Some('u'),
            _ => None,
        };
        Ok(show(Ok(Object::of_shape(shape, bits)), Format { letter, ..Format::default() }, Reader::Nothing)?)
    }
}

impl Session {
    /// The page of an array that holds the element with this index, or else its last page.
    pub fn array_page(&self, text: &str, index: u64) -> Result<ArrayPage> {
        let outer_length = match self.locate(text)?.form {
            Form::Array(length) => Some(length).filter(|&length| length > 0),
            Form::Pointer => None,
            _ => return refuse(format!("{text} is neither an array nor a pointer to a type of known size.")),
        };
        let mut element = format!("{}[0]", grouped(text));
        let mut inner_lengths = Vec::new();
        while let Form::Array(length @ 1..) = self.locate(&element)?.form {
            inner_lengths.push(length);
            element += "[0]";
        }
        let layout = self.layout_of(&element)?;
        let length = match outer_length {
            Some(rows) => inner_lengths.iter().fold(rows, |product, &length| product.saturating_mul(length)),
            None => {
                let end = self.gpu()?.allocation_end(layout.start).ok_or_else(|| {
                    let example = format!("{}[0]@COUNT", grouped(text));
                    Error(format!("The length of {text} is not known; give one, as in {example}."))
                })?;
                (end - layout.start) / layout.stride
            }
        };

        let columns = inner_lengths.last().copied();
        let most = VALUES_PER_PAGE / layout.members.len() as u64;
        let page_length = columns.filter(|&columns| columns <= most).map_or(most, |columns| most - most % columns);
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

    fn locate(&self, text: &str) -> Result<Located> {
        if self.is_for_gdb(text) {
            return self.locate_on_host(text);
        }
        let object = self.parse(text)?.operand(self.context().1)?;
        let form = match (object.parts(), object.ty.shape()) {
            (Parts::Elements(length), _) => Form::Array(length),
            (Parts::Target, _) => Form::Pointer,
            (_, Some(shape)) => Form::Number(shape),
            _ => Form::Other,
        };
        Ok(Located { form, address: object.address(), size: object.size() })
    }

    fn locate_on_host(&self, text: &str) -> Result<Located> {
        let number = |expression: String| self.host_value(&expression, Some('u')).ok()?.trim().parse::<u64>().ok();
        let definition = self.type_of(text, true)?;
        let size = number(format!("sizeof({text})")).unwrap_or(0);
        // The braces hold a structure's members, whose own stars and brackets do not count.
        let declarator = definition.rsplit('}').next().unwrap_or_default();
        let shape = |name: &str| parse_type(name, &Scope::empty())?.shape();
        let form = if declarator.ends_with(']') && !declarator.contains("(*") {
            Form::Array(number(format!("sizeof(({text})[0])")).and_then(|each| size.checked_div(each)).unwrap_or(0))
        } else if declarator.contains('*') {
            Form::Pointer
        } else {
            // `__half` is known by its name, and a typedef by its definition.
            let known = shape(&self.type_of(text, false)?).or(shape(&definition));
            known.filter(|shape| shape.size() == size).map_or(Form::Other, Form::Number)
        };
        Ok(Located { form, address: number(format!("(unsigned long)&({text})")), size })
    }

    fn layout_of(&self, element: &str) -> Result<Layout> {
        let Located { address: Some(start), size: stride @ 1..=CHUNK_BYTES, .. } = self.locate(element)? else {
            return refuse(format!("{element} is not in memory, or its size is unknown or above 1 MiB."));
        };
        let mut layout = Layout { start, stride, members: Vec::new() };
        self.add_members(element, String::new(), &mut layout)?;
        Ok(layout)
    }

    fn add_members(&self, expression: &str, path: String, layout: &mut Layout) -> Result {
        let Located { form, address, size } = self.locate(expression)?;
        let parts = match form {
            Form::Array(_) | Form::Other => self.parts(expression, 0..MAX_MEMBERS as u64 + 1)?,
            _ => Vec::new(),
        };
        for (index, part) in parts.iter().enumerate() {
            let step = if let Form::Array(_) = form { format!("[{index}]") } else { format!(".{}", part.name) };
            self.add_members(&part.expression, path.clone() + &step, layout)?;
        }
        if parts.is_empty() {
            let offset = address.and_then(|address| address.checked_sub(layout.start));
            let offset = offset.filter(|offset| offset.saturating_add(size) <= layout.stride && size <= 8);
            let shape = match form {
                Form::Number(shape) => Some(shape),
                Form::Pointer => Some(Shape::Unsigned(8)),
                _ => None,
            };
            let is_pointer = matches!(form, Form::Pointer);
            layout.members.push(Member { path, offset: offset.unwrap_or(0), shape: offset.and(shape), is_pointer });
        }
        if layout.members.len() > MAX_MEMBERS {
            return refuse(format!("Each element holds more than {MAX_MEMBERS} numbers; show one of its arrays."));
        }
        Ok(())
    }

    /// The GPU and a lane through which to read an address, unless only gdb can read it.
    fn device_reader(&self, address: u64) -> Option<(&dyn Gpu, Lane)> {
        let gpu = self.gpu().ok().filter(|gpu| !self.is_on_host() || gpu.allocation_end(address).is_some())?;
        let any_lane = || {
            let warp = gpu.warps().first().map_or(WarpId { device: 0, sm: 0, slot: 0 }, |warp| warp.id);
            Lane { warp, index: 0 }
        };
        Some((gpu, self.live_focus().map_or_else(|_| any_lane(), |focus| focus.lane)))
    }

    /// Gives `visit` each element's index and each member's bits, which are `None` until something assigns them.
    /// Returns how many elements could be read.
    fn scan(&self, layout: &Layout, first: u64, count: u64, mut visit: impl FnMut(u64, &Member, Option<u64>)) -> u64 {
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
                        let length = readable_length(gpu, lane, address, &mut bytes);
                        bytes.truncate(length);
                    }
                    // Only the virtual GPU knows what has been assigned.
                    (bytes, is_whole || self.kind() != Kind::Virtual)
                }
                None => (self.read_beside_host(address, size), true),
            };
            for (position, element) in bytes.chunks_exact(layout.stride as usize).enumerate() {
                for member in &layout.members {
                    let size = member.shape.map_or(0, Shape::size) as usize;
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

    fn values_of(&self, layout: &Layout, first: u64, count: u64) -> Result<Vec<String>> {
        let mut values = Vec::new();
        self.scan(layout, first, count, |_, member, bits| {
            values.push(bits.map_or_else(|| Ok(format!("<{}>", Unavailable::Unassigned)), |bits| member.text(bits)));
        });
        values.resize(count as usize * layout.members.len(), Ok("<cannot be read>".into()));
        values.into_iter().collect()
    }

    fn summarise(&self, layout: &Layout, length: u64) -> Summary {
        let is_fast = self.kind() == Kind::Virtual && self.device_reader(layout.start).is_some();
        let bytes = if is_fast { SUMMARISED_BYTES_ON_VIRTUAL_GPU } else { SUMMARISED_BYTES_ELSEWHERE };
        // A narrow number takes as long to count as a float.
        let cost = layout.stride.max(4 * layout.members.len() as u64);
        let mut summary = Summary::default();
        let length = self.scan(layout, 0, length.min(bytes / cost), |index, member, bits| {
            summary.add(index, bits.and_then(|bits| member.number(bits)));
        });
        Summary { length, ..summary }
    }
}
