//! The table of commands, from which `help`, completion and the reference are made.

use super::{Prompt, syntax};
use crate::render::{say, table, write};
use anyhow::{Result, bail};
use warpstep_engine::data::Motion;

pub struct Command {
    pub topic: &'static str,
    /// The name, then the abbreviations that win over other commands with that beginning.
    pub names: &'static [&'static str],
    pub arguments: &'static str,
    pub summary: &'static str,
    pub run: fn(&mut Prompt, &str) -> Result<()>,
}

pub const RUNNING: &str = "Running";
pub const BREAKPOINTS: &str = "Breakpoints";
const THREADS: &str = "Threads and frames";
const DATA: &str = "Data and code";
const OTHER: &str = "Other";

macro_rules! commands {
    ($($topic:ident [$($name:literal),+] $arguments:literal $summary:literal => $run:expr;)*) => {
        pub const COMMANDS: &[Command] =
            &[$(Command { topic: $topic, names: &[$($name),+], arguments: $arguments, summary: $summary, run: $run }),*];
    };
}

commands! {
    RUNNING ["run", "r"] "[ARGS]" "Start the program afresh." => Prompt::run;
    RUNNING ["start"] "[ARGS]" "Start it, and stop in `main`." => Prompt::start;
    RUNNING ["continue", "c", "cont"] "[N]" "Run to the next stop, or to the Nth." => |p, n| p.repeat(Motion::Continue, n);
    RUNNING ["next", "n"] "[N]" "Go to the next line, over calls." => |p, n| p.repeat(Motion::Next, n);
    RUNNING ["step", "s"] "[N]" "Go to the next line, into calls, inlined ones too, and into a kernel from its launch." => |p, n| p.repeat(Motion::Step, n);
    RUNNING ["stepi", "si"] "[N]" "Run one instruction: PTX on the virtual GPU, SASS on a real one." => |p, n| p.repeat(Motion::StepInstruction, n);
    RUNNING ["nexti", "ni"] "[N]" "Run one instruction, over calls." => |p, n| p.repeat(Motion::NextInstruction, n);
    RUNNING ["finish"] "" "Run until the selected frame returns, and show its result." => Prompt::finish;
    RUNNING ["until", "u", "advance"] "[LOCATION]" "Run to a later line, leaving a loop; or to LOCATION or the frame's return." => Prompt::until;
    RUNNING ["reverse-continue", "rc"] "[N]" "Run backwards to the last stop, in this launch or an earlier one." => |p, n| p.reverse(Motion::Continue, n);
    RUNNING ["reverse-next", "rn"] "[N]" "Go back a line, over calls." => |p, n| p.reverse(Motion::Next, n);
    RUNNING ["reverse-step", "rs"] "[N]" "Go back a line, into calls." => |p, n| p.reverse(Motion::Step, n);
    RUNNING ["reverse-stepi", "rsi"] "[N]" "Go back one instruction." => |p, n| p.reverse(Motion::StepInstruction, n);
    RUNNING ["reverse-nexti", "rni"] "[N]" "Go back one instruction, over calls." => |p, n| p.reverse(Motion::NextInstruction, n);
    RUNNING ["reverse-finish"] "" "Go back to the call of the selected frame." => |p, _| p.reverse(Motion::Finish, "");
    RUNNING ["rewind"] "" "Carry a real GPU's launch to the virtual one, which runs backwards. Needs `set cuda capture on`." => Prompt::rewind;
    RUNNING ["kill", "k"] "" "End the program." => Prompt::kill;
    RUNNING ["detach"] "" "Let a program that was reached with `--attach` run on alone." => Prompt::detach;

    BREAKPOINTS ["break", "b", "br"] "[LOCATION] [if CONDITION]" "Stop at LINE, FILE:LINE, FUNCTION or *ADDRESS." => |p, text| p.add_breakpoint(text, false);
    BREAKPOINTS ["tbreak"] "[LOCATION] [if CONDITION]" "Stop there once." => |p, text| p.add_breakpoint(text, true);
    BREAKPOINTS ["watch", "wa"] "EXPRESSION [if CONDITION]" "Stop when a value changes." => |p, text| p.add_watchpoint(text, false, true);
    BREAKPOINTS ["rwatch"] "EXPRESSION [if CONDITION]" "Stop when it is read." => |p, text| p.add_watchpoint(text, true, false);
    BREAKPOINTS ["awatch"] "EXPRESSION [if CONDITION]" "Stop when it is read or written." => |p, text| p.add_watchpoint(text, true, true);
    BREAKPOINTS ["dprintf"] "LOCATION,\"FORMAT\",VALUES" "Print there, for every thread, without stopping." => Prompt::add_log_point;
    BREAKPOINTS ["condition"] "N [CONDITION]" "Set or remove a breakpoint's condition." => Prompt::set_condition;
    BREAKPOINTS ["ignore"] "N COUNT" "Pass a breakpoint's next COUNT stops." => Prompt::ignore;
    BREAKPOINTS ["commands"] "[N]" "Read commands, up to `end`, to run at each stop there. `silent` may come first." => Prompt::record_actions;
    BREAKPOINTS ["enable"] "[N...]" "Turn breakpoints on." => |p, list| p.enable(list, true);
    BREAKPOINTS ["disable", "dis"] "[N...]" "Turn breakpoints off." => |p, list| p.enable(list, false);
    BREAKPOINTS ["delete", "d"] "[N...]" "Remove breakpoints." => Prompt::delete;

    THREADS ["cuda", "cu"] "[kernel K] [block B] [thread T] [device D] [sm S] [warp W] [lane L]" "Move the focus, or show it. B and T are X or (X,Y,Z)." => Prompt::cuda;
    THREADS ["thread", "t"] "[N or gpu]" "Go to a thread of the host, or back to the GPU." => Prompt::thread;
    THREADS ["info", "i"] "TOPIC" "Show `locals`, `args`, `registers`, `breakpoints`, `display`, `threads`, or `cuda` and one of `devices`, `kernels`, `blocks`, `threads`, `warps`, `lanes`." => Prompt::info;
    THREADS ["backtrace", "bt", "where"] "[full] [N]" "Show the calls that led here: all, the innermost N, or the outermost -N." => Prompt::backtrace;
    THREADS ["frame", "f"] "[N]" "Select a frame, or show the selected one." => Prompt::frame;
    THREADS ["up"] "[N]" "Select a caller." => |p, n| p.shift_frame(n, 1);
    THREADS ["down"] "[N]" "Select a callee." => |p, n| p.shift_frame(n, -1);

    DATA ["print", "p"] "[-warp or -block] [/F] EXPRESSION" "Show a value, for the focus or for each thread of its warp or block. F is one of x o t d u c a f z." => Prompt::print;
    DATA ["why"] "EXPRESSION" "Say what wrote a value, and from which other values." => Prompt::why;
    DATA ["display"] "[/F] [EXPRESSION]" "Show a value at every stop." => Prompt::display;
    DATA ["undisplay"] "[N...]" "Stop showing it." => Prompt::undisplay;
    DATA ["printf"] "\"FORMAT\",VALUES" "Show values as C's printf does." => Prompt::printf;
    DATA ["x"] "[/NFU] [ADDRESS]" "Show N units of memory in format F (also s and i), each of size U: b h w g." => Prompt::examine;
    DATA ["ptype"] "EXPRESSION or TYPE" "Show a type with its members." => |p, text| p.show_type(text, true);
    DATA ["whatis"] "EXPRESSION or TYPE" "Show a type's name." => |p, text| p.show_type(text, false);
    DATA ["list", "l"] "[LOCATION or FIRST,LAST]" "Show source lines." => Prompt::list;
    DATA ["disassemble"] "[-sass or -ptx or -both] [LOCATION]" "Show a function's instructions beside its source." => Prompt::disassemble;

    OTHER ["set"] "SETTING" "`var TARGET = VALUE`, `args ARGS`, `history_limit SIZE`, `cuda break_on_launch none|application`, `cuda breakpoint_scope focus|all`, `cuda api_failures ignore|stop`, `cuda device_conditions on|off`, or `cuda capture on|off`." => Prompt::set;
    OTHER ["show"] "cuda or history_limit" "Show the settings." => Prompt::show_settings;
    OTHER ["gdb"] "COMMAND" "Have gdb look at the host, as in `gdb x/4x p` or `gdb info registers`." => Prompt::gdb;
    OTHER ["source"] "FILE" "Run the commands in a file." => Prompt::source;
    OTHER ["echo"] "TEXT" "Show text; \\n ends a line." => |_, text| { write(syntax::unescape(text, None).0); Ok(()) };
    OTHER ["help", "h"] "[COMMAND]" "Describe the commands." => |_, name| help(name);
    OTHER ["quit", "q", "exit"] "[STATUS]" "End the program and leave." => Prompt::quit;
}

