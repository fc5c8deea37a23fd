//! The table of commands, from which parsing, `help`, completion and the reference in docs/commands.md are made.
//!
//! Each file of this folder has a `COMMANDS` list beside the handlers that it names. A new command is an entry in one
//! of those lists, and its handler.

mod breakpoints;
mod code;
mod dump;
mod execute;
mod focus;
mod frames;
mod general;
mod inferiors;
mod info;
mod info_code;
mod info_cuda;
mod launch_frames;
mod memory;
mod running;
mod scripts;
mod settings;
mod skip;
mod stack;
#[cfg(test)]
mod tests;
mod values;

pub use launch_frames::LaunchSelection;

use crate::console::CommandContext;
use crate::syntax;
use anyhow::{Result, bail};
use warpstep_protocol::Motion;

/// The headings of `help`, each with its commands in the order shown.
const TOPICS: &[(&str, &[&[ConsoleCommand]])] = &[
    ("Running", &[running::COMMANDS, skip::COMMANDS]),
    ("Breakpoints", &[breakpoints::COMMANDS]),
    ("Threads and frames", &[focus::COMMANDS, inferiors::COMMANDS, info::COMMANDS, stack::COMMANDS]),
    ("Data and code", &[values::COMMANDS, memory::COMMANDS, dump::COMMANDS, code::COMMANDS]),
    ("Vulkan", &[frames::COMMANDS]),
    ("Scripts", &[scripts::COMMANDS]),
    ("Other", &[settings::COMMANDS, general::COMMANDS]),
];

/// Commands of gdb's that warpstep lacks, with the nearest that it has.
const MISSING_GDB_COMMANDS: &[(&[&str], &str)] = &[
    (&["jump", "return"], "`finish`, or `reverse-finish` to run a call again"),
    (&["catch", "tcatch"], "`set cuda api_failures stop` or `set cuda break_on_launch application`"),
    (&["target"], "`warpstep debug` with --remote, --via, --attach or --core"),
    (&["file", "exec-file", "symbol-file"], "`warpstep debug PROGRAM`"),
    (&["core-file"], "`warpstep debug --core FILE`"),
    (&["gcore", "generate-core-file"], "`warpstep record`"),
    (&["checkpoint", "restart", "bookmark"], "`reverse-continue`"),
    (&["hbreak", "thbreak"], "`break`"),
    (&["trace", "ftrace"], "`dprintf`"),
    (&["output", "inspect", "explore"], "`print`"),
    (&["append", "restore"], "`dump` to save, and `set var` to change memory"),
    (&["starti"], "`start`"),
    (&["alias", "document", "python", "guile"], "`define`"),
    (&["apropos"], "`help`"),
    (&["cd", "pwd", "make", "edit", "pipe"], "`shell`"),
    (&["search", "forward-search", "reverse-search"], "`info functions`"),
    (&["tui", "layout", "winheight"], "`list`, or an editor through `warpstep dap`"),
    (&["signal", "handle", "queue-signal"], "`kill`, or `shell kill`"),
    (&["add-inferior", "clone-inferior"], "`warpstep debug` of a script that starts both programs"),
    (&["autostep"], "`warpstep debug --check`"),
];
/// How many edits a word may be from a command's name for that to be suggested.
const MAX_TYPOS: usize = 2;

/// Runs a command, given the rest of its line.
type Handler = fn(&mut CommandContext, &str) -> Result<()>;

pub struct ConsoleCommand {
    /// The full name, then aliases. An alias wins over other commands that begin with it.
    names: &'static [&'static str],
    usage: &'static str,
    summary: &'static str,
    handler: Handler,
    control: ProgramControl,
    repeat: Repetition,
    pub completion: Completion,
}

/// Whether a command controls the program's execution.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ProgramControl {
    None,
    /// The command runs the program to a goal, or ends it.
    Resumes,
    /// The command runs the program with no goal.
    Continues,
    /// The command starts the program, which then runs with no goal.
    Starts,
    /// The command runs others, which may do any of these.
    RunsScript,
}

/// What an empty line does after a command.
#[derive(Clone, Copy)]
enum Repetition {
    Nothing,
    WholeLine,
    /// The command is repeated without its arguments, so that it goes on from where it was.
    NameOnly,
}

