//! Writes a program as PTX. An access has the number of its array, plus one, as its source line.

use crate::program::*;

/// Global memory has the arrays, then a word for each step, then libcu++'s barrier.
const FLAGS: usize = ARRAYS * 128;
pub const LIBRARY_BARRIER: usize = FLAGS + 4 * MAX_STEPS;
pub const GLOBAL_BYTES: usize = LIBRARY_BARRIER + 8;

const HEAD: &str = r#"
.version 8.0
.target sm_90
.address_size 64
.file 1 "random.cu"
.visible .entry random(.param .b64 memory)
{
.reg .b32 lane, lane_bit, warp, r, value, grid_state, shared_base, barriers;
.reg .b64 base, workspace, address, wide, mbarrier_state, library_state;
.reg .pred p, leads;
.loc 1 1000 0
ld.param.b64 base, [memory];
mov.u32 lane, %laneid;
shl.b32 lane_bit, 1, lane;
mov.u32 r, %envreg2;
mov.u32 value, %envreg1;
mov.b64 workspace, {r, value};
mov.u32 r, %tid.x;
setp.eq.u32 leads, r, 0;
shr.u32 warp, r, 5;
mov.u32 r, %ctaid.x;
"#;

/// Runs the body in these threads only.
fn only_in(sets: &[WarpLanes], body: &str) -> String {
    let masks =
        sets.iter().map(|WarpLanes { warp, mask }| format!("setp.eq.u32 p, warp, {warp};\n@p or.b32 r, r, {mask};\n"));
    let masks: String = masks.collect();
    format!(
        "{{\nmov.u32 r, 0;\n{masks}and.b32 r, r, lane_bit;\nsetp.eq.u32 p, r, 0;\n@p bra skip;\n{body}\nskip:\n}}\n"
    )
}

/// Repeats a test until it sets `p`.
fn spin_until(test: &str) -> String {
    format!("{{\nagain:\n{test}\n@!p bra again;\n}}\n")
}

fn whole(warps: impl IntoIterator<Item = usize>) -> Vec<WarpLanes> {
    warps.into_iter().map(|warp| WarpLanes { warp, mask: !0 }).collect()
}

fn access(program: &RandomProgram, access: ArrayAccess, index: usize) -> String {
    let word =
        if access.is_broadcast { "mov.u32 r, 0;".into() } else { format!("add.u32 r, lane, {};", access.rotation) };
    let offset = access.array * 128 + access.bytes.0;
    let (space, address, place) = match owner_of(access.array) {
        None => ("global", "cvt.u64.u32 address, r;\nadd.u64 address, address, base;".into(), "address"),
        Some(rank) if program.has_clusters => {
            ("shared::cluster", format!("add.u32 r, r, shared_base;\nmapa.shared::cluster.u32 r, r, {rank};"), "r")
        }
        Some(_) => ("shared", "add.u32 r, r, shared_base;".into(), "r"),
    };
    let bits = 8 * access.bytes.1;
    let instruction = match access.kind() {
        AccessMode::Read => format!("ld.{space}.u{bits} value, [{place}+{offset}];"),
        // No byte gets a value that it has had, since that would be only a note.
        AccessMode::Write => {
            format!("st.{space}.u{bits} [{place}+{offset}], {};", (index + 1) * 0x0101_0101 % (1 << bits))
        }
        AccessMode::Atomic => format!("red.{space}.add.u32 [{place}+{offset}], 1;"),
    };
    let line = access.array + 1;
    let body = format!(
        "{word}\nand.b32 r, r, 31;\nshl.b32 r, r, 2;\n{address}\n.loc 1 {line} 0\n{instruction}\n.loc 1 1000 0"
    );
    only_in(&[access.by], &body)
}

fn signal(how: Signal, from: &[WarpLanes], to: &[WarpLanes], index: usize) -> String {
    let flag = format!("[base+{}]", FLAGS + 4 * index);
    let mbarrier = format!("[barriers+{}]", 8 * index);
    let counted =
        |load: &str| spin_until(&format!("{load}.global.u32 r, {flag};\nsetp.eq.u32 p, r, {};", threads(from).len()));
    let (send, wait) = match how {
        Signal::ReleaseStore => (format!("st.release.gpu.global.u32 {flag}, 1;"), counted("ld.acquire.gpu")),
        Signal::Counter => (format!("red.release.gpu.global.add.u32 {flag}, 1;"), counted("ld.acquire.gpu")),
        Signal::FenceThenVolatile => {
            (format!("membar.gl;\nst.volatile.global.u32 {flag}, 1;"), counted("ld.volatile") + "membar.gl;")
        }
        Signal::Mbarrier => (
            format!("mbarrier.arrive.shared.b64 _, {mbarrier};"),
            spin_until(&format!("mbarrier.try_wait.parity.shared.b64 p, {mbarrier}, 0;")),
        ),
    };
    only_in(from, &send) + &only_in(to, &wait)
}

/// libcu++'s barrier and the grid's work as they do in the toolkit's headers.
fn phased(program: &RandomProgram, barrier: PhasedBarrier, is_arrival: bool) -> String {
    let mbarrier = format!("[barriers+{}]", 8 * MAX_STEPS);
    let library = format!("[base+{LIBRARY_BARRIER}]");
    let leaders: Vec<_> = (0..WARPS).step_by(WARPS_PER_BLOCK).map(|warp| WarpLanes { warp, mask: 1 }).collect();
    match (barrier, is_arrival) {
        (PhasedBarrier::Mbarrier, true) => {
            only_in(&program.mbarrier, &format!("mbarrier.arrive.shared.b64 mbarrier_state, {mbarrier};"))
        }
        (PhasedBarrier::Mbarrier, false) => only_in(
            &program.mbarrier,
            &spin_until(&format!("mbarrier.test_wait.shared.b64 p, {mbarrier}, mbarrier_state;")),
        ),
        (PhasedBarrier::Library, true) => {
            let body = format!(
                "atom.acq_rel.gpu.global.add.u64 library_state, {library}, 0x100000000;
                add.u64 wide, library_state, 0x100000000;
                xor.b64 wide, wide, library_state;
                setp.lt.s64 p, wide, 0;
                shl.b64 wide, library_state, 32;
                @p atom.relaxed.gpu.global.add.u64 wide, {library}, wide;"
            );
            only_in(&program.library_barrier, &body)
        }
        (PhasedBarrier::Library, false) => {
            let test = format!(
                "ld.acquire.gpu.global.u64 wide, {library};\nxor.b64 wide, wide, library_state;\nsetp.lt.s64 p, wide, 0;"
            );
            only_in(&program.library_barrier, &spin_until(&test))
        }
        (PhasedBarrier::Cluster, true) => "barrier.cluster.arrive;\n".into(),
        (PhasedBarrier::Cluster, false) => "barrier.cluster.wait;\n".into(),
        (PhasedBarrier::Grid, true) => {
            let body = format!(
                "setp.eq.u32 p, warp, 0;\nselp.u32 r, {}, 1, p;\natom.add.release.gpu.u32 grid_state, [workspace+4], r;",
                (1usize << 31) - (BLOCKS - 1)
            );
            format!("barrier.sync 0;\n{}", only_in(&leaders, &body))
        }
        (PhasedBarrier::Grid, false) => {
            let test = "ld.acquire.gpu.u32 r, [workspace+4];\nxor.b32 r, r, grid_state;\nsetp.lt.s32 p, r, 0;";
            only_in(&leaders, &spin_until(test)) + "barrier.sync 0;\n"
        }
    }
}

fn step(program: &RandomProgram, index: usize) -> String {
    match program.steps[index] {
        ProgramStep::Access(own) => access(program, own, index),
        ProgramStep::SyncThreads { block } => {
            only_in(&whole(block * WARPS_PER_BLOCK..(block + 1) * WARPS_PER_BLOCK), "barrier.sync 0;")
        }
        ProgramStep::SyncWarp(lanes) => only_in(&[lanes], &format!("bar.warp.sync {};", lanes.mask)),
        ProgramStep::Named { warps, first_waits } => {
            let Some(number) = program.barrier_number(index) else { return String::new() };
            let first = format!("barrier.{} {number}, 64;", if first_waits { "sync" } else { "arrive" });
            only_in(&whole([warps[0]]), &first) + &only_in(&whole([warps[1]]), &format!("barrier.sync {number}, 64;"))
        }
        ProgramStep::Signal { how, ref from, ref to } => signal(how, from, to, index),
        ProgramStep::Phased(barrier) => {
            phased(program, barrier, program.earlier_steps_of(barrier, index).is_multiple_of(2))
        }
    }
}

pub fn generate(program: &RandomProgram) -> String {
    let signalled = program.steps.iter().enumerate().filter_map(|(index, step)| match step {
        ProgramStep::Signal { how: Signal::Mbarrier, from, .. } => Some((index, from)),
        _ => None,
    });
    let init = |(index, members): (usize, &Vec<WarpLanes>)| {
        format!("@leads mbarrier.init.shared.b64 [barriers+{}], {};\n", 8 * index, threads(members).len())
    };
    let inits: String = signalled.chain([(MAX_STEPS, &program.mbarrier)]).map(init).collect();
    let steps: String = (0..program.steps.len()).map(|index| step(program, index)).collect();
    // No block may exit while another uses its shared memory.
    let last_barrier = match program.earlier_steps_of(PhasedBarrier::Cluster, program.steps.len()) % 2 {
        _ if !program.has_clusters => "",
        0 => "barrier.cluster.arrive;\nbarrier.cluster.wait;\n",
        _ => "barrier.cluster.wait;\nbarrier.cluster.arrive;\nbarrier.cluster.wait;\n",
    };
    format!(
        "{HEAD}mad.lo.u32 warp, r, {WARPS_PER_BLOCK}, warp;
        .shared .align 8 .b8 arrays[{FLAGS}];
        .shared .align 8 .b64 mbarriers[{}];
        mov.u32 shared_base, arrays;
        mov.u32 barriers, mbarriers;
        {inits}barrier.sync 0;
        {steps}{last_barrier}ret;\n}}\n",
        MAX_STEPS + 1
    )
}
