//! Runs the Windows build under Wine, where `Z:` is this machine's root.

use crate::support::{SCRATCH, WARPSTEP, assert_in_order, program, root, text};
use crate::test_monitor::wait_until;
use crate::user::{Interactive, TestUser, run_expecting};
use crate::{batch, given, monitor_with_nvcc, succeed};
use serde_json::{Value, json};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

fn compile(name: &str, output: &Path, options: &[&str]) {
    let source = root().join("tests/hosts").join(name);
    succeed(Command::new("x86_64-w64-mingw32-gcc").arg(source).arg("-o").arg(output).args(options));
}

fn wine(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("wine");
    command.env("WINEPREFIX", SCRATCH.join("wine")).env("WINEDEBUG", "-all").env("LC_ALL", "C.UTF-8");
    command.arg(program.as_ref()).stdin(Stdio::null());
    command
}

/// Installs the build as its package would, without any warpstep for Linux.
fn install(built: &Path, folder: &Path) -> PathBuf {
    std::fs::create_dir_all(folder).unwrap();
    std::fs::copy(built, folder.join("warpstep.exe")).unwrap();
    compile("random.c", &folder.join("bcryptprimitives.dll"), &["-shared", "-ladvapi32"]);
    folder.join("warpstep.exe")
}

struct WindowsUser {
    executable: &'static Path,
    files: TestUser,
}

impl WindowsUser {
    fn new() -> Option<WindowsUser> {
        static INSTALLED: OnceLock<PathBuf> = OnceLock::new();
        let built = given("WARPSTEP_TEST_WINDOWS")?;
        let executable = INSTALLED.get_or_init(|| {
            let executable = install(&built, &SCRATCH.join("windows"));
            // The first run sets Wine up.
            succeed(wine(&executable).arg("--version"));
            executable
        });
        Some(WindowsUser { executable, files: TestUser::with_ticket("") })
    }

    fn warpstep(&self, words: &[&str]) -> Command {
        let mut command = wine(self.executable);
        command.args(words).current_dir(self.files.folder.path());
        command
    }

    fn path(&self, name: &str) -> String {
        format!("Z:{}", self.files.path(name).display())
    }

    /// The files have a byte order mark and CRLF, and the header is named as only Windows finds it.
    fn write_project(&self, factor: &str) {
        let source = std::fs::read_to_string(root().join("examples/needle.cu")).unwrap();
        let source = source.replace("#include <vector>\n\n", "#include <vector>\n#include \"..\\Include\\FACTOR.h\"\n");
        let source = source.replace("2 * x + 1", "twice(x) + 1").replace('\n', "\r\n");
        self.files.write("My Source/Needle.cu", format!("\u{feff}{source}"));
        let header =
            format!("#pragma once\r\n__device__ float twice(float x) {{\r\n    return {factor} * x;\r\n}}\r\n");
        self.files.write("include/factor.h", header);
    }
}

#[test]
fn a_source_file_is_built_and_debugged_through_a_monitor() {
    let Some(user) = WindowsUser::new() else { return };
    let monitor = monitor_with_nvcc();
    user.files.write("gpu.ticket", format!("{}\r\n", monitor.ticket));
    let debug = |commands: &[&str]| {
        let mut command = user.warpstep(&["debug", "--remote", "gpu.ticket"]);
        text(&command.args(batch(commands)).args([r".\my source\needle.cu", "8"]).output().unwrap())
    };
    user.write_project("missing");
    assert_in_order(
        &debug(&["run"]),
        &[&format!("{}(3): error", user.path("include/factor.h")), "nvcc could not build"],
    );

    user.write_project("2");
    let in_host = format!("break {}:25", user.path("My Source/Needle.cu").replace('/', "\\").to_lowercase());
    let commands = [
        r"break My Source\NEEDLE.cu:12 if y < 0",
        &in_host,
        "run",
        "print i",
        "reverse-step",
        "list",
        "continue",
        "continue",
        "print n",
        "continue",
    ];
    let expected = ["12\t    out[i] = y;\n", "$1 = 1799", "factor.h:3", "3\t    return 2 * x;\n", "$2 = 2048", "3 -9"];
    assert_in_order(&debug(&commands), &expected);
}

#[test]
fn a_linux_program_and_its_files_go_both_ways() {
    let Some(user) = WindowsUser::new() else { return };
    let monitor = monitor_with_nvcc();
    let remote =
        |action: &str, words: &[&str]| user.warpstep(&[&[action, "--remote", &monitor.ticket], words].concat());
    user.files.write("build/racy", std::fs::read(program("tests/programs/bugs/matvec_tile.cu", "-G")).unwrap());
    run_expecting(&mut remote("check", &["--format=json", "--output", r"build\found.json", r"build\racy"]), 1, "");
    run_expecting(&mut user.warpstep(&["report", r"build\found.json"]), 1, "error 1 [race]");

    user.files.write("dätä/in", "sent");
    let line = r"read typed; echo $(cat dätä/in) $MINE $typed >dätä/out; for name in nul 'C:up' '..\up' .git.; do echo >$name; done; exit 7";
    user.files.write("typed", "typed\n");
    let mut command = remote("run", &["--sync", r".\dätä", "--env", "MINE=é", "sh", "-c", line]);
    let output = run_expecting(command.stdin(std::fs::File::open(user.files.path("typed")).unwrap()), 7, "");
    assert_eq!(
        (user.files.read("dätä/out"), output.matches("not fetched").count()),
        ("sent é typed\n".into(), 4),
        "{output}"
    );
    run_expecting(&mut remote("run", &[user.executable.to_str().unwrap()]), 2, "is built for Windows");
}

