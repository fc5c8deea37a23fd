//! Commands for scripts, and the init files that run as a session begins.

use super::execute::execute;
use super::{ConsoleCommand, ProgramControl, is_command};
use crate::console::{CommandContext, Console};
use crate::syntax;
use anyhow::{Context, Result, bail, ensure};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use warpstep_protocol::Debugger;
use warpstep_system::files::canonicalize;

pub const COMMANDS: &[ConsoleCommand] = &[
    ConsoleCommand::new(&["source"], "FILE", "Run the commands in a file.", |cx, path| source(cx, &syntax::path(path)))
        .control(ProgramControl::RunsScript),
    ConsoleCommand::new(
        &["define"],
        "NAME",
        "Read a new command, up to `end`. It has `$arg0`, `$arg1` and so on, and `$argc`.",
        opens_block,
    ),
    ConsoleCommand::new(
        &["if"],
        "CONDITION",
        "Read commands, up to `else` or `end`, and run them if it holds.",
        opens_block,
    ),
    ConsoleCommand::new(
        &["while"],
        "CONDITION",
        "Repeat commands while it holds, or until `loop_break`. `loop_continue` begins the next pass.",
        opens_block,
    ),
    ConsoleCommand::new(&["echo"], "TEXT", "Show text; \\n ends a line.", echo),
    ConsoleCommand::new(&["shell"], "COMMAND", "Run a shell command on this machine, as `!COMMAND` does.", shell),
    ConsoleCommand::new(
        &["add-auto-load-safe-path"],
        "DIRECTORY",
        "In `~/.warpstepinit`, trust the `.warpstepinit` files in and below a directory.",
        trust,
    ),
];

/// How deeply scripts, definitions and blocks may nest.
const MAX_DEPTH: usize = 64;
const INIT_FILE: &str = ".warpstepinit";

impl Console {
    /// Runs the user's init file and then the project's, if that is trusted: it can run any shell command.
    pub fn run_init_files(&mut self, session: &mut dyn Debugger, project: &Path, out: &mut dyn Write) -> Result<()> {
        let cx = &mut CommandContext::new(self, session, out);
        let own = std::env::home_dir().and_then(|home| canonicalize(home.join(INIT_FILE)).ok());
        own.iter().try_for_each(|path| source(cx, path))?;
        let Some(file) = canonicalize(project.join(INIT_FILE)).ok().filter(|file| own.as_ref() != Some(file)) else {
            return Ok(());
        };
        if cx.console.trusted_directories.iter().any(|directory| file.starts_with(directory)) {
            return source(cx, &file);
        }
        let directory = file.parent().unwrap_or(project).display();
        let remedy = format!("To trust it, add `add-auto-load-safe-path {directory}` to ~/{INIT_FILE}");
        (cx.console.services.warn)(&format!("{} was not read. {remedy}", file.display()));
        Ok(())
    }
}

/// Blocks are recognised before any handler runs.
pub fn opens_block(_: &mut CommandContext, _: &str) -> Result<()> {
    bail!("A block must begin on a line of its own.")
}

pub fn nested<T>(cx: &mut CommandContext, run: impl FnOnce(&mut CommandContext) -> Result<T>) -> Result<T> {
    ensure!(cx.console.script_depth < MAX_DEPTH, "scripts, definitions and blocks nest more than {MAX_DEPTH} deep");
    cx.console.script_depth += 1;
    let result = run(cx);
    cx.console.script_depth -= 1;
    result
}

pub fn check_name(name: &str) -> Result<()> {
    ensure!(!name.is_empty() && syntax::first_word(name) == (name, ""), "Give the new command a name of one word.");
    ensure!(
        !is_command(name) && !["end", "else"].contains(&name),
        "\"{name}\" is one of warpstep's own commands; choose another name."
    );
    Ok(())
}

/// Puts the arguments of a call in the place of `$arg0`, `$arg1` and so on.
pub fn with_arguments(body: &[String], arguments: &str) -> Vec<String> {
    let arguments = syntax::words(arguments);
    let substitute = |line: &String| {
        let line = line.replace("$argc", &arguments.len().to_string());
        let mut pieces = line.split("$arg");
        let mut text = String::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            let rest = piece.trim_start_matches(|character: char| character.is_ascii_digit());
            let index = piece[..piece.len() - rest.len()].parse::<usize>().ok();
            // A missing argument is an error only if its line runs, since `if $argc` may guard it.
            match index.and_then(|index| arguments.get(index)) {
                Some(argument) => text.extend([argument, rest]),
                None => text.extend(["$arg", piece]),
            }
        }
        text
    };
    body.iter().map(substitute).collect()
}

/// The first error ends the script.
fn source(cx: &mut CommandContext, path: &Path) -> Result<()> {
    let lines = (cx.console.services.read_script)(path)?;
    let path = path.display();
    let result = nested(cx, |cx| {
        lines
            .iter()
            .zip(1..)
            .try_for_each(|(line, number)| execute(cx, line).with_context(|| format!("{path}:{number}")))
    });
    let unfinished = cx.console.open_block().map(String::from);
    cx.console.open_block.clear();
    unfinished.map_or(result, |command| bail!("{path}: `{command}` has no `end`."))
}

fn echo(cx: &mut CommandContext, text: &str) -> Result<()> {
    cx.write(&syntax::unescape(text, None).0);
    Ok(())
}

/// The output passes through the console, since an editor's connection owns the standard streams.
fn shell(cx: &mut CommandContext, command: &str) -> Result<()> {
    ensure!(!command.trim().is_empty(), "Give a command, as in `shell ls`.");
    let output = warpstep_system::processes::shell("sh", command, &[])
        .stdin(Stdio::null())
        .output()
        .context("cannot start a shell")?;
    cx.write(&String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    Ok(())
}

fn trust(cx: &mut CommandContext, text: &str) -> Result<()> {
    let directory: PathBuf = syntax::path(text);
    // A relative path would trust whichever directory a session starts in.
    ensure!(directory.is_absolute(), "Give the directory's whole path, from / or ~.");
    cx.console.trusted_directories.extend(canonicalize(directory));
    Ok(())
}
