//! cuFFT's transforms on one device. They are computed in double precision, whatever the type of the data.

use super::call::{Call, Failure, Outcome};
use super::element::{Element, Number};
use super::{Routines, find, objects};
use rustfft::{FftDirection, FftPlanner};
use warpstep_agent_protocol::arena::Arena;
use warpstep_agent_protocol::{Operand, OperandUse};

/// `CUFFT_INVALID_TYPE` and `CUFFT_INVALID_SIZE`.
const INVALID_TYPE: Failure = Failure::Status(3);
const INVALID_SIZE: Failure = Failure::Status(8);

/// Each `cufftType`, with the name of its function and the types of its input and output.
const KINDS: [(u32, &str, [Element; 2]); 6] = [
    (0x29, "C2C", [Element::C32, Element::C32]),
    (0x2A, "R2C", [Element::F32, Element::C32]),
    (0x2C, "C2R", [Element::C32, Element::F32]),
    (0x69, "Z2Z", [Element::C64, Element::C64]),
    (0x6A, "D2Z", [Element::F64, Element::C64]),
    (0x6C, "Z2D", [Element::C64, Element::F64]),
];

#[derive(Clone, Default)]
struct Plan {
    stream: u64,
    transform: Option<Transform>,
}

#[derive(Clone)]
struct Transform {
    /// The extents of the signal, with the one that varies fastest last.
    extents: Vec<u64>,
    batch: u64,
    /// The types and the layouts of the input and of the output. Without layouts, both are dense.
    elements: [Element; 2],
    layouts: Option<[Layout; 2]>,
}

/// Distances count elements.
#[derive(Clone)]
struct Layout {
    storage: Vec<u64>,
    step: u64,
    distance: u64,
}

pub const ROUTINES: &Routines<Call> = &[
    ("Create", |call| call.give(objects::create(Plan::default()) as i32)),
    ("Destroy", |call| objects::destroy::<Plan>(handle(call))),
    ("SetStream", |call| objects::change(handle(call), |plan: &mut Plan| plan.stream = call.word())),
    ("SetAutoAllocation SetWorkArea", |call| objects::get::<Plan>(handle(call)).map(drop)),
    ("Plan1d Plan2d Plan3d PlanMany", |call| {
        let out = call.word();
        let plan = Plan { stream: 0, transform: Some(read_transform(call)?) };
        call.write_host_array(out, &[objects::create(plan) as i32])
    }),
    ("MakePlan1d MakePlan2d MakePlan3d MakePlanMany MakePlanMany64 XtMakePlanMany", |call| {
        let handle = handle(call);
        let transform = read_transform(call)?;
        objects::change(handle, |plan: &mut Plan| plan.transform = Some(transform)).and_then(|()| give_work_size(call))
    }),
    ("GetSize1d GetSize2d GetSize3d GetSizeMany GetSizeMany64 XtGetSizeMany", |call| {
        objects::get::<Plan>(handle(call)).and_then(|_| read_transform(call)).and_then(|_| give_work_size(call))
    }),
    ("Estimate1d Estimate2d Estimate3d EstimateMany", |call| read_transform(call).and_then(|_| give_work_size(call))),
    ("GetSize", |call| objects::get::<Plan>(handle(call)).and_then(|_| give_work_size(call))),
    ("ExecC2C ExecR2C ExecC2R ExecZ2Z ExecD2Z ExecZ2D XtExec", execute),
];

pub fn serve(name: &str, call: &mut Call) -> Option<Outcome> {
    find(ROUTINES, name).map(|routine| routine(call))
}

fn handle(call: &mut Call) -> u64 {
    call.enumerator().into()
}

/// No work area is needed.
fn give_work_size(call: &mut Call) -> Outcome {
    (call.pointer() as crate::process::Out<u64>).write_optional(0);
    Ok(())
}

