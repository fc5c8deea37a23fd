//! What a front end asks of a session, here or elsewhere. Each method is that of [`Session`].

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::ops::Range;
use warpstep_engine::data::*;
use warpstep_engine::views::ArrayPage;
use warpstep_engine::{Error, Result, Session};

/// The answer when the other process is gone. The next request that can fail says so.
trait Lost {
    fn lost(error: Error) -> Self;
}

impl<T> Lost for Result<T> {
    fn lost(error: Error) -> Self {
        Err(error)
    }
}

macro_rules! lost_as_default {
    ($($ty:ty),*) => { $(impl Lost for $ty { fn lost(_: Error) -> Self { Self::default() } })* };
}

lost_as_default!(bool, u64, Kind, Settings, Vec<String>, Vec<Breakpoint>);

/// A method's name, and its arguments.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call(pub String, pub ByteBuf);

impl Call {
    pub fn new(name: &str, arguments: &impl Serialize) -> Call {
        Call(name.into(), encode(arguments))
    }
}

pub fn encode(value: &impl Serialize) -> ByteBuf {
    postcard::to_stdvec(value).expect("the session's data is plain").into()
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| Error("The other end is another build of warpstep.".into()))
}

/// A session that is reached by calls. A call that `changes` it makes earlier answers stale.
pub trait Ask {
    fn ask(&self, call: Call, changes: bool) -> Result<ByteBuf>;
}

macro_rules! requests {
    ($(fn $name:ident($receiver:ty $(, $argument:ident: $ty:ty)*) -> $answer:ty;)*) => {
        pub trait Debugger {
            $(fn $name(self: $receiver $(, $argument: $ty)*) -> $answer;)*
        }

        impl Debugger for Session {
            $(fn $name(self: $receiver $(, $argument: $ty)*) -> $answer {
                Session::$name(self $(, $argument)*)
            })*
        }

        impl<T: Ask> Debugger for T {
            $(fn $name(self: $receiver $(, $argument: $ty)*) -> $answer {
                let call = Call::new(stringify!($name), &($($argument,)*));
                let answer = self.ask(call, stringify!($receiver).contains("mut"));
                answer.and_then(|bytes| decode(&bytes)).unwrap_or_else(Lost::lost)
            })*
        }

        pub fn dispatch(session: &mut dyn Debugger, Call(name, arguments): &Call) -> Result<ByteBuf> {
            match name.as_str() {
                $(stringify!($name) => {
                    let ($($argument,)*) = decode(arguments)?;
                    Ok(encode(&session.$name($($argument),*)))
                })*
                _ => Err(Error(format!("A session has no request {name}."))),
            }
        }
    };
}

requests! {
    fn kind(&Self) -> Kind;
    fn is_running(&Self) -> bool;
    fn settings(&Self) -> Settings;
    fn change_settings(&mut Self, settings: Settings) -> Result;

    fn start(&mut Self, arguments: Option<Vec<String>>) -> Result<Stop>;
    fn proceed(&mut Self, motion: Motion) -> Result<Stop>;
    fn rewind(&mut Self) -> Result<Stop>;
    fn kill(&mut Self) -> Result;
    fn terminate(&mut Self) -> Result<bool>;
    fn detach(&mut Self) -> Result;

    fn breakpoints(&Self) -> Vec<Breakpoint>;
    fn add_breakpoint(&mut Self, request: BreakpointRequest) -> Result<Breakpoint>;
    fn change_breakpoint(&mut Self, number: u32, change: BreakpointChange) -> Result;

    fn focus(&Self) -> Result<Focus>;
    fn move_focus(&mut Self, wanted: Coordinates) -> Result<(Focus, Frame)>;
    fn frame(&Self) -> Result<Frame>;
    fn frame_count(&Self) -> Result<usize>;
    fn backtrace(&Self, range: Range<usize>) -> Result<Vec<Frame>>;
    fn select_frame(&mut Self, index: usize) -> Result<Frame>;

    fn launch_stack(&Self) -> Result<Vec<SourcePlace>>;
    fn host_threads(&mut Self, attaches: bool) -> Result<Vec<HostThread>>;
    fn select_thread(&mut Self, thread: Option<u32>) -> Result<Frame>;
    fn ask_gdb(&mut Self, command: &str) -> Result<String>;

    fn inspect(&Self, text: &str) -> Result<Inspected>;
    fn parts(&Self, text: &str, range: Range<u64>) -> Result<Vec<Inspected>>;
    fn inspect_variables(&Self) -> Result<Vec<Inspected>>;
    fn array_page(&Self, text: &str, index: u64) -> Result<ArrayPage>;
    fn read_memory(&Self, address: u64, size: usize) -> Result<Vec<u8>>;
    fn unreadable_length(&Self, address: u64, limit: u64) -> u64;
    fn write_memory(&mut Self, address: u64, bytes: Vec<u8>) -> Result;

    fn devices(&Self) -> Result<Vec<Device>>;
    fn kernels(&Self) -> Result<Vec<KernelState>>;
    fn blocks(&Self, filter: Filter) -> Result<Vec<ThreadRange<()>>>;
    fn threads(&Self, filter: Filter) -> Result<Vec<ThreadRange<ThreadState>>>;
    fn warps(&Self, filter: Filter) -> Result<Vec<WarpState>>;

    fn execute(&mut Self, text: &str) -> Result;
    fn print(&mut Self, text: &str, letter: Option<char>) -> Result<Printed>;
    fn evaluate(&Self, text: &str, letter: Option<char>) -> Result<String>;
    fn evaluate_across(&Self, text: &str, letter: Option<char>, whole_block: bool) -> Result<Vec<ThreadRange<ThreadValue>>>;
    fn why(&mut Self, text: &str) -> Result<Vec<Derivation>>;
    fn format(&Self, format: &str, values: &str) -> Result<String>;
    fn type_of(&Self, text: &str, with_members: bool) -> Result<String>;
    fn variables(&Self, parameters: bool) -> Result<Vec<Variable>>;
    fn variable_names(&Self) -> Vec<String>;
    fn register_names(&Self) -> Result<Vec<String>>;
    fn address(&Self, text: &str) -> Result<u64>;
    fn examine(&Self, address: u64, units: Units) -> Result<(Vec<(u64, String)>, u64)>;

    fn current_line(&Self) -> Result<SourceLine>;
    fn find_line(&Self, location: Location) -> Result<SourceLine>;
    fn source(&Self, file: &str) -> Result<(Vec<String>, bool)>;
    fn disassemble(&Self, location: Location, language: Language) -> Result<Vec<Instruction>>;
    fn location_names(&Self) -> Vec<String>;
}
