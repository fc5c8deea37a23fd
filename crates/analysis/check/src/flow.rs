//! Moves labels through computations, shuffles and calls.

use crate::alarm::{Deed, Party};
use crate::kinds::Kind;
use crate::labels::{Label, Row, STACK, Suspect};
use crate::lanes_where;
use crate::launch::{Block, Launch};
use crate::propagate::{Operands, result_label};
use warpstep_gpu_interface::{Mask, Shape, WARP_SIZE, lanes};
use warpstep_symbols::{Format, Object, Reader, show};
use warpstep_virtual_gpu::ir::{Callee, CollectiveKind, Compute, Op, Operation, Poll, Reg, Src, Type};
use warpstep_virtual_gpu::{Meeting, Registers, Site, evaluate};

/// How many operations before its call `printf`'s values are stored.
const PRINTF_REACH: u64 = 48;

fn float_parts(ty: Type) -> Option<(Shape, u64)> {
    match ty {
        Type::F16 => Some((Shape::Float(2), 0x7C00)),
        Type::Bf16 => Some((Shape::BrainFloat, 0x7F80)),
        Type::F32 => Some((Shape::Float(4), 0x7F80_0000)),
        Type::F64 => Some((Shape::Float(8), 0x7FF << 52)),
        _ => None,
    }
}

/// The lanes in which a computation is about to make a NaN from other values.
fn new_nans(compute: &Compute, mask: Mask, registers: &Registers<'_>) -> Mask {
    use Operation::*;
    let Some((_, infinity)) = float_parts(compute.function.ty) else { return 0 };
    let magnitude = |bits: u64| bits & u64::MAX >> (65 - compute.function.ty.bits());
    let needs_infinity = match compute.function.operation {
        Add | Subtract | Multiply | MultiplyAdd | Sine | Cosine => true,
        Divide | SquareRoot | ReciprocalSquareRoot | Log2 => false,
        // The maths library gives a constant for an argument outside a function's domain.
        Move | Select
            if compute.from[..2]
                .iter()
                .any(|source| matches!(*source, Src::Constant(bits) if magnitude(bits) > infinity)) =>
        {
            false
        }
        _ => return 0,
    };
    let rows = compute.from.map(|source| registers.row::<u64>(source));
    if needs_infinity && !rows.as_flattened().iter().fold(false, |any, &bits| any | (magnitude(bits) == infinity)) {
        return 0;
    }
    let is_new = |&lane: &usize| {
        let has_nan =
            (0..4).any(|index| matches!(compute.from[index], Src::Reg(_)) && magnitude(rows[index][lane]) > infinity);
        !has_nan && magnitude(evaluate(compute.function, rows.each_ref().map(|row| row[lane]))) > infinity
    };
    lanes_where(mask, is_new)
}

fn nan_deed(compute: &Compute, lane: usize, registers: &Registers<'_>) -> Deed {
    let shape = float_parts(compute.function.ty).map_or(Shape::Float(4), |(shape, _)| shape);
    let [a, b, c, _] = compute.from.map(|source| {
        show(Ok(Object::of_shape(shape, registers.get(source, lane))), Format::default(), Reader::Nothing)
            .unwrap_or_default()
    });
    let what = match compute.function.operation {
        Operation::Add => format!("{a} + {b}"),
        Operation::Subtract => format!("{a} - {b}"),
        Operation::Multiply => format!("{a} * {b}"),
        Operation::Divide => format!("{a} / {b}"),
        Operation::MultiplyAdd => format!("{a} * {b} + {c}"),
        Operation::SquareRoot => format!("sqrt({a})"),
        Operation::ReciprocalSquareRoot => format!("rsqrt({a})"),
        Operation::Log2 => format!("log2({a})"),
        Operation::Sine => format!("sin({a})"),
        Operation::Cosine => format!("cos({a})"),
        _ => "a NaN constant, as a maths function gives outside its domain".into(),
    };
    Deed::Other("an operation makes a NaN", what)
}

