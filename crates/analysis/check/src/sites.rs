//! What is known of a kernel's code: the places at which it accesses memory, numbered, and facts that hold on every run.

use crate::overflow::Budget;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::sync::Arc;
use warpstep_gpu_interface::Pc;
use warpstep_virtual_gpu::Site;
use warpstep_virtual_gpu::ir::{Op, Operation, Program, Routine, Src};

/// How many operations apart the loads of one structure's copy may be.
const COPY_REACH: usize = 24;

/// An operation with the calls that led to it. 0 stands for any beyond the 65,535th.
pub type SiteId = u16;

pub struct Sites {
    program: Arc<Program>,
    /// Where each frame stands, innermost first.
    positions: Vec<Box<[u32]>>,
    /// By operation, for those of the kernel itself.
    outermost: Vec<SiteId>,
    /// By a hash of the positions.
    nested: FxHashMap<u64, SiteId>,
    /// The operations that take the address of a local array, and its bytes within the frame.
    pub arrays: FxHashMap<u32, Range<u32>>,
    reaches: FxHashMap<(u32, u32), bool>,
    /// What the kernel's launches so far have left.
    pub budget: Budget,
}

/// nvcc keeps all of a function's local arrays in one variable, and takes each one's address by adding to `%SP` or `%SPL`.
fn local_arrays(program: &Program, routine: &Routine) -> Vec<(u32, Range<u32>)> {
    let [depot] = routine.locals[..] else { return Vec::new() };
    let bases = ["%SP", "%SPL"].map(|name| routine.registers.get(name).copied());
    let root = |&at: &u32| match &program.code[at as usize].op {
        Op::Compute(compute, _) if compute.function.operation == Operation::Add => match compute.from {
            [Src::Reg(base), Src::Constant(offset), ..]
                if bases.contains(&Some(base)) && offset < depot.size.into() =>
            {
                Some((at, offset as u32))
            }
            _ => None,
        },
        _ => None,
    };
    let roots: Vec<_> = routine.starts.iter().filter_map(root).collect();
    let end =
        |start: u32| roots.iter().map(|&(_, other)| other).filter(|&other| other > start).min().unwrap_or(depot.size);
    roots.iter().map(|&(at, start)| (at, depot.offset + start..depot.offset + end(start))).collect()
}

impl Sites {
    pub fn new(program: Arc<Program>) -> Sites {
        let mut arrays: FxHashMap<_, _> =
            program.routines.iter().flat_map(|routine| local_arrays(&program, routine)).collect();
        // An array that is the whole stack has its bounds checked by the GPU.
        arrays.retain(|_, bytes| bytes.len() as u32 != program.routines[0].size.stack || program.routines.len() > 1);
        let outermost = vec![0; program.code.len()];
        let nested = FxHashMap::default();
        let reaches = FxHashMap::default();
        Sites {
            program,
            positions: vec![Box::default()],
            outermost,
            nested,
            arrays,
            reaches,
            budget: Budget::default(),
        }
    }

    #[inline(always)]
    pub fn id(&mut self, site: &Site<'_>) -> SiteId {
        let known = match site.callers {
            [] => &mut self.outermost[site.at as usize],
            _ => {
                let mut hasher = FxBuildHasher.build_hasher();
                site.positions().for_each(|at| hasher.write_u32(at));
                self.nested.entry(hasher.finish()).or_default()
            }
        };
        if *known == 0
            && let Ok(id) = self.positions.len().try_into()
        {
            *known = id;
            self.positions.push(site.positions().collect());
        }
        *known
    }

    pub fn stack(&self, id: SiteId) -> Vec<Pc> {
        self.positions[usize::from(id)].iter().map(|&at| self.program.code[at as usize].pc).collect()
    }

    /// Whether a load looks like part of the copy of a structure.
    pub fn is_piece(&self, at: u32, op: &Op) -> bool {
        let (Op::Load(load), at) = (op, at as usize) else { return false };
        let around = &self.program.code[at.saturating_sub(COPY_REACH)..(at + COPY_REACH).min(self.program.code.len())];
        let is_sibling = |op: &Op| {
            matches!(op.general(), Op::Load(other) if other.address.register() == load.address.register()
                && (1..=32).contains(&other.address.offset.abs_diff(load.address.offset)))
        };
        load.values.len() > 1 || load.ty.size() == 1 || around.iter().any(|instr| is_sibling(&instr.op))
    }

    /// Whether a thread at `later` has gone past `earlier` for good, by it or around it.
    pub fn is_past(&mut self, earlier: SiteId, later: SiteId) -> bool {
        let [earlier, later] = [earlier, later].map(|id| self.positions[usize::from(id)].iter().rev().copied());
        let parting = earlier.zip(later).find(|(earlier, later)| earlier != later);
        parting.is_some_and(|(earlier, later)| self.leads(earlier, later) && !self.leads(later, earlier))
    }

    fn leads(&mut self, from: u32, to: u32) -> bool {
        *self.reaches.entry((from, to)).or_insert_with(|| {
            let mut open = vec![from];
            let mut seen = vec![false; self.program.code.len()];
            while let Some(at) = open.pop() {
                let instr = &self.program.code[at as usize];
                let (targets, goes_on): (&[u32], _) = match &instr.op {
                    Op::Jump(target) => (std::slice::from_ref(target), false),
                    Op::JumpTable(_, targets) => (targets, false),
                    op => (&[], !matches!(op, Op::Return | Op::Exit | Op::Trap)),
                };
                let next = targets.iter().copied().chain((goes_on || instr.guard.is_some()).then_some(at + 1));
                open.extend(next.filter(|&next| !std::mem::replace(&mut seen[next as usize], true)));
            }
            seen[to as usize]
        })
    }
}
