//! Reads the Python frames of the calling thread.
//!
//! CUDA is mostly called without Python's global lock, and taking that here could deadlock. So this reads the
//! interpreter's structures directly, for the versions whose layouts it knows.
//!
//! Invariant: a thread's frames, and the code and names that they refer to, do not change while that thread is inside
//! the agent. Only functions that neither allocate nor count references are called, so a signal handler may use this.
#![allow(unsafe_code)]

use super::function;
use crate::process::DynamicLibrary;
use std::ffi::{CStr, c_char, c_int};
use std::io::{Cursor, Write};
use std::sync::OnceLock;
use warpstep_agent_protocol::python_stack::MAX_BYTES;

/// The offset of an object's type.
const TYPE: u64 = 8;
/// In Python 3.11, the offsets of a frame's last instruction and of a code object's first.
const LAST_INSTRUCTION: u64 = 56;
const FIRST_INSTRUCTION: u64 = 184;

/// The offsets of the fields that are read.
struct Layout {
    /// Following these from the thread's state leads to its innermost frame.
    to_frame: &'static [u64],
    code: u64,
    caller: u64,
    /// The function's name follows the file's.
    file: u64,
}

enum LineLookup {
    OfFrame(unsafe extern "C" fn(u64) -> c_int),
    OfOffset(unsafe extern "C" fn(u64, c_int) -> c_int),
}

struct Interpreter {
    layout: Layout,
    code_type: u64,
    line: LineLookup,
    is_initialised: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> u64,
    length: unsafe extern "C" fn(u64) -> isize,
    character: unsafe extern "C" fn(u64, isize) -> u32,
}

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

/// # Safety
/// The address must be that of a pointer in a live structure.
unsafe fn pointer_at(address: u64) -> u64 {
    // SAFETY: the function's contract. Python 3.14 keeps a tag in the low bits of some pointers.
    unsafe { (address as *const u64).read() & !3 }
}

impl Interpreter {
    fn find() -> Option<Interpreter> {
        // Only a build without the global lock has this, and its objects have another layout.
        if DynamicLibrary::GLOBAL.symbol(c"_Py_MergeZeroLocalRefcount").is_some() {
            return None;
        }
        // SAFETY: each function has the type that Python's headers give it.
        unsafe {
            let version = function::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion")?;
            let of_frame = |name| function(name).map(LineLookup::OfFrame);
            let newer = || of_frame(c"PyUnstable_InterpreterFrame_GetLine");
            let (to_frame, code, caller, file, line): (&[u64], _, _, _, _) =
                match CStr::from_ptr(version()).to_bytes().get(..5)? {
                    b"3.10." => (&[24], 32, 24, 104, of_frame(c"PyFrame_GetLineNumber")),
                    b"3.11." => (&[56, 8], 32, 48, 112, function(c"PyCode_Addr2Line").map(LineLookup::OfOffset)),
                    b"3.12." => (&[56, 0], 0, 8, 112, newer()),
                    b"3.13." | b"3.14." => (&[72], 0, 8, 112, newer()),
                    _ => return None,
                };
            Some(Interpreter {
                layout: Layout { to_frame, code, caller, file },
                code_type: DynamicLibrary::GLOBAL.symbol(c"PyCode_Type")?,
                line: line?,
                is_initialised: function(c"Py_IsInitialized")?,
                thread_state: function(c"PyGILState_GetThisThreadState")?,
                length: function(c"PyUnicode_GetLength")?,
                character: function(c"PyUnicode_ReadChar")?,
            })
        }
    }

    fn write_stack(&self, out: &mut impl Write) -> std::io::Result<()> {
        let Layout { to_frame, code, caller, file } = self.layout;
        // SAFETY: the module's invariant.
        unsafe {
            let thread = if (self.is_initialised)() == 0 { 0 } else { (self.thread_state)() };
            let mut frame =
                to_frame.iter().fold(thread, |at, offset| if at == 0 { 0 } else { pointer_at(at + offset) });
            while frame != 0 {
                let code = pointer_at(frame + code);
                // The interpreter puts frames without code of the program's where C calls Python.
                if code != 0 && pointer_at(code + TYPE) == self.code_type && self.line(frame, code) > 0 {
                    for text in [pointer_at(code + file), pointer_at(code + file + 8)] {
                        let characters =
                            (0..(self.length)(text)).filter_map(|at| char::from_u32((self.character)(text, at)));
                        for character in characters.chain(['\0']) {
                            out.write_all(character.encode_utf8(&mut [0; 4]).as_bytes())?;
                        }
                    }
                    write!(out, "{}\0", self.line(frame, code))?;
                }
                frame = pointer_at(frame + caller);
            }
        }
        Ok(())
    }

    /// # Safety
    /// The frame must be one of this thread's, and run that code.
    unsafe fn line(&self, frame: u64, code: u64) -> c_int {
        // SAFETY: the function's contract.
        unsafe {
            match self.line {
                LineLookup::OfFrame(line) => line(frame),
                LineLookup::OfOffset(line) => {
                    let instruction = ((frame + LAST_INSTRUCTION) as *const u64).read();
                    line(code, instruction.wrapping_sub(code + FIRST_INSTRUCTION) as c_int)
                }
            }
        }
    }
}

/// Call this once, as the process starts.
pub fn find_interpreter() {
    Interpreter::find().into_iter().for_each(|interpreter| _ = INTERPRETER.set(interpreter));
}

/// Calls `visit` with this thread's Python frames, in the form that `python_stack::splice` takes.
pub fn with_stack<T>(visit: impl FnOnce(&[u8]) -> T) -> T {
    let Some(interpreter) = INTERPRETER.get() else { return visit(&[]) };
    let mut buffer = [0; MAX_BYTES];
    let mut out = Cursor::new(&mut buffer[..]);
    // A stack that does not fit loses its outer frames.
    let _ = interpreter.write_stack(&mut out);
    let size = out.position() as usize;
    let ends = buffer[..size].iter().enumerate().filter(|&(_, &byte)| byte == 0).map(|(at, _)| at + 1);
    let whole = ends.skip(2).step_by(3).last().unwrap_or(0);
    visit(&buffer[..whole])
}
