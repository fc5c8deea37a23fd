//! Tests that a `.cu` file is built again whenever its program would differ, and that a build leaves nothing running.

mod support;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use support::{TOOLKIT, eventually, text, warpstep};

/// A directory with a source that prints `TEXT` from `text.h`, and with a cache of its own.
struct Project {
    directory: tempfile::TempDir,
    source: PathBuf,
}

impl Project {
    fn new(prefix: &[u8], source: &str) -> Project {
        let directory = tempfile::Builder::new().prefix(OsStr::from_bytes(prefix)).tempdir().unwrap();
        let project = Project { source: directory.path().join(source), directory };
        project.save(source, "#include <cstdio>\n#include \"text.h\"\nint main() { puts(TEXT); }\n");
        project
    }

    fn save(&self, name: &str, contents: &str) -> PathBuf {
        let path = self.directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, contents)).unwrap();
        path
    }

    /// An nvcc that is a shell script, in which `$NVCC` is the real one.
    fn compiler(&self, script: &str) -> PathBuf {
        let path = self.save("tools/bin/nvcc", &format!("#!/bin/sh\nNVCC='{}'\n{script}\n", TOOLKIT.nvcc.display()));
        fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        path
    }

    fn run(&self) -> Command {
        let mut command = warpstep("run");
        command.arg(&self.source).current_dir(&self.directory).env("LIBRARY_PATH", TOOLKIT.libraries());
        command.env("CUDACXX", &TOOLKIT.nvcc).env("XDG_CACHE_HOME", self.directory.path());
        command
    }
}

fn printed(command: &mut Command) -> String {
    text(&command.output().unwrap())
}

#[test]
fn a_source_file_is_rebuilt_only_when_an_input_changes() {
    let project = Project::new(b"caf\xe9 with space", "k.CU");
    project.save("text.h", "#warning compiling\n#define TEXT \"one\"\n");
    assert!(printed(&mut project.run()).contains("compiling"));
    assert_eq!(printed(&mut project.run()), "one\n");
    project.save("text.h", "#define TEXT undeclared\n");
    let output = printed(&mut project.run());
    assert!(output.contains("error: identifier \"undeclared\" is undefined") && output.ends_with("k.CU\n"), "{output}");
}

#[test]
fn a_header_that_is_saved_during_the_build_is_used() {
    let project = Project::new(b"project", "k.cu");
    project.save("text.h", "#define TEXT \"old\"\n");
    let nvcc = project.compiler(r#""$NVCC" "$@" && if grep -q old text.h; then echo '#define TEXT "new"' >text.h; fi"#);
    assert_eq!(printed(project.run().env("CUDACXX", nvcc)), "new\n");
}

#[test]
fn a_header_is_looked_for_again_when_the_search_would_find_another() {
    let project = Project::new(b"project", "k.cu");
    for name in ["first", "second"] {
        project.save(&format!("{name}/text.h"), &format!("#define TEXT \"{name}\"\n"));
        assert_eq!(printed(project.run().env("CPATH", name)), format!("{name}\n"));
    }
    project.save("text.h", "#define TEXT \"nearer\"\n");
    assert_eq!(printed(project.run().env("CPATH", "second")), "nearer\n");
}

#[test]
fn a_killed_build_leaves_no_compiler_and_no_files() {
    let project = Project::new(b"project", "k.cu");
    let nvcc = project.compiler(r#"sleep 100 & echo "$! $TMPDIR" >next && mv next started; wait"#);
    let mut child = project.run().env("CUDACXX", nvcc).spawn().unwrap();
    let started = project.directory.path().join("started");
    eventually(|| started.exists());
    let started = fs::read_to_string(started).unwrap();
    let (helper, scratch) = started.trim().split_once(' ').unwrap();
    // The watchdog starts just after nvcc.
    let children = format!("/proc/{0}/task/{0}/children", child.id());
    eventually(|| fs::read_to_string(&children).map_or(true, |list| list.split_whitespace().count() == 2));
    child.kill().and(child.wait()).unwrap();
    eventually(|| !warpstep_launcher::is_alive(helper.parse().unwrap()) && !Path::new(scratch).exists());
}
