//! Tests of the command table, and of how lines are executed against a session that only ever hits breakpoint 1.

use super::*;
use crate::{Console, Services};
use std::cell::Cell;
use warpstep_protocol::{
    Breakpoint, BreakpointRequest, Error, LocationSpec, MemoryFormat, ProgramExit, Reply, Request, RequestHandler,
    Settings, Stop, StopReason,
};

#[test]
fn the_reference_has_every_command() {
    let row = |command: &ConsoleCommand| {
        format!("| `{}` | {} | {} |\n", command.synopsis(), command.aliases(), command.summary.replace('|', "\\|"))
    };
    let rows: String = all().map(row).collect();
    let reference = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/commands.md")).unwrap();
    assert!(reference.contains(&rows), "docs/commands.md should have this table:\n{rows}");
}

#[test]
fn every_name_and_alias_finds_its_own_command() {
    for command in all() {
        for name in command.names {
            assert_eq!(find(name).unwrap().name(), command.name());
        }
    }
}

#[test]
fn a_name_may_be_shortened_while_it_stays_unique() {
    let found = |word| find(word).map(ConsoleCommand::name).map_err(|error| error.to_string());
    assert_eq!(found("fini"), Ok("finish"));
    assert_eq!(found("disa").unwrap_err(), "Ambiguous command \"disa\": disable, disassemble.");
    assert_eq!(found("pritn").unwrap_err(), "Undefined command: \"pritn\". Did you mean \"print\"?");
    assert_eq!(found("frobnicate").unwrap_err(), "Undefined command: \"frobnicate\". Try \"help\".");
    assert!(is_command("p/x 1"));
    assert!(!is_command("fini"));
}

#[test]
fn only_a_bare_continue_is_returned_as_a_motion() {
    assert_eq!(resumption("c"), Some(Resumption::Motion(Motion::Continue)));
    assert_eq!(resumption("run 1 2"), Some(Resumption::Start));
    for line in ["continue 3", "next", "start", "kill", "source script"] {
        assert_eq!(resumption(line), Some(Resumption::Command), "{line}");
    }
    for line in ["print next", "break 3", "nonsense", ""] {
        assert_eq!(resumption(line), None, "{line}");
    }
}

#[test]
fn an_empty_line_repeats_as_in_gdb() {
    assert_eq!(repetition("n 3"), Some("n 3"));
    assert_eq!(repetition("l 10"), Some("list"));
    assert_eq!(repetition("x/4w p"), Some("x"));
    assert_eq!(repetition("run"), None);
}

#[test]
fn the_memory_format_defaults_to_the_last() {
    let parse = |text| {
        let format =
            memory::parse_format(text, MemoryFormat { count: 9, letter: 'd', size: 2, is_bfloat: false }).unwrap();
        (format.count, format.letter, format.size)
    };
    assert_eq!(parse("4xg"), (4, 'x', 8));
    assert_eq!(parse("4gx"), (4, 'x', 8));
    assert_eq!(parse(""), (1, 'd', 2));
    assert_eq!(parse("c"), (1, 'c', 1));
    assert_eq!(parse("f"), (1, 'f', 4));
    assert_eq!(parse("fh"), (1, 'f', 2));
}

#[test]
fn switches_take_abbreviations_and_the_words_of_cuda_gdb() {
    let set = |text| settings::with_switch(Settings::default(), text);
    assert_eq!(set("break_on all").unwrap(), Settings { breaks_on_launch: true, ..Settings::default() });
    assert_eq!(set("dev off").unwrap(), Settings { keeps_code_unchanged: true, ..Settings::default() });
    assert_eq!(set("api_failures hide").unwrap(), Settings::default());
    assert_eq!(set("capture o").unwrap_err().to_string(), "Ambiguous value \"o\": off, on.");
}

/// A program that hits breakpoint 1 a number of times, and then exits.
struct Looping {
    hits_left: Cell<u32>,
}

impl RequestHandler for Looping {
    fn handle(&self, request: Request) -> Result<Reply, Error> {
        let breakpoints = vec![Breakpoint {
            number: 1,
            request: BreakpointRequest::at(LocationSpec::Here),
            is_enabled: true,
            hits: 0,
            ignored_hits: 0,
            sites: Vec::new(),
            host_sites: Vec::new(),
            why_pending: String::new(),
        }];
        match request {
            Request::Breakpoints {} => Ok(Reply::Breakpoints(breakpoints)),
            Request::Proceed { .. } => Ok(Reply::Proceed(Ok(Stop {
                reason: match self.hits_left.replace(self.hits_left.get().saturating_sub(1)) {
                    0 => StopReason::Exited { exit: ProgramExit::Code(0), ran_all_kernels: true },
                    _ => StopReason::Breakpoints(breakpoints),
                },
                new_focus: None,
                inferior: 1,
                process: None,
                also_stopped: Vec::new(),
                narrows_breakpoints: false,
                frame: None,
                is_in_new_function: false,
                is_past: false,
                host_thread: None,
                watchpoint_hits: Vec::new(),
            }))),
            other => panic!("unexpected request {other:?}"),
        }
    }
}

/// Returns the output, with errors among it. A script's "path" is its own lines, separated by semicolons.
fn transcript(hits: u32, lines: &[&str]) -> String {
    let mut console = Console::new(Services {
        describe_finding: |finding| finding.title.clone(),
        read_script: |path| Ok(path.to_string_lossy().split(';').map(String::from).collect()),
        warn: |warning| panic!("unexpected warning {warning}"),
    });
    let mut session = Looping { hits_left: Cell::new(hits) };
    let mut out = Vec::new();
    for line in lines {
        if let Err(error) = console.execute(&mut session, line, &mut out) {
            out.extend(format!("{error:#}\n").bytes());
        }
    }
    String::from_utf8(out).unwrap()
}

#[test]
fn breakpoint_commands_run_at_each_hit_up_to_the_one_that_resumes() {
    let lines = ["commands 1", "silent", "echo a", "continue", "echo b", "end", "continue"];
    assert_eq!(transcript(20_000, &lines), "a".repeat(20_000) + "[Program exited normally]\n");
}

#[test]
fn a_script_ends_at_its_first_error_and_names_the_line() {
    let expected = "aecho a;# note;quit x;echo b:3: Expected a number in range, not \"x\".\n";
    assert_eq!(transcript(0, &["source echo a;# note;quit x;echo b"]), expected);
    assert_eq!(transcript(0, &["source commands", "echo c"]), "commands: `commands` has no `end`.\nc");
}

#[test]
fn nothing_runs_after_quit() {
    assert_eq!(transcript(0, &["echo a", "quit", "echo b"]), "a");
}
