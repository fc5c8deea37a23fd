//! Puts a second client of the Debug Adapter Protocol through a session.

use crate::succeed;
use crate::support::{WARPSTEP, assert_in_order, program, root, skip};
use std::process::Command;

#[test]
fn dap_mode_stops_at_a_condition_shows_locals_and_steps_back() {
    if !std::path::Path::new("/usr/share/doc/elpa-dap-mode").exists() {
        return skip("this needs Debian's emacs-nox and elpa-dap-mode");
    }
    let home = tempfile::tempdir().unwrap();
    let mut emacs = Command::new("emacs");
    emacs.env("HOME", home.path()).env("PATH", format!("{}:/usr/bin:/bin", WARPSTEP.parent().unwrap().display()));
    emacs.args(["--batch", "-l"]).arg(root().join("tests/hosts/dap-mode.el"));
    let output = succeed(emacs.arg(program("examples/needle.cu", "-G")).arg(root().join("examples/needle.cu")));
    assert_in_order(&output, &["line 12:", " i=1799 x=-5 y=-9", "line 11:", " x=-5 y=<not yet assigned>"]);
}