impl Launch {
    pub fn follow_operation(&mut self, site: &Site<'_>, registers: &Registers<'_>) {
        let instr = site.instr();
        let frame = site.frame.start;
        let nans = match &instr.op {
            Op::Compute(compute, _) if self.finds_nans => new_nans(compute, site.lanes, registers),
            _ => 0,
        };
        let array =
            matches!(instr.op, Op::Compute(..)).then(|| self.sites.borrow().arrays.get(&site.at).cloned()).flatten();
        if nans == 0 && array.is_none() && self.blocks[site.block.slot].warps[site.index as usize].labels.is_empty() {
            return;
        }
        let Block { warps, suspects, order, .. } = &mut self.blocks[site.block.slot];
        let party = || Party {
            actor: order.first_actor + u64::from(site.index) * WARP_SIZE as u64,
            site: self.sites.borrow_mut().id(site),
        };
        let labels = &mut warps[site.index as usize].labels;
        if let Some(guard) = instr.guard.and_then(|guard| labels.of(frame, Src::Reg(Reg::Predicate(guard.predicate)))) {
            suspects.accuse(Some(guard), site.group, party(), &mut self.alarms);
        }
        match &instr.op {
            Op::Compute(compute, _) => {
                let rows = compute.from.map(|source| labels.of(frame, source));
                let of_lane = |lane: usize| {
                    let labels = rows.map(|row| row.map_or(Label::None, |row| row[lane]));
                    let values = compute.from.map(|source| registers.get(source, lane));
                    let is_second_constant = matches!(compute.from[1], Src::Constant(_));
                    result_label(compute.function, &Operands { labels, values, is_second_constant })
                };
                let mut result: Option<Row> = rows.iter().any(Option::is_some).then(|| {
                    let mut result = Row::default();
                    lanes(site.lanes).for_each(|lane| result[lane] = of_lane(lane));
                    result
                });
                if let Some(bytes) = array {
                    result = Some([suspects.array(frame.stack + bytes.start..frame.stack + bytes.end); WARP_SIZE]);
                }
                for lane in lanes(nans) {
                    let suspect = suspects.add(Kind::Nan, party().lane(lane), || nan_deed(compute, lane, registers));
                    let own = &mut result.get_or_insert_default()[lane];
                    *own = Suspect::computed(own.suspect().map_or(suspect, |own| own.origin), u64::MAX).label();
                }
                labels.set(frame.row(compute.to), result.as_ref(), site.lanes);
            }
            Op::Call(call) if matches!(call.callee, Callee::Printf) => {
                let printed = labels.last_stored.take().filter(|(clock, _)| site.clock - clock < PRINTF_REACH);
                suspects.accuse(printed.as_ref().map(|(_, row)| &**row), site.lanes, party(), &mut self.alarms);
            }
            &Op::JumpTable(index, _) => suspects.accuse(labels.of(frame, index), site.lanes, party(), &mut self.alarms),
            op if op.address().is_some() || matches!(op, Op::Collective(_)) => {}
            op => op.destinations(|to| labels.set(frame.row(to), None, site.lanes)),
        }
    }

    pub fn follow_copy(&mut self, site: &Site<'_>, to: u32, from: u32, size: u32) {
        let labels = &mut self.blocks[site.block.slot].warps[site.index as usize].labels;
        for word in (0..size.div_ceil(4)).take(if labels.is_empty() { 0 } else { usize::MAX }) {
            let row = labels.row((STACK, (from / 4 + word) as usize)).copied();
            labels.set((STACK, (to / 4 + word) as usize), row.as_ref(), site.lanes);
        }
    }

    pub fn follow_meeting(&mut self, site: &Site<'_>, meeting: &Meeting<'_>) {
        let party = self.party(site);
        let frame = site.frame.start;
        let collective = meeting.collective;
        let Block { warps, suspects, .. } = &mut self.blocks[site.block.slot];
        let labels = &mut warps[site.index as usize].labels;
        let given = labels.of(frame, collective.from[0]);
        let mut result: Option<Row> = given.map(|given| match collective.kind {
            CollectiveKind::Shuffle(_) => {
                meeting.sources.map(|source| if site.lanes >> source & 1 == 1 { given[source] } else { Label::None })
            }
            kind => meeting.named.map(|named| {
                let doubted = lanes_where(named & site.lanes, |&lane| given[lane].suspect().is_some());
                let bits = if kind == CollectiveKind::Vote(Poll::Ballot) { doubted.into() } else { u64::MAX };
                let last = lanes(doubted).last().and_then(|lane| given[lane].suspect());
                last.map_or(Label::None, |last| Suspect::computed(last.origin, bits).label())
            }),
        });
        for lane in lanes(site.lanes)
            .filter(|&lane| (meeting.ready & (meeting.named[lane] | 1 << lane)) >> meeting.sources[lane] & 1 == 0)
        {
            let what = || format!("reads lane {}, with the mask {:#010x}", meeting.sources[lane], meeting.named[lane]);
            let deed = || Deed::Other("a shuffle reads a lane that takes no part in it", what());
            let origin = suspects.add(Kind::SyncMask, party.lane(lane), deed);
            result.get_or_insert_default()[lane] = Suspect::computed(origin, u64::MAX).label();
        }
        for (to, row) in collective.to.into_iter().zip([result.as_ref(), None]) {
            to.into_iter().for_each(|to| labels.set(frame.row(to), row, site.lanes));
        }
    }
}
