//! Resolves the names in a PTX function: it numbers the registers, lays out the stack frame and lowers operands.

use crate::lowering::{Lowering, Result};
use rustc_hash::FxHashMap;
use warpstep_ir::*;
use warpstep_ptx::{self as ptx, DeclarationKind, Operand, Scalar, ScalarKind, Scope, Symbol};

/// What a name refers to.
#[derive(Clone, Copy)]
enum Binding<'a> {
    Registers(Scalar, Option<u32>),
    /// A vector register, with the names of its elements.
    Vector(&'a [String]),
    InFrame(Slot),
    KernelParameter(u64),
    InModule(usize),
}

pub struct Names<'a> {
    function: &'a ptx::Function,
    scope: Scope,
    declared: FxHashMap<(Scope, &'a str), Binding<'a>>,
    /// A PTX register gets an IR register when it is first used.
    used: FxHashMap<(Scope, &'a str), Reg>,
    halves: FxHashMap<(Scope, &'a str), [Reg; 2]>,
    pub builder: RoutineBuilder,
    /// Scratch registers of each width, and how many of them this instruction holds.
    scratch: [(Vec<Reg>, usize); 3],
    carry: Option<Reg>,
    has_vectors: bool,
}

/// Appends a variable to a frame that ends at `end`.
fn place(variable: &ptx::Variable, end: &mut u32, device: &DeviceLayout) -> Slot {
    // A larger frame overflows the stack all the same.
    let cap = |bytes: u64| bytes.min(2 * device.local_per_thread) as u32;
    let slot = Slot { offset: cap(u64::from(*end).next_multiple_of(variable.align.max(4))), size: cap(variable.size) };
    *end = slot.offset + slot.size;
    slot
}

impl<'a> Names<'a> {
    /// The frame holds the function's parameters, those of the calls that it makes, and last its local variables.
    pub fn new(function: &'a ptx::Function, mut builder: RoutineBuilder, device: &DeviceLayout) -> Self {
        let mut declared = FxHashMap::default();
        let routine = &mut builder.routine;
        let mut end = 0;
        for (parameter, offset) in function.parameters.iter().zip(function.parameter_layout().0) {
            let mut binding = Binding::KernelParameter(offset);
            if !function.is_kernel {
                binding = Binding::InFrame(*routine.parameters.push_mut(place(parameter, &mut end, device)));
            }
            declared.insert((0, parameter.name.as_str()), binding);
        }
        for result in &function.results {
            declared.insert(
                (0, &result.name),
                Binding::InFrame(*routine.results.push_mut(place(result, &mut end, device))),
            );
        }

        let mut declarations: Vec<_> = function.declarations.iter().collect();
        let is_local = |what: &DeclarationKind| matches!(what, DeclarationKind::InFrame(variable) if variable.space == ptx::Space::Local);
        declarations.sort_by_key(|declaration| (is_local(&declaration.kind), declaration.scope));
        // Sibling scopes, one for each call, share their space.
        let mut scope_ends = FxHashMap::from_iter([(0, end)]);
        for ptx::Declaration { scope, name, kind: what } in declarations {
            let binding = match what {
                DeclarationKind::Register { scalar, count } => Binding::Registers(*scalar, *count),
                DeclarationKind::Vector(elements) => Binding::Vector(elements),
                DeclarationKind::InModule(index) => Binding::InModule(*index),
                DeclarationKind::BranchTargets(_) => continue,
                DeclarationKind::InFrame(variable) if is_local(what) => {
                    let slot = place(variable, &mut end, device);
                    routine.stack_align = routine.stack_align.max(variable.align.min(4096) as u32);
                    routine.locals.push(slot);
                    routine.local_bytes = routine.local_bytes.saturating_add(slot.size);
                    Binding::InFrame(slot)
                }
                DeclarationKind::InFrame(variable) => {
                    let start = function.scopes_from(*scope).find_map(|outer| scope_ends.get(&outer).copied());
                    let slot = place(variable, scope_ends.entry(*scope).or_insert(start.unwrap_or(0)), device);
                    end = end.max(slot.offset + slot.size);
                    Binding::InFrame(slot)
                }
            };
            declared.insert((*scope, name), binding);
        }
        routine.size.stack = end.next_multiple_of(4);
        Names {
            function,
            scope: 0,
            has_vectors: declared.values().any(|binding| matches!(binding, Binding::Vector(_))),
            declared,
            used: FxHashMap::default(),
            halves: FxHashMap::default(),
            builder,
            scratch: Default::default(),
            carry: None,
        }
    }

    /// Returns the routine, with the names that a debugger may ask for.
    pub fn finish(mut self) -> RoutineBuilder {
        let outermost = self.used.into_iter().filter(|((scope, _), _)| *scope == 0);
        self.builder.routine.registers = outermost.map(|((_, name), register)| (name.into(), register)).collect();
        for (&(scope, name), binding) in &self.declared {
            if let (0, Binding::InFrame(slot)) = (scope, binding) {
                self.builder.routine.frame_variables.insert(name.into(), *slot);
            }
        }
        self.builder
    }

    pub fn begin_instruction(&mut self, scope: Scope) {
        self.scope = scope;
        self.scratch.iter_mut().for_each(|(_, held)| *held = 0);
    }

    pub fn scope(&self) -> Scope {
        self.scope
    }

    pub fn scratch(&mut self, ty: Type) -> Reg {
        let width = ty.bits().div_ceil(32) as usize - usize::from(ty == Type::Bool);
        let held = self.scratch[width].1;
        if held == self.scratch[width].0.len() {
            let register = self.builder.register(ty.bits());
            self.scratch[width].0.push(register);
        }
        self.scratch[width].1 += 1;
        self.scratch[width].0[held]
    }

    pub fn carry(&mut self) -> Reg {
        let carry = self.carry.unwrap_or_else(|| self.builder.register(1));
        *self.carry.insert(carry)
    }

    fn lookup(&self, name: &'a str) -> Option<(Scope, Binding<'a>)> {
        let stem = name.trim_end_matches(|character: char| character.is_ascii_digit());
        let number = name[stem.len()..].parse::<u32>().ok();
        self.function.scopes_from(self.scope).find_map(|scope| {
            let numbered = match self.declared.get(&(scope, stem)) {
                Some(binding @ Binding::Registers(_, Some(count))) if number.is_some_and(|n| n < *count) => {
                    Some(binding)
                }
                _ => None,
            };
            Some((scope, *numbered.or_else(|| self.declared.get(&(scope, name)))?))
        })
    }

    pub fn register(&mut self, name: &'a str) -> Option<Reg> {
        let (scope, Binding::Registers(scalar @ Scalar { size: ..=8, .. }, _)) = self.lookup(name)? else {
            return None;
        };
        let known = self.used.get(&(scope, name)).copied();
        let register = known.unwrap_or_else(|| {
            self.builder.register(if scalar.kind == ScalarKind::Predicate { 1 } else { scalar.size * 8 })
        });
        self.used.insert((scope, name), register);
        Some(register)
    }

    /// Replaces the name of a vector register by a list of its elements, and `v.r` to `v.a` by `v.x` to `v.w`.
    pub fn expand_vector(&self, operand: &mut Operand<'a>) {
        let elements_of =
            |name| if let Some((_, Binding::Vector(elements))) = self.lookup(name) { elements } else { &[] };
        match operand {
            _ if !self.has_vectors => {}
            Operand::Vector(parts) => parts.iter_mut().for_each(|part| self.expand_vector(part)),
            &mut Operand::Name(name, 0) => {
                let named = |element: &'a String| Operand::Name(element, 0);
                if let Some((vector, colour)) = name.rsplit_once('.') {
                    let element = "rgba".find(colour).and_then(|index| elements_of(vector).get(index));
                    element.into_iter().for_each(|element| *operand = named(element));
                } else if let elements @ [_, ..] = elements_of(name) {
                    *operand = Operand::Vector(elements.iter().map(named).collect());
                }
            }
            _ => {}
        }
    }

    /// The low and high half of a 128-bit register.
    pub fn halves(&mut self, operand: &Operand<'a>) -> Result<[Reg; 2]> {
        let key = match *operand {
            Operand::Name(name, 0)
                if let Some((scope, Binding::Registers(Scalar { size: 16, .. }, _))) = self.lookup(name) =>
            {
                (scope, name)
            }
            _ => return Err("expected a 128-bit register".into()),
        };
        let halves =
            self.halves.get(&key).copied().unwrap_or_else(|| [self.builder.register(64), self.builder.register(64)]);
        self.halves.insert(key, halves);
        Ok(halves)
    }

    pub fn register_in(&mut self, operand: &Operand<'a>) -> Result<Reg> {
        match operand {
            Operand::Name(name, 0) | Operand::Not(name) => {
                self.register(name).ok_or_else(|| format!("{name} is not a register of at most 64 bits"))
            }
            Operand::Vector(single) if single.len() == 1 => self.register_in(&single[0]),
            _ => Err("expected a register".into()),
        }
    }

    /// Returns `None` for the sink operand `_`.
    pub fn destination(&mut self, operand: &Operand<'a>) -> Result<Option<Reg>> {
        (*operand != Operand::Sink).then(|| self.register_in(operand)).transpose()
    }

    /// Both sides of `a|b`, of which the second is optional.
    pub fn destinations(&mut self, operand: &Operand<'a>) -> Result<[Option<Reg>; 2]> {
        match operand {
            Operand::Pair(pair) => Ok([self.destination(&pair[0])?, self.destination(&pair[1])?]),
            _ => Ok([self.destination(operand)?, None]),
        }
    }

    pub fn slot(&self, operand: &Operand<'a>) -> Result<Slot> {
        match operand {
            Operand::Name(name, 0) if let Some((_, Binding::InFrame(slot))) = self.lookup(name) => Ok(slot),
            _ => Err("a call's arguments must be .param variables".into()),
        }
    }
}

fn special(name: &str) -> Option<SpecialRegister> {
    use outcome::*;
    if let Some((vector, axis)) = name.split_once('.') {
        let axis = ["x", "y", "z"].iter().position(|&known| known == axis)?;
        return Some(match vector {
            "%tid" => SpecialRegister::Thread(axis),
            "%ntid" => SpecialRegister::BlockExtent(axis),
            "%ctaid" => SpecialRegister::Block(axis),
            "%nctaid" => SpecialRegister::GridExtent(axis),
            "%clusterid" => SpecialRegister::Cluster(axis),
            "%nclusterid" => SpecialRegister::ClusterCount(axis),
            "%cluster_ctaid" => SpecialRegister::BlockInCluster(axis),
            "%cluster_nctaid" => SpecialRegister::ClusterExtent(axis),
            _ => return None,
        });
    }
    Some(match name {
        "%laneid" => SpecialRegister::Lane,
        "%lanemask_eq" => SpecialRegister::LaneMask(EQUAL),
        "%lanemask_lt" => SpecialRegister::LaneMask(LESS),
        "%lanemask_le" => SpecialRegister::LaneMask(LESS | EQUAL),
        "%lanemask_gt" => SpecialRegister::LaneMask(GREATER),
        "%lanemask_ge" => SpecialRegister::LaneMask(GREATER | EQUAL),
        "%warpid" => SpecialRegister::Warp,
        "%smid" => SpecialRegister::Sm,
        "%gridid" => SpecialRegister::LaunchNumber,
        "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => SpecialRegister::Clock,
        "%dynamic_smem_size" => SpecialRegister::DynamicSharedSize,
        "%total_smem_size" => SpecialRegister::TotalSharedSize,
        "%cluster_ctarank" => SpecialRegister::ClusterRank,
        "%cluster_nctarank" => SpecialRegister::ClusterSize,
        "%is_explicit_cluster" => SpecialRegister::IsExplicitCluster,
        "%envreg1" => SpecialRegister::GridWorkspace(32),
        "%envreg2" => SpecialRegister::GridWorkspace(0),
        _ => return None,
    })
}

fn named_constant(name: &str, device: &DeviceLayout) -> Option<u32> {
    match name {
        "WARP_SZ" => Some(32),
        "%nsmid" => Some(device.sms),
        "%nwarpid" => Some(device.warps_per_sm),
        "%reserved_smem_offset_0" | "%reserved_smem_offset_1" => Some(RESERVED_SEGMENT << SEGMENT_SHIFT),
        "%reserved_smem_offset_begin" => Some(RESERVED_SEGMENT << SEGMENT_SHIFT),
        "%reserved_smem_offset_end" => Some((RESERVED_SEGMENT << SEGMENT_SHIFT) + device.shared_start as u32),
        "%reserved_smem_offset_cap" => Some(device.shared_start as u32),
        // No kernel here belongs to a graph that was launched from the device.
        "%current_graph_exec" => Some(0),
        // No profiler has set the performance counters going.
        _ if name
            .strip_prefix("%pm")
            .is_some_and(|rest| rest.trim_end_matches("_64").parse().is_ok_and(|n: u8| n < 8)) =>
        {
            Some(0)
        }
        _ => None,
    }
}

impl<'a> Lowering<'a, '_> {
    pub fn source(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Src> {
        match *operand {
            Operand::Literal(literal) if ty == Type::Bool => Ok(Src::Constant((literal.bits(8, false) != 0).into())),
            Operand::Literal(literal) => Ok(Src::Constant(literal.bits(ty.size(), ty.is_float()))),
            Operand::Not(_) => {
                let predicate = self.names.register_in(operand)?;
                Ok(self.temporary(Operation::Not, Type::Bool, &[Src::Reg(predicate)]))
            }
            Operand::Name(name, 0) if let Some(register) = self.names.register(name) => Ok(Src::Reg(register)),
            Operand::Name(name, 0) if let Some(value) = named_constant(name, self.builder.request.device) => {
                Ok(Src::Constant(value.into()))
            }
            Operand::Name(name, 0) if let Some(special) = special(name) => Ok(self.read(special, ty)),
            Operand::Name("%clock_hi" | "%globaltimer_hi", 0) => {
                let clock = self.read(SpecialRegister::Clock, Type::U64);
                Ok(self.temporary(Operation::Extract(32), Type::U32, &[clock]))
            }
            Operand::Name(name, offset) => Ok(match self.symbol(name, offset)? {
                Address { base: Base::Frame, offset, .. } => self.read(SpecialRegister::Frame(offset as u32), ty),
                address => Src::Constant(address.offset),
            }),
            _ => self.names.register_in(operand).map(Src::Reg),
        }
    }

    pub fn sources(&mut self, operands: &[Operand<'a>], ty: Type) -> Result<Vec<Src>> {
        operands.iter().map(|operand| self.source(operand, ty)).collect()
    }

    pub fn read(&mut self, special: SpecialRegister, ty: Type) -> Src {
        let to = self.names.scratch(ty);
        self.ops.push(Op::ReadSpecial(to, special));
        Src::Reg(to)
    }

    /// Where a variable or function is, within its own space.
    pub fn symbol(&mut self, name: &'a str, offset: u64) -> Result<Address> {
        let instance = self.builder.request.instance;
        let at = |space, base, start: u64| Ok(Address { space, base, offset: start.wrapping_add(offset) });
        let variable = match self.names.lookup(name).map(|(_, binding)| binding) {
            Some(Binding::InFrame(slot)) => return at(Space::Local, Base::Frame, slot.offset.into()),
            Some(Binding::KernelParameter(start)) => return at(Space::Parameter, Base::Zero, start),
            Some(Binding::Registers(..) | Binding::Vector(_)) => {
                return Err(format!("the register {name} cannot be used this way"));
            }
            Some(Binding::InModule(index)) => index,
            None => match self.module.resolve(self.function.unit, name) {
                Some(Symbol::Variable(index)) => index,
                Some(Symbol::Function(index)) => return at(Space::Generic, Base::Zero, instance.entry(index).0),
                None => return Err(format!("{name} is not known")),
            },
        };
        match self.module.variables[variable].space {
            ptx::Space::Shared => at(Space::Shared, Base::Zero, self.builder.shared_address(variable)),
            ptx::Space::Const => at(Space::Constant, Base::Zero, instance.addresses[variable]),
            _ => at(Space::Global, Base::Zero, instance.addresses[variable]),
        }
    }
}
