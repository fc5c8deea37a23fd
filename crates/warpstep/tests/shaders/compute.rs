//! Debugs and checks compute shaders.

use crate::support::{self, assert_in_order, line, text};
use crate::{DRIVER, build, compile, compile_file, has_tools};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| build("dispatch"));

fn checker(shaders: &[&str]) -> Command {
    let mut command = support::warpstep("check");
    command.arg("--nan").arg(&*PROGRAM).args(shaders).env("VK_DRIVER_FILES", DRIVER);
    command
}

fn debug(shader: &str, commands: &[&str]) -> String {
    text(&support::debug(&PROGRAM, commands).arg(shader).env("VK_DRIVER_FILES", DRIVER).output().unwrap())
}

/// Neither the comparison with the driver nor the validation layer may have anything to say.
#[test]
fn operations_give_the_drivers_results() {
    if !has_tools() {
        return;
    }
    for (part, flags) in (0..4).flat_map(|part| ["-g", "-Os"].map(|flags| (part, flags))) {
        let shader = compile("operations.comp", &format!("{flags} -DPART={part}"));
        for is_compiled in [false, true] {
            let mut command = checker(&[&shader]);
            command.envs(is_compiled.then_some(("WARPSTEP_COMPILE", "eagerly")));
            let said = text(&command.env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation").output().unwrap());
            let is_quiet = !said.contains("other results") && !said.contains("Validation");
            assert!(is_quiet && said.contains("no errors in 1 launch"), "part {part} with {flags}:\n{said}");
        }
    }
}

#[test]
fn each_mistake_is_found_at_its_line() {
    if !has_tools() {
        return;
    }
    let check = |name: &str| text(&checker(&[&compile("mistakes.comp", &format!("-g -D{name}"))]).output().unwrap());
    assert_in_order(&check("NONE"), &["no errors in 1 launch"]);
    for (name, kind, marker) in [
        ("UNWRITTEN", "uninitialised", "read"),
        ("DIVERGENT", "barrier", "divergent"),
        ("EARLY_RETURN", "barrier", "barrier"),
        ("SHARED_RACE", "race", "read"),
        ("BUFFER_RACE", "race", "race"),
        ("OVERRUN", "out-of-bounds", "overrun"),
        ("LOCAL_OVERRUN", "out-of-bounds", "local"),
        ("NAN", "nan", "nan"),
    ] {
        let place = format!("mistakes.comp:{} in main", line("tests/shaders/mistakes.comp", marker));
        assert_in_order(&check(name), &[&format!("[{kind}]"), &place]);
    }
    // The driver loses other updates than the virtual GPU does.
    assert_in_order(&check("BUFFER_RACE"), &["other results than the driver's at set 0, binding 0, from byte 16000"]);
}

/// The verdicts are those of Vulkan's memory model, with the semantics that GL_KHR_vulkan_glsl gives each function.
#[test]
fn a_barrier_orders_only_the_memory_that_it_is_for() {
    if !has_tools() {
        return;
    }
    let only_buffers =
        "controlBarrier(gl_ScopeWorkgroup,gl_ScopeWorkgroup,gl_StorageSemanticsBuffer,gl_SemanticsAcquireRelease)";
    for (place, sync, rest, lacks) in [
        ("results", "barrier()", "33", Some("buffers")),
        ("results", "barrier()", "1", Some("buffers")),
        ("results", "barrier()", "0", None),
        ("results", "barrier()", "33 -DREADS_FIRST", None),
        ("results", "memoryBarrierBuffer();barrier()", "33", None),
        ("results", "groupMemoryBarrier();barrier()", "33", None),
        ("results", "barrier();memoryBarrier();barrier()", "33", None),
        ("results", "barrier();memoryBarrierBuffer()", "33", Some("buffers")),
        ("results", "memoryBarrierShared();memoryBarrierImage();barrier()", "33", Some("buffers")),
        ("results", "if(own!=5)memoryBarrierBuffer();barrier()", "33", Some("buffers")),
        ("results", "subgroupBarrier();barrier()", "1", None),
        ("results", "subgroupBarrier();barrier()", "33", Some("buffers")),
        ("results", only_buffers, "33", None),
        ("tile", only_buffers, "33", Some("shared memory")),
        ("tile", "memoryBarrierBuffer();barrier()", "33", None),
    ] {
        let shader = compile("exchange.comp", &format!("-g -DPLACE={place} -DSYNC={sync} -DPARTNER={rest}"));
        // Without --nan, the screen sees the launch first.
        let output = support::warpstep("check").arg(&*PROGRAM).arg(shader).env("VK_DRIVER_FILES", DRIVER).output();
        let said = format!("{sync}, {rest}: {}", text(&output.unwrap()));
        let read = format!("exchange.comp:{} in main", line("tests/shaders/exchange.comp", "read"));
        match lacks {
            Some(kind) => assert_in_order(&said, &["[race]", &read, &format!("is not for {kind}"), "1 error"]),
            None => assert_in_order(&said, &["no errors in 1 launch"]),
        }
    }
}

#[test]
fn dispatches_race_unless_a_barrier_lies_between_them() {
    if !has_tools() {
        return;
    }
    let [writes, reads, writes_beside, adds] = [
        "counts[own]=own+1",
        "counts[64+own]=counts[own]",
        "counts[128+own]=1+counts[999]",
        "atomicAdd(counts[own],1)",
    ]
    .map(|update| compile("update.comp", &format!("-g -DUPDATE={update}")));
    let check = |arguments: &[&str]| text(&checker(arguments).output().unwrap());
    for (first, second, earlier) in [(&writes, &reads, "write"), (&reads, &writes, "read"), (&adds, &reads, "atomic")] {
        let expected = ["[stream-race]: race between Vulkan's commands", &format!("earlier {earlier}"), "1 error"];
        assert_in_order(&check(&["together", first, &writes_beside, second]), &expected);
        assert_in_order(&check(&[first, second]), &["no errors in 2 launches"]);
    }
    assert_in_order(&check(&["together", &adds, &writes_beside, &adds]), &["no errors in 3 launches"]);
}

#[test]
fn an_unknown_function_is_named_and_the_next_dispatch_still_runs() {
    if !has_tools() {
        return;
    }
    let shaders = ["UNSUPPORTED", "OVERRUN"].map(|name| compile("mistakes.comp", &format!("-g -D{name}")));
    let output = checker(&[&shaders[0], &shaders[1]]).output().unwrap();
    assert_in_order(&text(&output), &["[out-of-bounds]", "not complete", "the function Frexp"]);
    assert_eq!(checker(&[&shaders[0]]).output().unwrap().status.code(), Some(2));
}

#[test]
fn one_invocation_is_stepped_both_ways() {
    if !has_tools() {
        return;
    }
    let [add, weight, colour, store] =
        ["add", "weight", "colour", "store"].map(|marker| line("tests/shaders/blur.comp", marker));
    let commands = [
        &format!("tbreak blur.comp:{add} if gl_GlobalInvocationID.x == 77"),
        "run",
        "info locals",
        "step",
        "backtrace",
        &format!("tbreak blur.comp:{store}"),
        "continue",
        "print colour.bgr",
        "print colour[1] + settings.rows[1].z + settings.turn[2][0]",
        "print tile[3] + source.samples[2] + count + RADIUS",
        "why colour.y",
        "watch results[77]",
        "continue",
        "delete",
        "reverse-next",
        "reverse-next",
        "continue",
        "continue",
    ];
    // Invocation 77 sums 11.25 + (11 + 11.5) / 2 + (10.75 + 11.75) / 4, and the tint is 37, 38, 39.
    let expected = [
        "focus to invocation (77, 0, 0), in launch 0, block (1,0,0), thread (13,0,0)",
        "index = 77\nsum = 0\nstep = -2",
        &format!("#0  weigh (value=10.75, distance=-2) at blur.comp:{weight}"),
        &format!("main at dispatch.cpp:{} [host, at the launch]", line("tests/shaders/dispatch.cpp", "dispatch")),
        "$1 = {x = 1096.875, y = 1068.75, z = 1040.625}",
        "$2 = 1099.75",
        "$3 = 1006.25",
        "sum = 28.125: written by",
        "element 15 of tile = 11.75: written by launch 0, invocation (79, 0, 0)",
        "by invocation (77, 0, 0)",
        "New value = 1068.75",
        &format!("{colour}\t"),
        "[Program exited normally]",
    ];
    for flags in ["-g", "-gVS"] {
        assert_in_order(&debug(&format!("{}:2", compile("blur.comp", flags)), &commands), &expected);
    }
}

#[test]
fn hlsl_is_debugged_and_checked() {
    if !has_tools() {
        return;
    }
    let [all, group] = ["All", "Group"].map(|kind| {
        compile("mirror.hlsl", &format!("-D -Od -gVS -e main -S comp -DSYNC={kind}MemoryBarrierWithGroupSync"))
    });
    let stop = format!("break mirror.hlsl:{} if id.x == 7", line("tests/shaders/mirror.hlsl", "sum"));
    let commands = [
        &stop,
        "run",
        "print own",
        "print samples[56] + tile[56]",
        "cuda invocation 8",
        "print own",
        "cuda invocation 64",
        "watch results[7]",
        "continue",
    ];
    let expected = ["$1 = -6.25", "$2 = 18", "$3 = -6", "New value = 18", "a condition on gl_GlobalInvocationID"];
    assert_in_order(&debug(&all, &commands), &expected);
    assert_in_order(&text(&checker(&[&all]).output().unwrap()), &["no errors in 1 launch"]);
    assert_in_order(&text(&checker(&[&group]).output().unwrap()), &["[race]", "is not for buffers"]);
}

#[test]
fn a_source_that_is_gone_or_edited_is_shown_from_the_shader_and_one_without_lines_by_its_instructions() {
    if !has_tools() {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("gone file.comp");
    let code = "#version 450\r\nlayout(binding = 0) buffer B { float r[]; };\r\nvoid main() {\r\n  r[0] = 4;\r\n}\r\n";
    std::fs::write(&path, code).unwrap();
    let [with_lines, without] = ["-g", ""].map(|flags| compile_file(&path, flags));
    std::fs::write(&path, format!("// A new first line.\n{code}")).unwrap();
    let edited = debug(&with_lines, &[&format!("break {}:4", path.display()), "run"]);
    assert!(edited.contains("4\t  r[0] = 4;") && !edited.contains("newer"), "{edited}");
    drop(directory);
    let commands = ["set cuda break_on_launch application", "run", "x/2i $pc", "stepi 2", "print r[0]"];
    assert_in_order(&debug(&with_lines, &commands), &["gone file.comp:4", "r[0] = 4;"]);
    assert_in_order(&debug(&without, &commands), &["OpStore", "$1 = 4", "-gVS"]);
}
