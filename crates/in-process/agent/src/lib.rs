//! The agent is the library that warpstep preloads into the user's program. Each module uses only those in later rows.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`startup`] | looks at each file as it is loaded, and redirects its CUDA functions |
//! | [`virtual_device`] | implements the CUDA runtime and driver APIs on the virtual GPU |
//! | [`hardware`] | prepares a real GPU's driver for debugging, and captures or times its launches |
//! | [`timeline`] | writes a profile's timeline, on either GPU |
//! | [`cuda`] | reads what programs pass to CUDA on either GPU: module images and kernel arguments |
//! | [`python`] | reads Python's stack, and loads warpstep's Python package into the interpreter |
//! | [`interpose`] | finds and replaces functions in loaded files |
//! | [`process`] | the program's memory, its C library, and the connection to warpstep |
//!
//! [`virtual_device`] and [`hardware`] do not use each other.
//!
//! Internal to warpstep: no interface here is stable.

mod cuda;
mod hardware;
mod interpose;
mod process;
mod python;
mod startup;
mod timeline;
mod virtual_device;
