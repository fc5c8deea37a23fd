//! Turns blocks of the IR into a Cranelift function.
//!
//! A block is cut into strips (see [`strip`]). No value stays in a processor's register from one strip to the next: rows
//! and predicates are in the warp's storage, and scalars in an array. So the code can be left at any strip, and entered
//! at any block.

mod block;
mod calls;
mod compute;
mod gather;
mod lanes;
mod memory;
mod scalar;
mod shuffle;
mod stack;
mod strip;
mod transfer;
mod vector;

use crate::Options;
use crate::calls::{CallContext, Node};
use crate::flow;
use crate::kernel::{Entry, Exit, ExitKind};
use crate::state::{AccessSite, Service, State};
use crate::variables::Variables;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, Function, InstBuilder, JumpTableData, MemFlagsData, SigRef, Signature, Type, UserFuncName, Value,
};
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use rustc_hash::FxHashMap;
use std::mem::offset_of;
use std::sync::atomic::AtomicBool;
use std::sync::{LazyLock, OnceLock};

/// Every address has been tested, but a vector in the user's memory need not be aligned.
const MEMORY: MemFlagsData = MemFlagsData::new().with_notrap();

/// The tables that all functions of a kernel share.
pub struct Tables<'a> {
    pub blocks: &'a [flow::Block],
    pub stops: &'a [AtomicBool],
    pub entries: &'a [Entry],
    pub entry_numbers: &'a [[u32; 2]],
    pub exits: Vec<Exit>,
    pub exit_numbers: FxHashMap<(Node, ExitKind, Option<Node>), u32>,
    pub sites: Vec<AccessSite>,
}

struct Emitter<'a, 't> {
    cursor: FuncCursor<'a>,
    variables: &'a Variables<'a>,
    options: Options,
    tables: &'a mut Tables<'t>,
    /// The function's number, and the Cranelift block for each of its entries.
    function: usize,
    starts: Vec<Block>,
    /// Whether the group is only a part of a warp, so that the other lanes must be left as they are.
    is_partial: bool,
    state: Value,
    service: SigRef,
}

/// The back end for this processor, if it has the vector instructions that the code relies on.
pub fn isa() -> Option<OwnedTargetIsa> {
    static ISA: LazyLock<Option<OwnedTargetIsa>> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        let has_vectors = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        #[cfg(not(target_arch = "x86_64"))]
        let has_vectors = cfg!(target_arch = "aarch64");
        let mut flags = settings::builder();
        // The emitter places each instruction itself, and optimising would double the time that compiling takes.
        flags.set("opt_level", "none").ok()?;
        flags.set("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }).ok()?;
        flags.set("enable_probestack", "true").ok()?;
        flags.set("probestack_strategy", "inline").ok()?;
        cranelift_native::builder().ok().filter(|_| has_vectors)?.finish(settings::Flags::new(flags)).ok()
    });
    ISA.clone()
}

/// Makes the function that has these entries. It takes the state and the number of an entry.
pub fn function(variables: &Variables<'_>, tables: &mut Tables<'_>, entries: &[Entry]) -> Function {
    let signature = |parameters: &[Type], result: Type| Signature {
        params: parameters.iter().map(|&ty| AbiParam::new(ty)).collect(),
        returns: vec![AbiParam::new(result)],
        call_conv: isa().map_or(CallConv::SystemV, |isa| isa.default_call_conv()),
    };
    let mut function = Function::with_name_signature(UserFuncName::default(), signature(&[I64, I32], I32));
    let service = function.import_signature(signature(&[I64; 6], I64));
    let first = function.dfg.make_block();
    function.layout.append_block(first);
    let [state, number] = [I64, I32].map(|ty| function.dfg.append_block_param(first, ty));
    let mut emitter = Emitter {
        cursor: FuncCursor::new(&mut function).at_bottom(first),
        variables,
        options: variables.flow.options,
        tables,
        function: entries[0].function,
        starts: Vec::new(),
        is_partial: entries[0].is_partial,
        state,
        service,
    };
    emitter.starts = entries.iter().map(|_| emitter.new_block()).collect();
    let dfg = &mut emitter.cursor.func.dfg;
    let targets: Vec<_> = emitter.starts.iter().map(|&start| dfg.block_call(start, &[])).collect();
    let table = emitter.cursor.func.create_jump_table(JumpTableData::new(targets[0], &targets));
    emitter.cursor.ins().br_table(number, table);
    entries.iter().for_each(|entry| emitter.block(entry));
    function
}

