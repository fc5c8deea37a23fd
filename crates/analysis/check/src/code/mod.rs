//! What the checks know of a kernel's code: a short number for each call stack that they meet, its control flow, and
//! the idioms that it contains.

mod idioms;

pub use idioms::{CounterWait, Idioms, is_part_of_struct_copy};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;
use warpstep_gpu_interface::Pc;
use warpstep_interpreter::WarpSite;
use warpstep_ir::{MemoryScope, Op, Program, Reg};

/// The number of a site, which is an operation together with the calls that led to it. All sites beyond the 65,535th
/// get the number 0.
pub type SiteId = u16;

/// All launches of a kernel share one of these.
pub struct KernelCode {
    program: Arc<Program>,
    pub idioms: Idioms,
    sites: RefCell<SiteTable>,
    /// A cache of whether control can flow from one operation to another.
    reachability: RefCell<FxHashMap<(u32, u32), bool>>,
    /// A cache of the operations that each load's value may reach. `None` stands for all.
    users: RefCell<FxHashMap<SiteId, Option<FxHashSet<u32>>>>,
}

struct SiteTable {
    /// For each site, the index of each frame's current operation, innermost first.
    call_stacks: Vec<Box<[u32]>>,
    /// The sites in the kernel's own function, by the index of their operation.
    in_kernel: Vec<SiteId>,
    /// The sites in the functions that it calls, by a hash of their call stack.
    in_callees: FxHashMap<u64, SiteId>,
}

impl KernelCode {
    pub fn new(program: Arc<Program>) -> KernelCode {
        let sites = SiteTable {
            call_stacks: vec![Box::default()],
            in_kernel: vec![0; program.code.len()],
            in_callees: FxHashMap::default(),
        };
        KernelCode {
            idioms: Idioms::find(&program),
            program,
            sites: sites.into(),
            reachability: RefCell::default(),
            users: RefCell::default(),
        }
    }

    #[inline(always)]
    pub fn site_id(&self, site: &WarpSite<'_>) -> SiteId {
        let sites = &mut *self.sites.borrow_mut();
        let id = match site.callers {
            [] => &mut sites.in_kernel[site.at as usize],
            _ => {
                let mut hasher = FxBuildHasher.build_hasher();
                site.positions().for_each(|at| hasher.write_u32(at));
                sites.in_callees.entry(hasher.finish()).or_default()
            }
        };
        if *id == 0
            && let Ok(next) = sites.call_stacks.len().try_into()
        {
            *id = next;
            sites.call_stacks.push(site.positions().collect());
        }
        *id
    }

    fn op_at(&self, id: SiteId) -> Option<&Op> {
        self.sites.borrow().call_stacks[usize::from(id)].first().map(|&at| &self.program.code[at as usize].op)
    }

    /// The scope of the access at a site.
    pub fn scope_at(&self, id: SiteId) -> MemoryScope {
        self.op_at(id).map_or(MemoryScope::Device, |op| op.memory_order().scope)
    }

    pub fn is_async_copy(&self, id: SiteId) -> bool {
        matches!(self.op_at(id), Some(Op::AsyncCopy(_)))
    }

    /// The innermost frame comes first.
    pub fn call_stack(&self, id: SiteId) -> Vec<Pc> {
        self.sites.borrow().call_stacks[usize::from(id)].iter().map(|&at| self.program.code[at as usize].pc).collect()
    }

    /// Whether `later` comes after `earlier` in the control flow, with no loop that leads back.
    pub fn is_strictly_after(&self, later: SiteId, earlier: SiteId) -> bool {
        let sites = self.sites.borrow();
        let [earlier, later] = [earlier, later].map(|id| sites.call_stacks[usize::from(id)].iter().rev().copied());
        let first_difference = earlier.zip(later).find(|(earlier, later)| earlier != later);
        first_difference
            .is_some_and(|(earlier, later)| self.can_reach(earlier, later) && !self.can_reach(later, earlier))
    }

    /// Whether the value that a site loads may affect the operation with this index in the program.
    pub fn may_feed(&self, load: SiteId, at: u32) -> bool {
        let mut users = self.users.borrow_mut();
        users.entry(load).or_insert_with(|| self.users_of(load)).as_ref().is_none_or(|users| users.contains(&at))
    }

    /// This follows the value only through straight code in the kernel's own function.
    fn users_of(&self, load: SiteId) -> Option<FxHashSet<u32>> {
        let &[start] = &*self.sites.borrow().call_stacks[usize::from(load)] else { return None };
        let mut affected = FxHashSet::default();
        let mut users = FxHashSet::default();
        for (instr, at) in self.program.code[start as usize..].iter().zip(start..) {
            let mut is_user =
                at == start || instr.guard.is_some_and(|guard| affected.contains(&Reg::Predicate(guard.predicate)));
            instr.op.each_read(&mut |register| is_user |= affected.contains(&register));
            match instr.op {
                Op::Jump(_) | Op::JumpTable(..) | Op::Call(_) | Op::Repeat(_) => return None,
                Op::Return | Op::Exit if instr.guard.is_none() => break,
                Op::Return | Op::Exit if is_user => return None,
                _ if is_user => {
                    users.insert(at);
                    instr.op.each_write(|register| _ = affected.insert(register));
                }
                _ if instr.guard.is_none() => instr.op.each_write(|register| _ = affected.remove(&register)),
                _ => {}
            }
        }
        Some(users)
    }

    fn can_reach(&self, from: u32, to: u32) -> bool {
        *self.reachability.borrow_mut().entry((from, to)).or_insert_with(|| {
            let mut worklist = vec![from];
            let mut reached = vec![false; self.program.code.len()];
            while let Some(at) = worklist.pop() {
                let instr = &self.program.code[at as usize];
                let (targets, falls_through): (&[u32], _) = match &instr.op {
                    Op::Jump(target) => (std::slice::from_ref(target), false),
                    Op::JumpTable(_, targets) => (targets, false),
                    op => (&[], !matches!(op, Op::Return | Op::Exit | Op::Trap)),
                };
                let successors =
                    targets.iter().copied().chain((falls_through || instr.guard.is_some()).then_some(at + 1));
                worklist.extend(successors.filter(|&next| !std::mem::replace(&mut reached[next as usize], true)));
            }
            reached[to as usize]
        })
    }
}
