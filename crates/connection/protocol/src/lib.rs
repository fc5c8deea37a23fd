//! The interface between a front end (the prompt, the DAP server) and a debugging session.
//!
//! A front end calls the methods of [`Debugger`], which take and return only plain data. When the session is in another
//! process, each call travels as a [`Request`] and its [`Reply`], from a [`Client`] to a [`SessionServer`] over any
//! byte stream. This crate knows neither the engine nor the operating system.
//!
//! Internal to warpstep: no interface here is stable, and both ends of a connection come from one version.

mod client;
mod data;
mod debugger;
mod error;
pub mod framing;
mod interrupt;
mod message;
mod prefetch;
mod restore;
mod server;
#[cfg(test)]
mod tests;

pub use client::{Client, WaitState};
pub use data::*;
pub use debugger::{Debugger, Reply, Request, RequestEffect, RequestHandler, dispatch};
pub use error::{Error, Result};
pub use interrupt::InterruptFlags;
pub use message::{Connection, FrontEndMessage, Interrupt, SessionMessage};
pub use server::{SessionServer, event_sender};
pub use warpstep_gpu_interface::brief_name;
