//! Debugs, checks, records and profiles draws. The driver's images and the arithmetic in the comments are the oracles.

use crate::support::{self, assert_in_order, line, root, text};
use crate::{DRIVER, build, compile, has_tools};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| build("draw"));

const AT_PIXEL: &str = "if gl_FragCoord.x == 20.5 && gl_FragCoord.y == 30.5";

/// Returns the shaders of both passes, followed by the program's options.
fn scene(flags: &str, options: &[&str]) -> Vec<String> {
    let shaders = ["scene.vert", "scene.frag", "post.vert", "post.frag"].map(|name| compile(name, flags));
    shaders.into_iter().chain(options.iter().map(|&option| option.into())).collect()
}

/// Khronos's validation layer lies below ours, and must have nothing to say.
fn said(command: &mut Command) -> String {
    command.env("VK_DRIVER_FILES", DRIVER).env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation");
    let said = text(&command.output().unwrap());
    assert!(!said.contains("Validation"), "{said}");
    said
}

fn debug(arguments: &[String], commands: &[&str]) -> String {
    said(support::debug(&PROGRAM, commands).args(arguments))
}

fn check(arguments: &[String]) -> String {
    said(support::warpstep("check").arg("--nan").arg(&*PROGRAM).args(arguments))
}

fn at(file: &str, marker: &str) -> String {
    format!("{file}:{}", line(&format!("tests/shaders/{file}"), marker))
}

fn pixel_of(path: &Path, x: usize, y: usize) -> [u8; 4] {
    let mut reader = png::Decoder::new(std::io::Cursor::new(std::fs::read(path).unwrap())).read_info().unwrap();
    let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
    let width = reader.next_frame(&mut bytes).unwrap().width as usize;
    bytes.as_chunks().0[y * width + x]
}

#[test]
fn seeded_states_and_samplers_give_the_drivers_images() {
    if !has_tools() {
        return;
    }
    const FRAMES: usize = 25;
    // lavapipe 22 ends wide lines otherwise than its later versions do.
    const MAX_UNLIKE: u32 = 20;
    let commands = [vec!["set vulkan break_on_frame on", "run"], ["draws", "continue"].repeat(FRAMES)].concat();
    for part in 0..7 {
        let vertex = compile("scene.vert", if part == 0 { "-DCLIPS" } else { "" });
        let fragment =
            compile("features.frag", &format!("-DPART={part} {}", if part == 6 { "-DADDRESSES" } else { "" }));
        // lavapipe loses values without perspective when it clips.
        let options =
            [format!("seed={}", 1 + 100 * part), format!("frames={FRAMES}"), format!("inside={}", u8::from(part == 1))];
        let mut command = support::debug(&PROGRAM, &commands);
        command.args([vertex, fragment]).args(options).envs((part % 2 == 0).then_some(("WARPSTEP_COMPILE", "eagerly")));
        let output = said(&mut command);
        let verdicts: Vec<_> =
            output.lines().filter_map(|line| line.split_once("[triangles]: ")).map(|it| it.1).collect();
        let is_good = |verdict: &&str| match verdict.strip_prefix("unlike the driver's in ") {
            Some(counts) => counts.split(' ').next().unwrap().parse::<u32>().unwrap() <= MAX_UNLIKE,
            None => verdict.starts_with("as the driver's"),
        };
        assert!(
            verdicts.len() == FRAMES && verdicts.iter().all(is_good) && !output.contains("from byte"),
            "part {part}:\n{output}"
        );
    }
}

#[test]
fn input_attachments_storage_images_and_draws_without_a_fragment_shader_give_the_drivers_images() {
    if !has_tools() {
        return;
    }
    for (flags, option) in [("-DSUBPASS", "subpass=1"), ("-DSTORES", "draws=3"), ("", "shaded=0")] {
        let output = check(&scene(flags, &[option, "frames=2"]));
        assert!(output.contains("no errors in") && !output.contains("other results"), "{option}:\n{output}");
    }
}

#[test]
fn a_pixel_is_traced_through_an_earlier_pass_to_its_vertices() {
    if !has_tools() {
        return;
    }
    let commands = [
        &format!("break {} {AT_PIXEL}", at("post.frag", "swap")),
        "run",
        "print uv",
        "why seen.r",
        "reverse-next",
        "print seen.x",
    ];
    // The red of the first triangle falls from 1 to 0.2 over 64 rows, so it is 0.61875 at 30.5. Half of that is 79 / 255.
    let expected = [
        "[Switching focus to pixel (20, 30) of primitive 0",
        "$1 = {x = 0.3203125, y = 0.4765625}",
        "red of texel (20, 30) of image \"scene <colour>\" 64x64 R8G8B8A8_UNORM = 0.309803933: written by launch 1, pixel (20, 30)",
        &format!("in main at {}", at("scene.frag", "lit")),
        "colour.x = 0.6187",
        "colour.x = 0.200000003: written by launch 0, vertex 2 of instance 0",
        "$2 = <not yet assigned>",
    ];
    for flags in ["-g", "-gVS"] {
        assert_in_order(&debug(&scene(flags, &[]), &commands), &expected);
    }
}

