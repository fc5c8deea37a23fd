//! The interactive prompt: line editing, history and completion.

use super::commands::{self, COMMANDS};
use super::{Prompt, cuda, looking, syntax};
use anyhow::Result;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Context, Editor, Helper, Highlighter, Hinter, Validator};
use std::io::IsTerminal;

/// An empty line repeats these without their arguments, so that they go on from where they were.
const CONTINUED: &[&str] = &["list", "x"];
const REPEATED: &[&str] = &[
    "continue",
    "next",
    "step",
    "stepi",
    "nexti",
    "finish",
    "up",
    "down",
    "reverse-continue",
    "reverse-next",
    "reverse-step",
    "reverse-stepi",
    "reverse-nexti",
];

#[derive(Default, Helper, Highlighter, Hinter, Validator)]
struct Completion {
    locations: Vec<String>,
    variables: Vec<String>,
}

impl Completer for Completion {
    type Candidate = String;

    fn complete(&self, line: &str, position: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(self.of(line, position))
    }
}

impl Prompt {
    fn completion(&self) -> Completion {
        Completion { locations: self.session.location_names(), variables: self.session.variable_names() }
    }

    /// Where the last word begins, and what it may become.
    pub fn complete(&self, line: &str) -> (usize, Vec<String>) {
        self.completion().of(line, line.len())
    }
}

impl Completion {
    fn of(&self, line: &str, position: usize) -> (usize, Vec<String>) {
        let (word, rest) = syntax::first_word(&line[..position]);
        let command = commands::find(word).map_or("", |command| command.names[0]);
        let wants_location =
            ["break", "tbreak", "dprintf", "until", "list", "disassemble"].contains(&command) && !rest.contains(" if");
        let before = line[..position].trim_end_matches(|character: char| {
            character.is_alphanumeric()
                || "_:".contains(character)
                || (rest.is_empty() && character == '-')
                || (wants_location && character == '.')
        });
        let words = before.split_whitespace().count();
        let fixed = |words: &[&str]| words.iter().map(|word| word.to_string()).collect();
        let mut candidates: Vec<String> = match (command, words) {
            (_, 0) | ("help", 1) => COMMANDS.iter().map(|command| command.names[0].into()).collect(),
            ("info", 1) => fixed(looking::TOPICS),
            ("info", 2) => fixed(cuda::LISTINGS),
            ("info" | "cuda", _) => fixed(cuda::COORDINATES),
            ("set", 1) => fixed(&["args", "cuda", "var"]),
            ("set", 2) if rest.starts_with("cu") => fixed(cuda::SETTINGS),
            _ if wants_location => self.locations.clone(),
            _ => [self.variables.clone(), fixed(&["threadIdx", "blockIdx", "blockDim", "gridDim"])].concat(),
        };
        candidates.retain(|candidate| candidate.starts_with(&line[before.len()..position]));
        candidates.sort();
        candidates.dedup();
        (before.len(), candidates)
    }
}

pub fn converse(prompt: &mut Prompt) -> Result<()> {
    let config =
        Config::builder().completion_type(CompletionType::List).auto_add_history(true).max_history_size(1000)?.build();
    let mut editor: Editor<Completion, DefaultHistory> = Editor::with_config(config)?;
    let is_terminal = std::io::stdin().is_terminal();
    let history = dirs::state_dir().filter(|_| is_terminal).map(|state| state.join("warpstep/history"));
    // History is a convenience: a session works without a place to keep it.
    if let Some(path) = &history {
        let _ = (path.parent().map(std::fs::create_dir_all), editor.load_history(path));
    }
    let mut repeat = String::new();
    while prompt.exit_code.is_none() {
        if is_terminal {
            editor.set_helper(Some(prompt.completion()));
        }
        let line = match editor.readline(if prompt.recording.is_some() { "> " } else { "(warpstep) " }) {
            Ok(line) if line.trim().is_empty() && is_terminal => repeat.clone(),
            Ok(line) => line.trim_start_matches('\u{feff}').into(),
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error.into()),
        };
        let _ = history.as_ref().map(|path| editor.append_history(path));
        repeat = match commands::find(syntax::first_word(&line).0).map(|command| command.names[0]) {
            Ok(name) if prompt.recording.is_none() && CONTINUED.contains(&name) => name.into(),
            Ok(name) if prompt.recording.is_none() && REPEATED.contains(&name) => line.clone(),
            _ => String::new(),
        };
        prompt.obey(&line);
    }
    Ok(())
}