/// gdb's commands that we know of but do not have.
const ABSENT: &[&str] = &["call", "jump", "catch", "target"];

pub fn find(word: &str) -> Result<&'static Command> {
    let names: Vec<_> = COMMANDS.iter().map(|command| command.names[0]).collect();
    let with_name = |name: &str| COMMANDS.iter().find(|command| command.names.contains(&name));
    match with_name(word) {
        Some(command) => Ok(command),
        None if word == "record" => {
            bail!(
                "The virtual GPU always records, so `reverse-next` and the like just work. On a real GPU, see `help rewind`."
            )
        }
        None if word == "attach" => bail!("To attach, start `warpstep debug --attach PID`."),
        None if ABSENT.contains(&word) => bail!("This version of warpstep has no \"{word}\". Try \"help\"."),
        None if names.iter().any(|name| name.starts_with(word)) => find(syntax::choose(word, &names, "command")?),
        None => {
            let near = names
                .iter()
                .map(|name| (strsim::damerau_levenshtein(name, word), name))
                .min()
                .filter(|&(distance, _)| distance <= 2);
            let advice = near.map_or("Try \"help\".".into(), |(_, name)| format!("Did you mean \"{name}\"?"));
            bail!("Undefined command: \"{word}\". {advice}")
        }
    }
}

