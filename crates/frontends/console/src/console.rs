//! What the console remembers between commands, and the context in which one command runs.

use crate::sources::SourceCache;
use crate::syntax;
use anyhow::Result;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use warpstep_protocol::{Debugger, Finding, LocationSpec, MemoryFormat, SourceLine, Stop};

/// What the console needs from the program that embeds it, other than a session.
#[derive(Clone, Copy)]
pub struct Services {
    /// Formats a finding as `warpstep check` does.
    pub describe_finding: fn(&Finding) -> String,
    /// Reads the lines of a script for the `source` command.
    pub read_script: fn(&Path) -> Result<Vec<String>>,
    /// Shows a warning, apart from the output of any command.
    pub warn: fn(&str),
}

/// An expression that `display` shows at every stop.
pub struct AutoDisplay {
    pub letter: Option<char>,
    pub expression: String,
}

/// The state of the command interpreter. Its caller owns the session, and lends it for each command.
pub struct Console {
    pub(crate) services: Services,
    pub(crate) sources: SourceCache,
    /// The arguments for the next `run`, once the user has given any.
    pub(crate) program_arguments: Option<Vec<String>>,
    /// The lines that `commands` has given each breakpoint, by its number.
    pub(crate) breakpoint_commands: BTreeMap<u32, Vec<String>>,
    /// The lines of a block that is being read, from its first up to the one before its `end`.
    pub(crate) open_block: Vec<String>,
    /// The lines of the commands that `define` has made, by their names.
    pub(crate) definitions: BTreeMap<String, Vec<String>>,
    /// An init file is read in these directories, and in those below them.
    pub(crate) trusted_directories: Vec<PathBuf>,
    pub(crate) log_path: PathBuf,
    /// All output is copied to this file while logging is on.
    pub(crate) log: Option<File>,
    /// The commands of the breakpoints that were just hit, until they have run.
    pub(crate) pending_commands: Option<Vec<String>>,
    pub(crate) displays: BTreeMap<u32, AutoDisplay>,
    pub(crate) last_display_number: u32,
    /// Where `list` goes on if it has no argument.
    pub(crate) next_listed_line: Option<SourceLine>,
    /// The pixel whose history was shown last, which `fragment` refers to.
    pub(crate) listed_pixel: Option<(warpstep_protocol::ImageChoice, [u32; 2])>,
    /// Where `x` goes on if it has no address.
    pub(crate) next_examined_address: Option<u64>,
    /// The format that `x` used last, which is its default.
    pub(crate) memory_format: MemoryFormat,
    /// How many scripts are running inside one another.
    pub(crate) script_depth: usize,
    /// Whether the last stop was in the recorded history.
    pub(crate) is_in_past: bool,
    pub(crate) last_stop: Option<Stop>,
    pub(crate) launch_selection: Option<crate::commands::LaunchSelection>,
    pub(crate) exit_code: Option<u8>,
}

impl Console {
    pub fn new(services: Services) -> Console {
        Console {
            services,
            sources: SourceCache::new(services.warn),
            program_arguments: None,
            breakpoint_commands: BTreeMap::new(),
            open_block: Vec::new(),
            definitions: BTreeMap::new(),
            trusted_directories: Vec::new(),
            log_path: "warpstep.txt".into(),
            log: None,
            pending_commands: None,
            displays: BTreeMap::new(),
            last_display_number: 0,
            next_listed_line: None,
            listed_pixel: None,
            next_examined_address: None,
            memory_format: MemoryFormat { count: 1, letter: 'x', size: 4, is_bfloat: false },
            script_depth: 0,
            is_in_past: false,
            last_stop: None,
            launch_selection: None,
            exit_code: None,
        }
    }

    /// Where `directory` and `set substitute-path` put a source file of the program.
    pub fn locate_source(&self, file: &str) -> String {
        self.sources.locate(file)
    }

    /// The name by which the program knows a file of the user's, under those commands.
    pub fn path_in_program(&self, path: &str) -> String {
        self.sources.path_in_program(path)
    }

    /// The last stop that a command has reached since this was last called.
    pub fn take_last_stop(&mut self) -> Option<Stop> {
        self.last_stop.take()
    }

    /// The status that `quit` has asked for. After it, the console ignores all commands.
    pub fn exit_code(&self) -> Option<u8> {
        self.exit_code
    }

    /// The command, such as `while`, whose lines are being read up to `end`.
    pub fn open_block(&self) -> Option<&str> {
        self.open_block.first().map(|line| syntax::first_word(line).0)
    }

    pub(crate) fn write_to_log(&self, text: &str) {
        if let Some(Err(error)) =
            self.log.as_ref().map(|mut log| log.write_all(crate::render::without_colour(text).as_bytes()))
        {
            (self.services.warn)(&format!("cannot write the log: {error}"));
        }
    }
}

/// Everything that a command's handler works with.
pub struct CommandContext<'a> {
    pub console: &'a mut Console,
    pub session: &'a mut dyn Debugger,
    /// The cell lets a handler write while it borrows the other fields.
    out: RefCell<&'a mut dyn Write>,
}

impl<'a> CommandContext<'a> {
    pub fn new(console: &'a mut Console, session: &'a mut dyn Debugger, out: &'a mut dyn Write) -> Self {
        CommandContext { console, session, out: RefCell::new(out) }
    }

    /// Writes at once, so that the text keeps its place among the program's own output. A failed write does not fail
    /// the command: it is for the writer's owner to report.
    pub fn write(&self, text: &str) {
        self.console.write_to_log(text);
        let mut out = self.out.borrow_mut();
        let _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    }

    /// Writes a line.
    pub fn say(&self, text: impl Display) {
        self.write(&format!("{text}\n"));
    }

    /// Parses a location. The session evaluates the expression in `*ADDRESS`.
    pub fn location(&self, text: &str) -> Result<LocationSpec> {
        syntax::location(text, |expression| Ok(self.session.address(expression)?))
    }
}
