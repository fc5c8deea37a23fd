//! The [`Debugger`] interface, and the [`Request`] and [`Reply`] enums that carry its calls to another process.
//!
//! All three are made from the one table at the end of this file, so a new request is one entry there.

use crate::data::*;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// What a request does to the session. It decides what a client may cache, prefetch and repeat.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestEffect {
    /// The request changes nothing.
    Reads,
    /// The request changes nothing and is cheap, so the server may answer it before it is made.
    Prefetchable,
    /// The request evaluates an expression. It is prefetchable only on the GPU, since on the host an expression can
    /// call a function.
    Evaluates,
    /// The request may change the session, which makes all earlier replies stale.
    Changes,
    /// The request runs the program. It must not be repeated in another session if the connection is lost.
    Runs,
}

impl RequestEffect {
    pub fn changes_session(self) -> bool {
        matches!(self, RequestEffect::Changes | RequestEffect::Runs)
    }
}

/// A session that is reached by requests. Every such session is a [`Debugger`].
pub trait RequestHandler {
    /// An error means that the request did not reach a session that could serve it.
    fn handle(&self, request: Request) -> Result<Reply>;
}

/// What a method returns when its request got no reply.
trait Fallback {
    fn fallback(error: Error) -> Self;
}

impl<T> Fallback for Result<T> {
    fn fallback(error: Error) -> Self {
        Err(error)
    }
}

/// A method that cannot fail returns a default. The next one that can fail reports the error.
macro_rules! fall_back_to_default {
    ($($ty:ty),*) => { $(impl Fallback for $ty { fn fallback(_: Error) -> Self { Self::default() } })* };
}

fall_back_to_default!(bool, u64, GpuKind, Settings, Vec<String>, Vec<Breakpoint>);

/// The type in which a request holds an argument.
macro_rules! stored_type {
    ($argument:ty) => {
        $argument
    };
    ($argument:ty, $stored:ty) => {
        $stored
    };
}

/// Turns a reference to a request's field into the method's argument.
macro_rules! argument {
    ($field:ident) => {
        Clone::clone($field)
    };
    ($field:ident, $stored:ty) => {
        $field
    };
}