fn read_kind(call: &mut Call) -> Outcome<[Element; 2]> {
    let code = call.enumerator();
    KINDS.iter().find(|kind| kind.0 == code).map(|kind| kind.2).ok_or(INVALID_TYPE)
}

fn read_sizes(call: &mut Call, rank: usize) -> Outcome<Option<Vec<u64>>> {
    Ok(match call.word() {
        0 => None,
        address if call.has_long_sizes => Some(call.host_array(address, rank)?),
        address => Some(call.host_array::<i32>(address, rank)?.into_iter().map(|size| size as u64).collect()),
    })
}

fn read_transform(call: &mut Call) -> Outcome<Transform> {
    let has_types = call.name.starts_with("cufftXt");
    call.has_long_sizes = has_types || call.name.ends_with("64");
    let transform = match ["1d", "2d", "3d"].iter().position(|ending| call.name.ends_with(ending)) {
        Some(last_axis) => {
            let extents = (0..=last_axis).map(|_| call.integer() as u64).collect();
            let elements = read_kind(call)?;
            Transform {
                extents,
                elements,
                batch: if last_axis == 0 { call.integer() as u64 } else { 1 },
                layouts: None,
            }
        }
        None => {
            let rank = Some(call.enumerator() as usize).filter(|rank| (1..=3).contains(rank)).ok_or(INVALID_SIZE)?;
            let extents = read_sizes(call, rank)?.ok_or(INVALID_SIZE)?;
            let mut side = || -> Outcome<_> {
                let storage = read_sizes(call, rank)?;
                let [step, distance] = [(); 2].map(|()| call.integer() as u64);
                Ok((
                    storage.map(|storage| Layout { storage, step, distance }),
                    has_types.then(|| call.element()).transpose()?,
                ))
            };
            let (input, output) = (side()?, side()?);
            let elements = input.1.zip(output.1).map_or_else(|| read_kind(call), |types| Ok(types.into()))?;
            Transform {
                extents,
                elements,
                batch: call.integer() as u64,
                layouts: input.0.zip(output.0).map(Into::into),
            }
        }
    };
    let [input, output] = transform.elements;
    if input.real() != output.real() || !(input.is_complex() || output.is_complex()) {
        return Err(INVALID_TYPE);
    }
    let steps = transform.layouts.iter().flatten().map(|layout| &layout.step);
    if transform.extents.iter().chain([&transform.batch]).chain(steps).all(|&size| size as i64 > 0) {
        Ok(transform)
    } else {
        Err(INVALID_SIZE)
    }
}

/// One side of a transform in memory: the count and the pitch in bytes of each axis, with the batch first.
#[derive(Clone)]
struct Signal {
    address: u64,
    element: Element,
    axes: Vec<(u64, u64)>,
}

impl Signal {
    fn addresses(&self, member: u64) -> Vec<u64> {
        let expand = |starts: Vec<u64>, &(count, pitch): &(u64, u64)| {
            starts.into_iter().flat_map(|start| (0..count).map(move |index| start + index * pitch)).collect()
        };
        self.axes[1..].iter().fold(vec![self.address + member * self.axes[0].1], expand)
    }

    fn load(&self, arena: &Arena, member: u64) -> Vec<Number> {
        let mut bytes = vec![0; self.element.size()];
        let read = |address| {
            arena.read(address, &mut bytes);
            self.element.decode(&bytes)
        };
        self.addresses(member).into_iter().map(read).collect()
    }

    fn store(&self, arena: &Arena, member: u64, values: Vec<Number>) {
        let mut bytes = vec![0; self.element.size()];
        for (address, value) in self.addresses(member).into_iter().zip(values) {
            self.element.encode(value, &mut bytes);
            arena.write(address, &bytes);
        }
    }
}

impl Transform {
    fn length(&self) -> usize {
        self.extents[self.extents.len() - 1] as usize
    }

    /// The spectrum of a real signal is stored only up to the middle of its last axis.
    fn stored_length(&self) -> usize {
        if self.elements.iter().all(|element| element.is_complex()) { self.length() } else { self.length() / 2 + 1 }
    }