fn help(topic: &str) -> Result<()> {
    if topic.is_empty() {
        for group in COMMANDS.chunk_by(|a, b| a.topic == b.topic) {
            let rows: Vec<_> = group
                .iter()
                .map(|command| vec![format!("  {:14}", command.names[0]), command.summary.into()])
                .collect();
            say(format_args!("{}:\n{}", group[0].topic, table(&rows)));
        }
        say("`help COMMAND` gives its arguments. Any unique beginning of a name will do.");
        return Ok(());
    }
    let Command { names, arguments, summary, .. } = find(syntax::first_word(topic).0)?;
    say(format_args!("{}\n{summary}", format!("{} {arguments}", names[0]).trim_end()));
    if names.len() > 1 {
        say(format_args!("Also: {}.", names[1..].join(", ")));
    }
    Ok(())
}

#[cfg(test)]
#[test]
fn the_reference_has_every_command() {
    let row = |command: &Command| {
        let usage = format!("{} {}", command.names[0], command.arguments);
        format!(
            "| `{}` | {} | {} |\n",
            usage.trim_end(),
            command.names[1..].join(", "),
            command.summary.replace('|', "\\|")
        )
    };
    let rows: String = COMMANDS.iter().map(row).collect();
    let reference = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/commands.md")).unwrap();
    assert!(reference.contains(&rows), "docs/commands.md should have this table:\n{rows}");
}