impl<'a> Emitter<'a, '_> {
    fn context(&self, context: u32) -> &'a CallContext {
        self.variables.flow.profile.calls.context(context)
    }

    fn new_block(&mut self) -> Block {
        let block = self.cursor.func.dfg.make_block();
        self.cursor.func.layout.append_block(block);
        block
    }

    /// Emits code at the end of another block.
    fn within<R>(&mut self, block: Block, emit: impl FnOnce(&mut Self) -> R) -> R {
        let position = self.cursor.position();
        self.cursor.goto_bottom(block);
        let result = emit(self);
        self.cursor.set_position(position);
        result
    }

    /// Makes a block that seldom runs.
    fn cold_block(&mut self, emit: impl FnOnce(&mut Self)) -> Block {
        let block = self.new_block();
        self.cursor.func.layout.set_cold(block);
        self.within(block, emit);
        block
    }

    fn type_of(&self, value: Value) -> Type {
        self.cursor.func.dfg.value_type(value)
    }

    fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.cursor.ins().iconst(ty, bits as i64)
    }

    fn plus(&mut self, value: Value, term: i64) -> Value {
        if term == 0 { value } else { self.cursor.ins().iadd_imm_s(value, term) }
    }

    fn times(&mut self, value: Value, factor: i64) -> Value {
        match factor {
            1 => value,
            2.. if factor.count_ones() == 1 => self.cursor.ins().ishl_imm_u(value, i64::from(factor.ilog2())),
            _ => self.cursor.ins().imul_imm_s(value, factor),
        }
    }

    /// Cuts an integer to a type, or fills it with zeros.
    fn resized(&mut self, value: Value, ty: Type) -> Value {
        match self.type_of(value).bits().cmp(&ty.bits()) {
            std::cmp::Ordering::Less => self.cursor.ins().uextend(ty, value),
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.cursor.ins().ireduce(ty, value),
        }
    }

    fn load(&mut self, ty: Type, base: Value, offset: usize) -> Value {
        self.cursor.ins().load(ty, MEMORY, base, offset as i32)
    }

    fn store(&mut self, value: Value, base: Value, offset: usize) {
        self.cursor.ins().store(MEMORY, value, base, offset as i32);
    }

    /// Replaces a value in memory with a function of it.
    fn update(&mut self, ty: Type, base: Value, offset: usize, change: impl FnOnce(&mut Self, Value) -> Value) {
        let old = self.load(ty, base, offset);
        let new = change(self, old);
        self.store(new, base, offset);
    }

    /// Loads the field of the [`State`] that lies at this offset.
    fn field(&mut self, ty: Type, offset: usize) -> Value {
        self.load(ty, self.state, offset)
    }

    fn group_lanes(&mut self) -> Value {
        if self.is_partial { self.field(I32, offset_of!(State, lanes)) } else { self.constant(I32, u32::MAX.into()) }
    }

    /// Those lanes of a mask that are in the group.
    fn in_group(&mut self, mask: Value) -> Value {
        if !self.is_partial {
            return mask;
        }
        let lanes = self.group_lanes();
        self.cursor.ins().band(mask, lanes)
    }

    /// Stores a mask, in the group's lanes only.
    fn store_mask(&mut self, mask: Value, base: Value, row: usize) {
        if !self.is_partial {
            return self.store(mask, base, row * 4);
        }
        let lanes = self.group_lanes();
        self.update(I32, base, row * 4, |this, old| this.cursor.ins().bitselect(lanes, mask, old));
    }

    fn count_on_clock(&mut self, instructions: u32) {
        if instructions != 0 {
            self.update(I64, self.state, offset_of!(State, clock), |this, clock| this.plus(clock, instructions.into()));
        }
    }

    fn call(&mut self, service: Service, arguments: &[Value]) -> Value {
        let mut all = [self.state; 6];
        for (place, &argument) in all[1..].iter_mut().zip(arguments) {
            *place = self.resized(argument, I64);
        }
        let address = self.field(I64, offset_of!(State, services) + 8 * service as usize);
        let call = self.cursor.ins().call_indirect(self.service, address, &all);
        self.cursor.func.dfg.first_result(call)
    }

    /// Goes on only if the condition holds, and otherwise to the other block.
    fn require(&mut self, condition: Value, otherwise: Block) {
        let next = self.new_block();
        self.cursor.ins().brif(condition, next, &[], otherwise, &[]);
        self.cursor.goto_bottom(next);
    }

    fn return_number(&mut self, number: u32) {
        let number = self.constant(I32, number.into());
        self.cursor.ins().return_(&[number]);
    }

    fn leave(&mut self, node: Node, kind: ExitKind, culprit: Option<Node>) {
        let ends_threads = kind == ExitKind::Control && self.variables.flow.ends_threads(node);
        let Tables { exits, exit_numbers, .. } = &mut *self.tables;
        let number = *exit_numbers.entry((node, kind, culprit)).or_insert_with(|| {
            exits.push(Exit { kind, node, culprit, ends_threads, kept: OnceLock::new() });
            exits.len() as u32 - 1
        });
        self.return_number(number);
    }

    /// A block that lets the interpreter go on at a node.
    fn resume_at(&mut self, node: Node, culprit: Option<Node>) -> Block {
        self.cold_block(|this| this.leave(node, ExitKind::Resume, culprit))
    }
}
