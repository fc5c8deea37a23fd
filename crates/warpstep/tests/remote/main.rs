//! Sessions on another machine, which is this one: reached on loopback, by ssh and by Slurm.

mod clusters;
mod confinement;
mod editor;
mod faults;
mod files;
mod link;
mod results;
mod safety;
mod signals;
mod standing;
#[path = "../support/mod.rs"]
mod support;
mod team;
mod user;
mod variables;