    fn signal(&self, side: usize, address: u64, is_in_place: bool) -> Signal {
        let element = self.elements[side];
        let last = self.extents.len() - 1;
        let mut counts = self.extents.clone();
        if element.is_complex() {
            counts[last] = self.stored_length() as u64;
        }
        let Layout { storage, step, distance } =
            self.layouts.as_ref().map(|layouts| layouts[side].clone()).unwrap_or_else(|| {
                let mut storage = counts.clone();
                // In place, each real row is padded to the size of its spectrum.
                if is_in_place && !element.is_complex() {
                    storage[last] = 2 * self.stored_length() as u64;
                }
                Layout { distance: storage.iter().product(), storage, step: 1 }
            });
        let size = element.size() as u64;
        let pitch = |axis: usize| {
            storage[axis + 1..].iter().chain([&step]).fold(size, |pitch, &factor| pitch.saturating_mul(factor))
        };
        let axes = counts.into_iter().enumerate().map(|(axis, count)| (count, pitch(axis)));
        Signal {
            address,
            element,
            axes: [(self.batch, distance.saturating_mul(size))].into_iter().chain(axes).collect(),
        }
    }

    fn apply(&self, planner: &mut FftPlanner<f64>, mut values: Vec<Number>, direction: FftDirection) -> Vec<Number> {
        let (length, stored) = (self.length(), self.stored_length());
        let along_rows = planner.plan_fft(length, direction);
        let restores_real = !self.elements[1].is_complex();
        if !restores_real {
            along_rows.process(&mut values);
            values = values.chunks(length).flat_map(|row| &row[..stored]).copied().collect();
        }
        let mut inner = stored;
        for &extent in self.extents.iter().rev().skip(1) {
            let extent = extent as usize;
            let along_axis = planner.plan_fft(extent, direction);
            for block in values.chunks_mut(extent * inner) {
                let mut lines: Vec<_> =
                    (0..block.len()).map(|index| block[index % extent * inner + index / extent]).collect();
                along_axis.process(&mut lines);
                lines
                    .into_iter()
                    .enumerate()
                    .for_each(|(index, value)| block[index % extent * inner + index / extent] = value);
            }
            inner *= extent;
        }
        if restores_real {
            let whole = |row: &[Number]| {
                (0..length).map(|at| if at < stored { row[at] } else { row[length - at].conj() }).collect::<Vec<_>>()
            };
            values = values.chunks(stored).flat_map(whole).collect();
            along_rows.process(&mut values);
        }
        values
    }
}

fn execute(call: &mut Call) -> Outcome {
    let plan: Plan = objects::get(handle(call))?;
    let transform = plan.transform.ok_or(Failure::BadHandle)?;
    if KINDS.iter().any(|&(_, name, elements)| call.name.ends_with(name) && elements != transform.elements) {
        return Err(Failure::Argument("the plan was made for another type of transform".into()));
    }
    let [from, to] = [call.word(), call.word()];
    let direction = match transform.elements.map(Element::is_complex) {
        [false, _] => FftDirection::Forward,
        [_, false] => FftDirection::Inverse,
        _ => match call.enumerator() as i32 {
            -1 => FftDirection::Forward,
            1 => FftDirection::Inverse,
            other => return Err(Failure::Argument(format!("the direction is {other}, but must be -1 or 1"))),
        },
    };
    let [input, output] = [transform.signal(0, from, from == to), transform.signal(1, to, from == to)];
    for (usage, signal) in [(OperandUse::Read, &input), (OperandUse::Write, &output)] {
        call.uses(Operand::strided(usage, signal.address, signal.element.size() as u64, &signal.axes));
    }
    call.stream = plan.stream;
    call.submit(move |arena| {
        let mut planner = FftPlanner::new();
        for member in 0..transform.batch {
            output.store(arena, member, transform.apply(&mut planner, input.load(arena, member), direction));
        }
    })
}