/// Returns a port on which each connection names a command, which then has it as its streams.
fn serve_shell(home: PathBuf) -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            #[expect(clippy::unbuffered_bytes, reason = "the rest is the command's")]
            let line: Vec<_> = (&socket).bytes().map_while(Result::ok).take_while(|&byte| byte != b'\n').collect();
            let mut shell = Command::new("sh");
            shell
                .arg("-c")
                .arg(String::from_utf8(line).unwrap())
                .env_clear()
                .env("PATH", "/usr/bin:/bin")
                .env("HOME", &home);
            shell.stdin(OwnedFd::from(socket.try_clone().unwrap())).stdout(OwnedFd::from(socket));
            shell.stderr(std::fs::File::create(home.join("errors")).unwrap()).status().unwrap();
        }
    });
    port
}

#[test]
fn a_command_installs_the_packages_linux_binary_or_says_how_to() {
    let Some(user) = WindowsUser::new() else { return };
    let (package, home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let executable = install(user.executable, package.path());
    compile("relay.c", &user.files.path("my relay.exe"), &["-lws2_32"]);
    let via = format!("\"my relay.exe\" {}", serve_shell(home.path().into()));
    let mut command = wine(executable);
    command.args(["run", "--via", &via, "uname", "-s"]).current_dir(user.files.folder.path());
    run_expecting(&mut command, 2, "there is no warpstep for it");
    assert!(std::fs::read_to_string(home.path().join("errors")).unwrap().contains("run 'pip install warpstep=="));
    std::fs::copy(&*WARPSTEP, package.path().join("warpstep-linux-x86_64")).unwrap();
    assert_in_order(&succeed(&mut command), &["Linux\n", "copying warpstep"]);
    assert!(!succeed(&mut command).contains("copying warpstep"));
}

#[test]
fn recordings_and_core_dumps_open_locally() {
    let Some(user) = WindowsUser::new() else { return };
    let stored = |name: &str| root().join("tests/recordings").join(name);
    let commands = batch(&["run", "cuda thread 4", "why count", "reverse-next 2", "print count"]);
    let output = text(&user.warpstep(&["debug"]).args(commands).arg(stored("1/fault.wrec")).output().unwrap());
    assert_in_order(
        &output,
        &["packed_records.cu:19", "count = 5: set by launch 0", "18\t", "$1 = <not yet assigned>"],
    );
    run_expecting(user.warpstep(&["check"]).arg(stored("1/fault.wrec")), 1, "error 1 [misaligned]");
    run_expecting(user.warpstep(&["info"]).arg(stored("1/fault.wrec")), 0, "price_orders");
    run_expecting(user.warpstep(&["profile"]).arg(stored("1/cupy.wrec")), 0, "horner");
    for name in ["1/pointers.wrec", "1/triton.wrec", "2/frame.wrec"] {
        run_expecting(
            user.warpstep(&["run"]).env("WARPSTEP_COMPILE", "eagerly").arg(stored(name)),
            0,
            "the results equal",
        );
    }
    let core = Command::new("gunzip").arg("-c").arg(root().join("tests/hardware/crash.core.gz")).output().unwrap();
    user.files.write("crash.core", core.stdout);
    let mut command = user.warpstep(&["debug", "--core", "crash.core"]);
    run_expecting(command.args(batch(&["cuda thread 37"])), 0, "put (target=0x0, value=57) at crash.cu:10");
}

#[test]
fn what_needs_linux_is_refused_with_the_way_to_do_it() {
    let Some(user) = WindowsUser::new() else { return };
    user.write_project("2");
    for words in
        [&["run", "My Source/Needle.cu"][..], &["check", "app"], &["debug", "--attach", "7"], &["monitor", "--listen"]]
    {
        run_expecting(&mut user.warpstep(words), 2, "--remote");
    }
    run_expecting(&mut user.warpstep(&["doctor"]), 0, "virtual GPU: ready");
}

#[test]
fn an_editor_stops_in_a_source_file_and_steps_back() {
    let Some(user) = WindowsUser::new() else { return };
    let monitor = monitor_with_nvcc();
    user.write_project("2");
    let mut adapter = Interactive::spawn(&mut user.warpstep(&["dap"]));
    let mut request = |command: &str, arguments: Value, expected: &str| {
        let body = json!({ "seq": 1, "type": "request", "command": command, "arguments": arguments }).to_string();
        let before = adapter.text().len();
        adapter.type_line(&format!("Content-Length: {}\r\n\r\n{body}", body.len() + 1));
        wait_until(&format!("the adapter says {expected}"), || adapter.text()[before..].contains(expected));
    };
    let path = user.path("My Source/Needle.cu").replace('/', "\\");
    // VS Code writes a drive in lower case.
    let source = path.replacen('Z', "z", 1);
    request("initialize", json!({ "adapterID": "warpstep" }), "supportsStepBack");
    request(
        "launch",
        json!({ "program": source, "args": ["8"], "remote": monitor.ticket }),
        r#""event":"initialized""#,
    );
    let breakpoints = json!({ "source": { "path": source }, "breakpoints": [{ "line": 12, "condition": "y < 0" }] });
    request("setBreakpoints", breakpoints, r#""verified":true"#);
    request("configurationDone", json!({}), r#""reason":"breakpoint""#);
    request("stackTrace", json!({ "threadId": 1 }), &format!(r#""path":{}"#, json!(path)));
    request("stepBack", json!({ "threadId": 1 }), r#""reason":"step""#);
    request("evaluate", json!({ "expression": "x" }), r#""result":"-5""#);
    request("continue", json!({ "threadId": 1 }), r#""event":"stopped""#);
    request("continue", json!({ "threadId": 1 }), r"3 -9\n");
    request("disconnect", json!({}), r#""command":"disconnect""#);
    assert!(adapter.finish().success());
}