/// Each entry is `Effect Variant: fn method(receiver, arguments) -> reply;`. An argument that the method borrows names
/// its owned type after `as`.
macro_rules! requests {
    ($(
        $(#[$doc:meta])*
        $effect:ident $variant:ident:
        fn $method:ident($receiver:ty $(, $argument:ident: $ty:ty $(as $stored:ty)?)*) -> $reply:ty;
    )*) => {
        /// A debugging session, in this process or in another.
        pub trait Debugger {
            $($(#[$doc])* fn $method(self: $receiver $(, $argument: $ty)*) -> $reply;)*
        }

        /// A call of the [`Debugger`] method of the same name.
        #[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Request {
            /// Precedes each start on another machine. It says whether that run is checked, and gives a new session
            /// what the user had set up in the one before.
            PrepareRun { is_checked: bool, setup: Option<SavedSetup> },
            $($variant { $($argument: stored_type!($ty $(, $stored)?)),* },)*
        }

        /// The result of the [`Request`] of the same name.
        #[derive(Debug, Clone, Serialize, Deserialize)]
        pub enum Reply {
            /// The server sends this first, unasked. A program that exists already comes with its first stop.
            Opened(Option<Stop>),
            /// The breakpoints that could not be restored, each with the reason.
            PrepareRun(Vec<(Breakpoint, Error)>),
            $($variant($reply),)*
        }

        impl Request {
            pub fn effect(&self) -> RequestEffect {
                match self {
                    Request::PrepareRun { .. } => RequestEffect::Changes,
                    $(Request::$variant { .. } => RequestEffect::$effect,)*
                }
            }

            /// The name for the log, which must not show arguments: they may hold the program's secrets.
            pub(crate) fn name(&self) -> &'static str {
                match self {
                    Request::PrepareRun { .. } => "PrepareRun",
                    $(Request::$variant { .. } => stringify!($variant),)*
                }
            }
        }

        /// Serves a request by calling its method.
        pub fn dispatch(session: &mut dyn Debugger, request: &Request) -> Reply {
            match request {
                Request::PrepareRun { setup, .. } => {
                    Reply::PrepareRun(setup.as_ref().map(|setup| setup.restore(session)).unwrap_or_default())
                }
                $(Request::$variant { $($argument),* } => {
                    Reply::$variant(session.$method($(argument!($argument $(, $stored)?)),*))
                })*
            }
        }

        impl<T: RequestHandler> Debugger for T {
            $(fn $method(self: $receiver $(, $argument: $ty)*) -> $reply {
                match self.handle(Request::$variant { $($argument: $argument.into()),* }) {
                    Ok(Reply::$variant(value)) => value,
                    other => Fallback::fallback(other.err().unwrap_or_else(Error::other_build)),
                }
            })*
        }

        /// Implements [`Debugger`] for a type that has an inherent method for each of the trait's.
        #[macro_export]
        macro_rules! forward_debugger {
            ($session:ty) => {
                const _: () = {
                    use ::std::ops::Range;
                    use ::warpstep_protocol::*;

                    // Without the inherent method, a call would resolve to the trait's own.
                    #[deny(unconditional_recursion)]
                    impl Debugger for $session {
                        $(fn $method(self: $receiver $(, $argument: $ty)*) -> $reply {
                            <$session>::$method(self $(, $argument)*)
                        })*
                    }
                };
            };
        }
    };
}

requests! {
    // The session.

    Reads Kind: fn kind(&Self) -> GpuKind;
    /// Whether there is a program, even a stopped one.
    Reads IsRunning: fn is_running(&Self) -> bool;
    Reads Settings: fn settings(&Self) -> Settings;
    Changes ChangeSettings: fn change_settings(&mut Self, settings: Settings) -> Result;

    // Running the program.

    /// Starts the program afresh, and runs it to its first stop. `None` keeps the arguments of the last run.
    Runs Start: fn start(&mut Self, arguments: Option<Vec<String>>) -> Result<Stop>;
    Runs Proceed: fn proceed(&mut Self, motion: Motion) -> Result<Stop>;
    /// Moves a real GPU's captured launch to the virtual GPU, which can run backwards.
    Runs Rewind: fn rewind(&mut Self) -> Result<Stop>;
    Changes Kill: fn kill(&mut Self) -> Result;
    /// Sends the program SIGTERM. Returns false if it has no process, as a replayed recording has none.
    Changes Terminate: fn terminate(&mut Self) -> Result<bool>;
    Changes Detach: fn detach(&mut Self) -> Result;

    // Breakpoints.

    Reads Breakpoints: fn breakpoints(&Self) -> Vec<Breakpoint>;
    Changes AddBreakpoint: fn add_breakpoint(&mut Self, request: BreakpointRequest) -> Result<Breakpoint>;
    Changes ChangeBreakpoint: fn change_breakpoint(&mut Self, number: u32, change: BreakpointChange) -> Result;

    // Processes.

    Prefetchable Inferiors: fn inferiors(&Self) -> Result<Vec<InferiorInfo>>;
    /// Makes later requests apply to a process. If none of its threads is selected, one is; gdb is attached for that only
    /// if `attaches` is set.
    Changes SelectInferior: fn select_inferior(&mut Self, number: u32, attaches: bool) -> Result;
    /// Evaluates an expression in each rank, or in each process if none has a rank.
    Changes EvaluateInRanks:
    fn evaluate_in_ranks(&mut Self, text: &str as String, letter: Option<char>)
        -> Result<Vec<(InferiorInfo, Result<String>)>>;
    Reads SharedState: fn shared_state(&Self) -> Result<SharedState>;
    /// Takes over what the user has set up in the session of another process.
    Changes Synchronise: fn synchronise(&mut Self, state: SharedState) -> Result;

    // The focus and its stack.

    Reads Focus: fn focus(&Self) -> Result<Focus>;
    Changes MoveFocus: fn move_focus(&mut Self, wanted: Coordinates) -> Result<(Focus, StackFrame)>;
    /// The selected frame.
    Reads Frame: fn frame(&Self) -> Result<StackFrame>;
    Reads FrameCount: fn frame_count(&Self) -> Result<usize>;
    Prefetchable Backtrace: fn backtrace(&Self, range: Range<usize>) -> Result<Vec<StackFrame>>;
    Changes SelectFrame: fn select_frame(&mut Self, index: usize) -> Result<StackFrame>;

    // The host.

    /// The host's calls that launched the kernel in focus.
    Reads LaunchStack: fn launch_stack(&Self) -> Result<Vec<FindingFrame>>;
    /// The host's threads. If gdb is not attached yet, it is attached only if `attaches` is set.
    Changes HostThreads: fn host_threads(&mut Self, attaches: bool) -> Result<Vec<HostThread>>;
    /// Selects a thread of the host, or with `None` the GPU.
    Changes SelectThread: fn select_thread(&mut Self, thread: Option<u32>) -> Result<StackFrame>;
    Changes AskGdb: fn ask_gdb(&mut Self, command: &str as String) -> Result<String>;

    // Values and memory, as an editor shows them.

    Evaluates Inspect: fn inspect(&Self, text: &str as String) -> Result<InspectedValue>;
    /// Some of the members or elements of a value.
    Evaluates Parts: fn parts(&Self, text: &str as String, range: Range<u64>) -> Result<Vec<InspectedValue>>;
    Prefetchable InspectVariables: fn inspect_variables(&Self) -> Result<Vec<InspectedValue>>;
    /// The page of an array that holds the element with this index, or else its last page.
    Reads ArrayPage: fn array_page(&Self, text: &str as String, index: u64) -> Result<ArrayPage>;
    Reads ReadMemory: fn read_memory(&Self, address: u64, size: usize) -> Result<Vec<u8>>;
    /// How many bytes from an address cannot be read, up to a limit.
    Reads UnreadableLength: fn unreadable_length(&Self, address: u64, limit: u64) -> u64;
    Changes WriteMemory: fn write_memory(&mut Self, address: u64, bytes: Vec<u8>) -> Result;

    // The listings of `info cuda`.

    Reads Devices: fn devices(&Self) -> Result<Vec<DeviceInfo>>;
    /// The handle and device of each context.
    Reads Contexts: fn contexts(&Self) -> Result<Vec<(u64, u32)>>;
    Reads ManagedVariables: fn managed_variables(&Self) -> Result<Vec<NamedValue>>;
    Reads RelatedLaunches: fn related_launches(&Self, relation: LaunchRelation) -> Result<Vec<LaunchSummary>>;
    Reads Streams: fn streams(&mut Self) -> Result<Vec<QueuedOperation>>;
    Prefetchable Kernels: fn kernels(&Self) -> Result<Vec<KernelState>>;
    Reads Blocks: fn blocks(&Self, filter: ThreadFilter) -> Result<Vec<ThreadRange<()>>>;
    Reads Threads: fn threads(&Self, filter: ThreadFilter) -> Result<Vec<ThreadRange<ThreadState>>>;
    Reads Warps: fn warps(&Self, filter: ThreadFilter) -> Result<Vec<WarpSummary>>;

    // The frame of a Vulkan program.

    Reads FrameListing: fn frame_listing(&mut Self) -> Result<FrameListing>;
    /// An image as a PNG file.
    Reads Picture: fn picture(&mut Self, choice: ImageChoice) -> Result<Picture>;
    Reads PixelHistory: fn pixel_history(&mut Self, choice: ImageChoice, pixel: [u32; 2]) -> Result<Vec<PixelEvent>>;

    // Expressions. A `letter` is a format of gdb's, such as the `x` of `print/x`.

    /// Checks that the text is an expression, without looking up its names.
    Reads CheckSyntax: fn check_syntax(&Self, text: &str as String) -> Result;
    /// Evaluates an expression for its assignments.
    Changes Execute: fn execute(&mut Self, text: &str as String) -> Result;
    /// Evaluates the condition of a script's `if` or `while`. It fails after Ctrl-C, so that a loop can be ended.
    Changes Test: fn test(&mut Self, condition: &str as String) -> Result<bool>;
    Reads ConvenienceVariables: fn convenience_variables(&Self) -> Result<Vec<NamedValue>>;
    Reads Extent: fn extent(&Self, text: &str as String) -> Result<MemoryExtent>;
    /// Evaluates an expression, which may assign, and adds its value to the value history.
    Changes Print: fn print(&mut Self, text: &str as String, letter: Option<char>) -> Result<PrintedValue>;
    Evaluates Evaluate: fn evaluate(&Self, text: &str as String, letter: Option<char>) -> Result<String>;
    /// Evaluates an expression in each thread of the warp in focus, or of its block.
    Reads EvaluateAcross:
    fn evaluate_across(&Self, text: &str as String, letter: Option<char>, whole_block: bool)
        -> Result<Vec<ThreadRange<ThreadValue>>>;
    /// Searches the history for what produced a value.
    Changes Why: fn why(&mut Self, text: &str as String) -> Result<Vec<Derivation>>;
    /// Formats comma-separated expressions as C's `printf` does.
    Changes Format: fn format(&Self, format: &str as String, values: &str as String) -> Result<String>;
    Reads TypeOf: fn type_of(&Self, text: &str as String, with_members: bool) -> Result<String>;
    /// The selected frame's parameters, or else its local variables.
    Prefetchable Variables: fn variables(&Self, parameters: bool) -> Result<Vec<NamedValue>>;
    Prefetchable VariableNames: fn variable_names(&Self) -> Vec<String>;
    Prefetchable RegisterNames: fn register_names(&Self) -> Result<Vec<String>>;
    /// Evaluates an expression as an address.
    Reads Address: fn address(&Self, text: &str as String) -> Result<u64>;
    /// The address and the text of each unit that could be read, and the address after them.
    Reads Examine: fn examine(&Self, address: u64, units: MemoryFormat) -> Result<(Vec<(u64, String)>, u64)>;

    // Source and instructions.

    Reads CurrentLine: fn current_line(&Self) -> Result<SourceLine>;
    /// The device functions whose names match a regular expression.
    Reads Functions: fn functions(&Self, pattern: &str as String) -> Result<Vec<CodeSite>>;
    /// The variables at a place in device code, each with its type in place of a value.
    Reads Scope: fn scope(&Self, location: LocationSpec) -> Result<Vec<NamedValue>>;
    Reads FindLine: fn find_line(&Self, location: LocationSpec) -> Result<SourceLine>;
    /// The lines of a source file, and whether the file is newer than the program.
    Reads Source: fn source(&Self, file: &str as String) -> Result<(Vec<String>, bool)>;
    Reads Disassemble: fn disassemble(&Self, location: LocationSpec, language: AssemblyLanguage) -> Result<Vec<DisassembledInstruction>>;
    /// The names of functions and files, for completion.
    Prefetchable LocationNames: fn location_names(&Self) -> Vec<String>;
}