/// What a command's arguments are completed with.
#[derive(Clone, Copy)]
pub enum Completion {
    Expression,
    Location,
    /// The function gets the word's position, counted from 1, and all the arguments. `None` means an expression.
    Keywords(fn(usize, &str) -> Option<Vec<&'static str>>),
}

impl ConsoleCommand {
    const fn new(
        names: &'static [&str],
        usage: &'static str,
        summary: &'static str,
        handler: Handler,
    ) -> ConsoleCommand {
        let completion = Completion::Expression;
        ConsoleCommand {
            names,
            usage,
            summary,
            handler,
            control: ProgramControl::None,
            repeat: Repetition::Nothing,
            completion,
        }
    }

    const fn control(self, control: ProgramControl) -> ConsoleCommand {
        ConsoleCommand { control, ..self }
    }

    const fn repeat(self, repeat: Repetition) -> ConsoleCommand {
        ConsoleCommand { repeat, ..self }
    }

    const fn complete(self, completion: Completion) -> ConsoleCommand {
        ConsoleCommand { completion, ..self }
    }

    fn name(&self) -> &'static str {
        self.names[0]
    }

    fn aliases(&self) -> String {
        self.names[1..].join(", ")
    }

    fn synopsis(&self) -> String {
        format!("{} {}", self.name(), self.usage).trim_end().into()
    }
}

fn all() -> impl Iterator<Item = &'static ConsoleCommand> {
    TOPICS.iter().flat_map(|(_, lists)| lists.iter().copied().flatten())
}

/// The full name of every command.
pub fn names() -> Vec<&'static str> {
    all().map(ConsoleCommand::name).collect()
}

/// Finds a command by its name, an alias, or a unique beginning of its name.
pub fn find(word: &str) -> Result<&'static ConsoleCommand> {
    if let Some(command) = all().find(|command| command.names.contains(&word)) {
        return Ok(command);
    }
    let names = names();
    match word {
        "record" => bail!(
            "The virtual GPU always records, so `reverse-next` and the like just work. On a real GPU, see `help rewind`."
        ),
        "in" | "inf" => find("info"),
        "attach" => bail!("To attach, start `warpstep debug --attach PID`."),
        _ if let Some((_, nearest)) = MISSING_GDB_COMMANDS.iter().find(|(names, _)| names.contains(&word)) => {
            bail!("warpstep does not have gdb's \"{word}\". The nearest is {nearest}.")
        }
        _ if names.iter().any(|name| name.starts_with(word)) => find(syntax::choose(word, &names, "command")?),
        _ => match names.iter().map(|name| (strsim::damerau_levenshtein(name, word), name)).min() {
            Some((..=MAX_TYPOS, name)) => bail!("Undefined command: \"{word}\". Did you mean \"{name}\"?"),
            _ => bail!("Undefined command: \"{word}\". Try \"help\"."),
        },
    }
}

/// Whether a line begins with a command's full name or an alias, rather than a mere beginning of a name.
fn is_command(line: &str) -> bool {
    let (word, _) = syntax::first_word(line);
    all().any(|command| command.names.contains(&word))
}

/// How a line would resume the program. A front end that must answer its own client first asks before it executes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Resumption {
    /// The line means exactly this motion, so the caller may make it instead of executing the line.
    Motion(Motion),
    /// The line starts the program with no goal, so nothing is lost if it is interrupted and continued.
    Start,
    /// The line may run the program to a goal, or end it.
    Command,
}

/// Returns `None` if the line cannot resume or end the program.
pub fn resumption(line: &str) -> Option<Resumption> {
    let (word, arguments) = syntax::first_word(line);
    match find(word).ok()?.control {
        ProgramControl::None => None,
        ProgramControl::Continues if arguments.is_empty() => Some(Resumption::Motion(Motion::Continue)),
        ProgramControl::Starts => Some(Resumption::Start),
        ProgramControl::Continues | ProgramControl::Resumes | ProgramControl::RunsScript => Some(Resumption::Command),
    }
}

/// The line that an empty line stands for after this one, if any.
pub fn repetition(line: &str) -> Option<&str> {
    let command = find(syntax::first_word(line).0).ok()?;
    match command.repeat {
        Repetition::Nothing => None,
        Repetition::WholeLine => Some(line),
        Repetition::NameOnly => Some(command.name()),
    }
}
