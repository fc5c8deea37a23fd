//! The intermediate representation (IR) of kernels, and the description of the module that they come from.
//!
//! Everything here is plain data. A reader of a source language describes a [`Module`], and lowers each kernel to a
//! [`Program`] through a [`ProgramBuilder`]. An executor runs that program, so neither has to know of the other.
//!
//! Internal to warpstep: no interface here is stable.

mod access;
mod address;
mod asynchronous;
mod builder;
mod function;
mod layout;
mod matrix;
mod module;
mod op;
mod program;
mod text;
mod texture;

pub use access::*;
pub use address::*;
pub use asynchronous::*;
pub use builder::*;
pub use function::*;
pub use layout::*;
pub use matrix::*;
pub use module::*;
pub use op::*;
pub use program::*;
pub use text::ParseError;
pub use texture::*;
