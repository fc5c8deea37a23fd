//! The text form of each type of the IR. A new operation needs one row here, and the compiler asks for it.

use super::syntax::{Parser, Syntax, grammar, print_separated};
use crate::*;

#[cfg(test)]
use proptest::{prelude::RngExt, test_runner::TestRng};

/// Operands are `(a, b)`. An operation ignores those that it does not need, so trailing zeros are left out.
impl<const N: usize> Syntax for [Src; N] {
    fn print(&self, out: &mut String) {
        let last = self.iter().rposition(|&operand| operand != Src::Constant(0)).unwrap_or(0);
        out.push('(');
        print_separated(&self[..=last], out);
        out.push(')');
    }

    fn parse(parser: &mut Parser<'_>) -> Option<Self> {
        parser.literal("(")?;
        let mut operands = [Src::Constant(0); N];
        for (index, operand) in operands.iter_mut().enumerate() {
            if index > 0 && parser.literal(",").is_none() {
                break;
            }
            *operand = Src::parse(parser)?;
        }
        parser.literal(")").map(|()| operands)
    }

    #[cfg(test)]
    fn random(rng: &mut TestRng) -> Self {
        std::array::from_fn(|_| Src::random(rng))
    }
}

/// The items of a program, one on each line after its index, which jumps and calls refer to.
#[derive(Clone)]
struct Numbered<T>(Vec<T>);

impl<T: Syntax> Syntax for Numbered<T> {
    fn print(&self, out: &mut String) {
        for (index, item) in self.0.iter().enumerate() {
            out.push_str(&format!("{index:4} "));
            item.print(out);
            out.push('\n');
        }
    }

    fn parse(parser: &mut Parser<'_>) -> Option<Self> {
        let mut items = Vec::new();
        while parser.literal(&items.len().to_string()).is_some() {
            items.push(T::parse(parser)?);
        }
        Some(Numbered(items))
    }

    #[cfg(test)]
    fn random(rng: &mut TestRng) -> Self {
        Numbered((0..rng.random_range(0..12)).map(|_| T::random(rng)).collect())
    }
}

/// Lets a form bind a field of a program as [`Numbered`].
#[derive(Clone)]
struct ProgramText {
    routines: Numbered<Routine>,
    code: Numbered<Instr>,
    shared: std::collections::BTreeMap<usize, SharedVariable>,
    shared_layout: (u64, u64, u64),
}

impl From<ProgramText> for Program {
    fn from(ProgramText { routines, code, shared, shared_layout }: ProgramText) -> Program {
        let (static_shared_end, dynamic_shared_start, shared_gaps) = shared_layout;
        Program { routines: routines.0, code: code.0, shared, static_shared_end, dynamic_shared_start, shared_gaps }
    }
}

impl Syntax for Program {
    fn print(&self, out: &mut String) {
        let Program { routines, code, shared, static_shared_end, dynamic_shared_start, shared_gaps } = self.clone();
        let shared_layout = (static_shared_end, dynamic_shared_start, shared_gaps);
        ProgramText { routines: Numbered(routines), code: Numbered(code), shared, shared_layout }.print(out)
    }

    fn parse(parser: &mut Parser<'_>) -> Option<Program> {
        ProgramText::parse(parser).map(Program::from)
    }

    #[cfg(test)]
    fn random(rng: &mut TestRng) -> Program {
        ProgramText::random(rng).into()
    }
}