#[test]
fn a_vertex_is_stepped_and_watched() {
    if !has_tools() {
        return;
    }
    let commands = [
        &format!("break {} if gl_VertexIndex == 4", at("scene.vert", "paint")),
        "run",
        "bt",
        "print position.xz",
        "watch gl_Position.x",
        "continue",
    ];
    let expected = [
        "[Switching focus to vertex 4 of instance 0",
        &format!("at {} [host, at the launch]", at("draw.cpp", "draw")),
        "$1 = {x = 3, y = 0.5}",
        "New value = 3",
    ];
    assert_in_order(&debug(&scene("-g", &[]), &commands), &expected);
}

#[test]
fn the_focus_moves_to_a_vertex_or_a_pixel() {
    if !has_tools() {
        return;
    }
    let commands = [
        &format!("tbreak {}", at("scene.vert", "paint")),
        "run",
        "cuda vertex 4",
        "print gl_VertexIndex",
        "cuda pixel 1,1",
        &format!("tbreak {} {AT_PIXEL}", at("scene.frag", "lit")),
        "continue",
        "cuda pixel (21, 31)",
        "print gl_FragCoord.xy",
        "cuda pixel 3",
    ];
    let expected = [
        "focus to vertex 4 of instance 0",
        "$1 = 4",
        "focus to pixel (21, 31) of primitive 0",
        "$2 = {x = 21.5, y = 31.5}",
        "not running beside vertex 4 of instance 0",
        "Give `invocation",
    ];
    assert_in_order(&debug(&scene("-g", &[]), &commands), &expected);
}

/// The first triangle ends at the image's diagonal, and pixel (63, 1) is a helper of its last quad.
#[test]
fn a_breakpoint_passes_helpers_by() {
    if !has_tools() {
        return;
    }
    let shaders = [compile("scene.vert", "-g"), compile("features.frag", "-g -DPART=5")];
    let stop = format!("break {} if gl_FragCoord.x == 63.5 && gl_FragCoord.y == 1.5", at("features.frag", "direction"));
    assert_in_order(&debug(&shaders, &[&stop, "run"]), &["[Switching focus to pixel (63, 1) of primitive 1"]);
}

const FRAME_COMMANDS: [&str; 8] = [
    "set vulkan break_on_frame on",
    "run",
    "draws",
    "draws 3",
    "pixel 20, 30 1",
    "fragment 2",
    "print colour",
    "continue",
];
const FRAME_OUTPUT: [&str; 12] = [
    "0  vkCmdBeginRenderPass  [triangles]: as the driver's",
    "1    vkCmdDrawIndexed(9, 1, 0, 0, 0)  [triangles]",
    "2  vkCmdBeginRendering: as the driver's",
    "0.7    image \"scene <colour>\" 64x64",
    "(0, 0, 0, 1)",
    "primitive 0 passed, with the depth 0.25 against 1",
    "primitive 1 failed the depth test, with the depth 0.5 against 0.25",
    "primitive 2 was discarded",
    "[Switching focus to pixel (20, 30) of primitive 1",
    "if (colour.a < 0.5) discard;",
    "$1 = {x = 0, y = 1, z = 0, w = 1}",
    "[Back in the present]",
];

#[test]
fn a_frame_is_listed_and_a_pixels_history_leads_into_its_shaders() {
    if has_tools() {
        assert_in_order(&debug(&scene("-g", &[]), &FRAME_COMMANDS), &FRAME_OUTPUT);
    }
}

#[test]
fn images_are_saved_as_they_were_after_a_row_and_bad_choices_are_explained() {
    if !has_tools() {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    let choices = ["0", "1", "1 DEPTH", "3 0.7", "", "9", "1 0.5", "1 color0 1"];
    let path = |index: usize| directory.path().join(format!("é {index}.png"));
    let saves =
        choices.iter().enumerate().map(|(index, choice)| format!("image \"{}\" {choice}", path(index).display()));
    let start = ["draws", "set vulkan break_on_frame on", "run"].map(String::from);
    let commands: Vec<_> =
        start.into_iter().chain(saves).chain(["pixel 64 0", "pixel 1 1", "fragment 0"].map(String::from)).collect();
    let output = debug(&scene("", &[]), &commands.iter().map(String::as_str).collect::<Vec<_>>());
    let pixels = [0, 1, 2, 3, 4].map(|index| pixel_of(&path(index), 20, 30));
    assert_eq!(pixels, [[0, 0, 0, 255], [79, 0, 0, 255], [0, 0, 0, 255], [79, 0, 0, 255], [0, 0, 79, 255]]);
    assert_eq!(pixel_of(&path(2), 63, 63), [255; 4]);
    let errors = [
        "has the rows 0 to 3",
        "only at color0, depth, stencil",
        "the layers 0 to 0",
        "only 64 x 64 pixels",
        "no fragment with the number 0",
    ];
    assert_in_order(&output, &errors);
    assert!(!path(5).exists());
}

#[test]
fn a_recording_of_one_frame_opens_without_a_driver() {
    let directory = tempfile::tempdir().unwrap();
    let mut recordings = vec![root().join("tests/recordings/2/frame.wrec")];
    if has_tools() {
        let path = recordings.push_mut(directory.path().join("frame.wrec"));
        let output = said(
            support::warpstep("record")
                .args(["--frame", "1", "-o"])
                .arg(path)
                .arg(&*PROGRAM)
                .args(scene("-g", &["frames=3"])),
        );
        assert_in_order(&output, &["recorded 6 launches"]);
    }
    for path in recordings {
        let without_driver = |mut command: Command| text(&command.env("VK_DRIVER_FILES", "/none").output().unwrap());
        assert_in_order(
            &without_driver(support::debug(&path, &FRAME_COMMANDS)),
            &[&["Frame 1:"][..], &FRAME_OUTPUT].concat(),
        );
        let mut replay = support::warpstep("run");
        replay.arg(&path);
        assert_in_order(&without_driver(replay), &["6 launches: the results equal those recorded"]);
    }
}

#[test]
fn each_mistake_is_found_at_its_line_and_pixel() {
    if !has_tools() {
        return;
    }
    for (name, kind, detail) in [
        ("overrun", "out-of-bounds", "read at pixel (63, "),
        ("outside", "out-of-bounds", "which has no texel (16, 0, 0)"),
        ("race", "race", "nothing orders the fragments"),
        ("nan", "nan", "sqrt(-0.5) at pixel (0, "),
    ] {
        let output = check(&scene(&format!("-g -D{}", name.to_uppercase()), &[]));
        assert_in_order(&output, &[&format!("[{kind}]"), &at("scene.frag", name), detail]);
    }
    assert_in_order(&check(&scene("-g", &["triangles=400"])), &["[out-of-bounds]", "scene.vert"]);
}

/// In row 30 the red triangle has the columns up to 32, and a helper in 33. The green one covers all of them.
#[test]
fn fragments_that_overlap_race_but_helpers_do_not() {
    if !has_tools() {
        return;
    }
    let check = |update: &str, options: &[&str]| check(&scene(&format!("-g -DUPDATE={update}"), options));
    let place = at("scene.frag", "update");
    let overlapping = ["[race]", "at pixel (0, 30)", &place, "earlier write at pixel (0, 30)", "nothing orders"];
    assert_in_order(&check("counters[x]+=1", &[]), &overlapping);
    let side_by_side = "if(colour.g==0||x>32)counters[x]+=1";
    assert_in_order(&check(side_by_side, &[]), &["no errors"]);
    assert_in_order(&check("{if(colour.g>0)demote;counters[x]+=1;}", &[]), &["no errors"]);
    assert_in_order(&check(side_by_side, &["draws=2"]), &["[stream-race]", &place]);
    assert_in_order(&check("atomicAdd(counters[x],1)", &["draws=2"]), &["no errors"]);
    assert_in_order(&check("counters[x]=1", &[]), &["[same-value]", "no errors"]);
}

#[test]
fn what_does_not_run_is_named_and_the_program_runs_on() {
    if !has_tools() {
        return;
    }
    let output = check(&[compile("scene.vert", ""), compile("scene.frag", ""), "samples=4".into()]);
    assert_in_order(
        &output,
        &["pixel:", "not complete: the virtual GPU does not run a vkCmdBeginRenderPass with multisampling"],
    );
    let late = said(support::warpstep("check").args(["--frame", "2"]).arg(&*PROGRAM).args(scene("", &["frames=2"])));
    assert_in_order(&late, &["not complete: the frame that was asked for has not come: the last was 1"]);
}

#[test]
fn with_no_breakpoint_in_a_shader_nothing_is_captured() {
    if has_tools() {
        let output = debug(&scene("-g", &["frames=2"]), &["break printf", "run", "draws"]);
        assert_in_order(&output, &["Breakpoint 1, ", "No frame has been captured"]);
    }
}

#[test]
fn a_profile_counts_by_shader_line() {
    if !has_tools() {
        return;
    }
    let mut command = support::warpstep("profile");
    let output = command
        .args(["--format", "json"])
        .arg(&*PROGRAM)
        .args(scene("-g", &[]))
        .env("VK_DRIVER_FILES", DRIVER)
        .output()
        .unwrap();
    let profile: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let kernel = profile["kernels"].as_array().unwrap().iter().find(|it| it["name"] == "post.frag:main").unwrap();
    let sample = kernel["ptx"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["text"].as_str().unwrap().contains("OpImageSample"))
        .unwrap();
    // Each warp has 32 of the 64 x 64 pixels.
    assert_eq!(
        (&sample["line"], &sample["instructions"]),
        (&line("tests/shaders/post.frag", "sample").into(), &128.into()),
        "{sample}"
    );
}