grammar! {
    ProgramText {
        (ProgramText { routines, code, shared, shared_layout }) =>
            ["shared " shared " " shared_layout "\nroutines\n" routines "code\n" code]
    }
    (u64, u64, u64) { ((end, start, gaps)) => ["static_end " end " dynamic_start " start " gaps " gaps] }
    SharedVariable { (SharedVariable { start, size }) => [size " at " start] }
    Slot { (Slot { offset, size }) => [size " at " offset] }
    Pc { (Pc(address)) => [address] }
    Waypoint { (Waypoint(number)) => [number] }
    Routine {
        (Routine {
            function, address, entry, starts, size, stack_align, local_bytes, parameters, results, registers,
            frame_variables, locals, waypoints
        }) => [
            "function " function " at " address " entry " entry " starts " starts
            "\n       " size " align " stack_align " local_bytes " local_bytes
            "\n       parameters " parameters " results " results " locals " locals
            "\n       registers " registers " variables " frame_variables " waypoints " waypoints
        ]
    }
    FrameSize {
        (FrameSize { predicates, narrow, wide, stack }) =>
            ["predicates " predicates " narrow " narrow " wide " wide " stack " stack]
    }
    Instr {
        (Instr { op, guard: None, pc, starts_instruction, is_branch_target }) =>
            [pc ": " (is_branch_target "target ") (starts_instruction "first ") op]
        (Instr { op, guard: Some(guard), pc, starts_instruction, is_branch_target }) =>
            [pc ": " (is_branch_target "target ") (starts_instruction "first ") guard " " op]
    }
    Guard { (Guard { predicate, is_negated }) => ["@" (is_negated "!") "%p" predicate] }
    Reg {
        (Reg::Predicate(index)) => ["%p" index]
        (Reg::Narrow(index)) => ["%r" index]
        (Reg::Wide(index)) => ["%d" index]
    }
    Src {
        (Src::Reg(register)) => [register]
        (Src::Constant(value)) => [value]
    }

    Op {
        (Op::Nop) => ["nop"]
        (Op::Compute(compute)) => [compute]
        (Op::ReadSpecial(to, special)) => [to " = read " special]
        (Op::Load(load)) => [load]
        (Op::Store(store)) => [store]
        (Op::Atomic(atomic)) => [atomic]
        (Op::Repeat(repeat)) => [repeat]
        (Op::MatrixProduct(product)) => [product]
        (Op::Texture(texture)) => [texture]
        (Op::AsyncCopy(copy)) => [copy]
        (Op::Commit(group)) => ["commit." group]
        (Op::Wait(AsyncWait { group, leaves, is_for_reads })) => ["wait." group (is_for_reads ".read") " " leaves]
        (Op::AwaitMbarrier(address, has_passed)) => ["await_mbarrier " address " unless " has_passed]
        (Op::ArriveAfterCopies(address)) => ["arrive_after_copies " address]
        (Op::RequireAlignment(Alignment { address, bytes, writes, is_tolerated })) =>
            ["require_alignment" (writes ".write") (is_tolerated ".tolerated") " " address " " bytes]
        (Op::Fence(Fence::AsyncProxy { shared, global })) => ["proxy_fence" (shared ".shared") (global ".global")]
        (Op::Fence(Fence::Storage { shared, buffers, images })) =>
            ["storage_fence" (shared ".shared") (buffers ".buffers") (images ".images")]
        (Op::Fence(Fence::Interlock { begins })) => ["interlock" (begins ".begin")]
        (Op::Fence(Fence::Memory { scope, acquires, releases })) =>
            ["fence" (acquires ".acquire") (releases ".release") scope]
        (Op::ClusterArrive { releases }) => ["cluster_arrive" (releases ".release")]
        (Op::LaunchDependents) => ["launch_dependents"]
        (Op::AwaitPrerequisites) => ["await_prerequisites"]
        (Op::ClusterWait) => ["cluster_wait"]
        (Op::Jump(target)) => ["jump " target]
        (Op::JumpTable(index, targets)) => ["jump_table " index " " targets]
        (Op::Call(call)) => [call]
        (Op::Return) => ["return"]
        (Op::GrowStack(StackGrowth { to, size, alignment })) => [to " = grow_stack " size " align " alignment]
        (Op::ShrinkStack(end)) => ["shrink_stack " end]
        (Op::Exit) => ["exit"]
        (Op::Trap) => ["trap"]
        (Op::Break) => ["break"]
        (Op::Sleep(time)) => ["sleep " time]
        (Op::Barrier(barrier)) => [barrier]
        (Op::Collective(collective)) => [collective]
        (Op::Waypoint(register)) => ["waypoint %d" register]
        (Op::Unsupported(reason)) => ["unsupported " reason]
    }
    SpecialRegister {
        (SpecialRegister::Thread(axis)) => ["thread(" axis ")"]
        (SpecialRegister::BlockExtent(axis)) => ["block_extent(" axis ")"]
        (SpecialRegister::Block(axis)) => ["block(" axis ")"]
        (SpecialRegister::GridExtent(axis)) => ["grid_extent(" axis ")"]
        (SpecialRegister::Lane) => ["lane"]
        (SpecialRegister::LaneMask(outcomes)) => ["lane_mask(" outcomes ")"]
        (SpecialRegister::Active) => ["active_mask"]
        (SpecialRegister::Warp) => ["warp"]
        (SpecialRegister::Sm) => ["sm"]
        (SpecialRegister::LaunchNumber) => ["launch_number"]
        (SpecialRegister::WarpgroupBarrier) => ["warpgroup_barrier"]
        (SpecialRegister::Clock) => ["clock"]
        (SpecialRegister::DynamicSharedSize) => ["dynamic_shared_size"]
        (SpecialRegister::TotalSharedSize) => ["total_shared_size"]
        (SpecialRegister::Cluster(axis)) => ["cluster(" axis ")"]
        (SpecialRegister::ClusterCount(axis)) => ["cluster_count(" axis ")"]
        (SpecialRegister::BlockInCluster(axis)) => ["block_in_cluster(" axis ")"]
        (SpecialRegister::ClusterExtent(axis)) => ["cluster_extent(" axis ")"]
        (SpecialRegister::ClusterRank) => ["cluster_rank"]
        (SpecialRegister::ClusterSize) => ["cluster_size"]
        (SpecialRegister::IsExplicitCluster) => ["is_explicit_cluster"]
        (SpecialRegister::GridWorkspace(position)) => ["grid_workspace(" position ")"]
        (SpecialRegister::StackEnd) => ["stack_end"]
        (SpecialRegister::Frame(offset)) => ["frame(" offset ")"]
    }
    Repeat { (Repeat { times, body, is_atomic }) => ["repeat" (is_atomic ".atomic") " " times " " body] }
    Call { (Call { callee, arguments, results }) => [results " = call " callee " " arguments] }
    Callee {
        (Callee::Routine(number)) => ["routine " number]
        (Callee::Pointer(pointer)) => ["pointer " pointer]
        (Callee::Printf) => ["printf"]
        (Callee::Malloc) => ["malloc"]
        (Callee::Free) => ["free"]
        (Callee::AssertFailed) => ["assert_failed"]
        (Callee::Runtime(call)) => ["runtime." call]
    }
    RuntimeCall {
        (RuntimeCall::Succeed) => ["succeed"]
        (RuntimeCall::ParameterBuffer) => ["parameter_buffer"]
        (RuntimeCall::Launch) => ["launch"]
        (RuntimeCall::Copy) => ["copy"]
        (RuntimeCall::Fill) => ["fill"]
        (RuntimeCall::PeekAtError) => ["peek_at_error"]
        (RuntimeCall::TakeError) => ["take_error"]
        (RuntimeCall::Device) => ["device"]
    }
    Barrier {
        (Barrier { id, threads, waits, is_aligned, reduction: None }) =>
            ["barrier" (waits ".wait") (is_aligned ".aligned") " " id " threads " threads]
        (Barrier { id, threads, waits, is_aligned, reduction: Some((kind, vote, to)) }) =>
            [to " = barrier" (waits ".wait") (is_aligned ".aligned") " " id " threads " threads " " kind " " vote]
    }
    VoteKind {
        (VoteKind::All) => ["all"]
        (VoteKind::Any) => ["any"]
        (VoteKind::Uniform) => ["uniform"]
        (VoteKind::Count) => ["count"]
        (VoteKind::Ballot) => ["ballot"]
    }
    Collective {
        (Collective { kind, members, from, to: [result, is_valid] }) =>
            [result "|" is_valid " = " kind from " mask " members]
    }
    CollectiveKind {
        (CollectiveKind::WarpSync) => ["warp_sync"]
        (CollectiveKind::Shuffle(Shuffle::Up)) => ["shuffle.up"]
        (CollectiveKind::Shuffle(Shuffle::Down)) => ["shuffle.down"]
        (CollectiveKind::Shuffle(Shuffle::Butterfly)) => ["shuffle.butterfly"]
        (CollectiveKind::Shuffle(Shuffle::Index)) => ["shuffle.index"]
        (CollectiveKind::Vote(kind)) => ["vote." kind]
        (CollectiveKind::MatchAny(ty)) => ["match_any." ty]
        (CollectiveKind::MatchAll(ty)) => ["match_all." ty]
        (CollectiveKind::Reduce(function)) => ["reduce." function]
    }

    MemoryAccess<Option<Reg>> { (MemoryAccess { address, ty, values, order }) => [values " = load." ty order " " address] }
    MemoryAccess<Src> { (MemoryAccess { address, ty, values, order }) => ["store." ty order " " address " " values] }
    Atomic {
        (Atomic { address, function, is_packed, operands, to, order }) =>
            [to " = atomic." function (is_packed ".packed") order " " address " " operands]
    }
    Address {
        (Address { space, base: Base::Zero, offset }) => [space "[" offset "]"]
        (Address { space, base: Base::Frame, offset }) => [space "[frame + " offset "]"]
        (Address { space, base: Base::Narrow(index), offset }) => [space "[%r" index " + " offset "]"]
        (Address { space, base: Base::Wide(index), offset }) => [space "[%d" index " + " offset "]"]
    }
    Space {
        (Space::Generic) => ["generic"]
        (Space::Global) => ["global"]
        (Space::Constant) => ["constant"]
        (Space::Shared) => ["shared"]
        (Space::Local) => ["local"]
        (Space::Parameter) => ["parameter"]
    }
    MemoryOrder {
        (MemoryOrder { strength, scope, acquires, may_be_widened, is_non_coherent, is_texel }) =>
            [strength (acquires ".acquire") scope (may_be_widened ".widened") (is_non_coherent ".nc") (is_texel ".texel")]
    }
    MemoryScope {
        (MemoryScope::Block) => [".block"]
        (MemoryScope::Cluster) => [".cluster"]
        (MemoryScope::System) => [".system"]
        (MemoryScope::Device) => []
    }
    AsyncCopy {
        (AsyncCopy { to, from, extent, reduction, completion, multicast }) =>
            ["async_copy " to " from " from " " extent " reduce " reduction " " completion " multicast " multicast]
    }
    CopyExtent {
        (CopyExtent::Small { size, present }) => ["small(" size ", " present ")"]
        (CopyExtent::Bulk(size)) => ["bulk(" size ")"]
        (CopyExtent::Tensor { coordinates, im2col, is_store }) =>
            ["tensor" (is_store ".store") " " coordinates " im2col " im2col]
    }
    CopyCompletion {
        (CopyCompletion::Group(group)) => ["group." group]
        (CopyCompletion::Mbarrier(address)) => ["mbarrier " address]
    }
    AsyncGroup {
        (AsyncGroup::Plain) => ["plain"]
        (AsyncGroup::Bulk) => ["bulk"]
        (AsyncGroup::Product) => ["product"]
    }
    Strength {
        (Strength::Volatile) => [".volatile"]
        (Strength::Relaxed) => [".relaxed"]
        (Strength::Release) => [".release"]
        (Strength::Weak) => []
    }

    MatrixProduct {
        (MatrixProduct { from: [a, b, c], result, to, is_xor, saturates, sparsity: None, warpgroup: None }) =>
            [to " = matrix_product" (is_xor ".xor") (saturates ".sat") " " result " of " a ", " b ", " c]
        (MatrixProduct { from: [a, b, c], result, to, is_xor, saturates, sparsity, warpgroup }) => [
            to " = extended_product" (is_xor ".xor") (saturates ".sat") " " result " of " a ", " b ", " c
            " sparsity " sparsity " warpgroup " warpgroup
        ]
    }
    Sparsity { (Sparsity { metadata, selector }) => ["(" metadata ", " selector ")"] }
    WarpgroupOperands {
        (WarpgroupOperands { a, b, accumulates, negates }) => ["(" a ", " b ", " accumulates ")" (negates ".negated")]
    }
    SharedMatrix { (SharedMatrix { descriptor, is_transposed }) => ["shared(" descriptor ")" (is_transposed ".trans")] }
    Fragment { (Fragment { element, rows, columns, run_length }) => [element "(" rows ", " columns ", " run_length ")"] }
    MatrixElement {
        (MatrixElement::Plain(ty)) => [ty]
        (MatrixElement::Tf32) => ["tf32"]
        (MatrixElement::Fp8(format)) => [format]
        (MatrixElement::Int4 { is_signed: true }) => ["s4"]
        (MatrixElement::Int4 { is_signed: false }) => ["u4"]
        (MatrixElement::Bit) => ["b1"]
    }
    TextureOp {
        (TextureOp { action, handle, coordinates, layer, to }) =>
            [to " = texture." action " " handle " " coordinates " layer " layer]
    }
    TextureAction {
        (TextureAction::Fetch) => ["fetch"]
        (TextureAction::Sample { is_cube, level }) => ["sample" (is_cube ".cube") "(" level ")"]
        (TextureAction::Gather(channel)) => ["gather(" channel ")"]
        (TextureAction::SurfaceAddress(bytes, BoundaryMode::Trap)) => ["surface_address.trap(" bytes ")"]
        (TextureAction::SurfaceAddress(bytes, BoundaryMode::Clamp)) => ["surface_address.clamp(" bytes ")"]
        (TextureAction::SurfaceAddress(bytes, BoundaryMode::Zero)) => ["surface_address.zero(" bytes ")"]
        (TextureAction::Extent(axis)) => ["extent(" axis ")"]
        (TextureAction::Image(action)) => ["image." action]
    }
    ImageAction {
        (ImageAction::Sample(sampling)) => ["sample" sampling]
        (ImageAction::Gather(sampling)) => ["gather" sampling]
        (ImageAction::Level(sampling)) => ["level" sampling]
        (ImageAction::Locate { faults_outside }) => ["locate" (faults_outside ".trap")]
        (ImageAction::Size) => ["size"]
        (ImageAction::Round) => ["round"]
    }
    Sampling { (Sampling { axes, is_cube, has_gradients }) => [(is_cube ".cube") (has_gradients ".gradients") "(" axes ")"] }

    Compute { (Compute { function, to, from }) => [to " = " function from] }
    LaneFunction { (LaneFunction { operation, ty, mode }) => [operation "." ty mode] }
    ArithmeticMode {
        (ArithmeticMode { rounding, flush_to_zero, saturate, relu, keep_nan, approximate, finite, xor_sign }) => [
            rounding (flush_to_zero ".ftz") (saturate ".sat") (relu ".relu") (keep_nan ".nan") (approximate ".approx")
            (finite ".finite") (xor_sign ".xorsign")
        ]
    }
    Rounding {
        (Rounding::Zero) => [".rz"]
        (Rounding::Down) => [".rm"]
        (Rounding::Up) => [".rp"]
        (Rounding::Nearest) => []
    }
    Type {
        (Type::Bool) => ["bool"]
        (Type::U8) => ["u8"]
        (Type::S8) => ["s8"]
        (Type::U16) => ["u16"]
        (Type::S16) => ["s16"]
        (Type::U32) => ["u32"]
        (Type::S32) => ["s32"]
        (Type::U64) => ["u64"]
        (Type::S64) => ["s64"]
        (Type::F16) => ["f16"]
        (Type::Bf16) => ["bf16"]
        (Type::F32) => ["f32"]
        (Type::F64) => ["f64"]
    }
    SmallFloat {
        (SmallFloat::E4m3) => ["e4m3"]
        (SmallFloat::E5m2) => ["e5m2"]
        (SmallFloat::E2m3) => ["e2m3"]
        (SmallFloat::E3m2) => ["e3m2"]
        (SmallFloat::E2m1) => ["e2m1"]
        (SmallFloat::Ue8m0) => ["ue8m0"]
    }
    Operation {
        (Operation::Move) => ["move"]
        (Operation::Select) => ["select"]
        (Operation::Extract(position)) => ["extract(" position ")"]
        (Operation::Pack(bits)) => ["pack(" bits ")"]
        (Operation::Add) => ["add"]
        (Operation::Subtract) => ["subtract"]
        (Operation::Multiply) => ["multiply"]
        (Operation::MultiplyAdd) => ["multiply_add"]
        (Operation::MultiplyHigh) => ["multiply_high"]
        (Operation::MultiplyWide) => ["multiply_wide"]
        (Operation::Multiply24 { high }) => ["multiply24" (high ".high")]
        (Operation::Divide) => ["divide"]
        (Operation::Remainder) => ["remainder"]
        (Operation::Absolute) => ["absolute"]
        (Operation::Negate) => ["negate"]
        (Operation::Min) => ["min"]
        (Operation::Max) => ["max"]
        (Operation::AbsoluteDifference) => ["absolute_difference"]
        (Operation::AddWithCarry) => ["add_with_carry"]
        (Operation::CarryOut) => ["carry_out"]
        (Operation::SubtractWithBorrow) => ["subtract_with_borrow"]
        (Operation::BorrowOut) => ["borrow_out"]
        (Operation::And) => ["and"]
        (Operation::Or) => ["or"]
        (Operation::Xor) => ["xor"]
        (Operation::Not) => ["not"]
        (Operation::Lookup3) => ["lookup3"]
        (Operation::ShiftLeft) => ["shift_left"]
        (Operation::ShiftRight) => ["shift_right"]
        (Operation::Funnel { left, clamp }) => ["funnel" (left ".left") (clamp ".clamp")]
        (Operation::CountOnes) => ["count_ones"]
        (Operation::LeadingZeros) => ["leading_zeros"]
        (Operation::FindTopBit { as_shift }) => ["find_top_bit" (as_shift ".shift")]
        (Operation::FindNthBit) => ["find_nth_bit"]
        (Operation::Reverse) => ["reverse"]
        (Operation::BitFieldExtract) => ["bit_field_extract"]
        (Operation::BitFieldInsert) => ["bit_field_insert"]
        (Operation::PermuteBytes) => ["permute_bytes"]
        (Operation::DotProduct { parts, first_byte, signed_bytes }) =>
            ["dot_product(" parts ", " first_byte ")" (signed_bytes ".signed")]
        (Operation::Compare(outcome::LESS)) => ["less"]
        (Operation::Compare(outcome::EQUAL)) => ["equal"]
        (Operation::Compare(outcome::GREATER)) => ["greater"]
        (Operation::Compare(outcomes)) => ["compare(" outcomes ")"]
        (Operation::Classify(classes)) => ["classify(" classes ")"]
        (Operation::Convert(from)) => ["convert(" from ")"]
        (Operation::ToSmallFloat(format)) => ["to_small_float(" format ")"]
        (Operation::FromSmallFloat(format)) => ["from_small_float(" format ")"]
        (Operation::ToTf32 { ties_away }) => ["to_tf32" (ties_away ".ties_away")]
        (Operation::RoundToIntegral) => ["round_to_integral"]
        (Operation::CopySign) => ["copy_sign"]
        (Operation::Reciprocal) => ["reciprocal"]
        (Operation::SquareRoot) => ["square_root"]
        (Operation::ReciprocalSquareRoot) => ["reciprocal_square_root"]
        (Operation::Sine) => ["sine"]
        (Operation::Cosine) => ["cosine"]
        (Operation::Log2) => ["log2"]
        (Operation::Exp2) => ["exp2"]
        (Operation::Tanh) => ["tanh"]
        (Operation::Exchange) => ["exchange"]
        (Operation::CompareAndSwap) => ["compare_and_swap"]
        (Operation::WrappingIncrement) => ["wrapping_increment"]
        (Operation::WrappingDecrement) => ["wrapping_decrement"]
        (Operation::MbarrierArrive { drops }) => ["mbarrier_arrive" (drops ".drop")]
    }
}
