//! Tests of `--remote` and `--via`. The "other machine" is this one, reached on loopback, by ssh or by Slurm.

mod clusters;
mod confinement;
mod editor;
mod files;
mod many_users;
mod outages;
mod proxy;
mod refusals;
mod results;
mod signals;
#[path = "../support/mod.rs"]
mod support;
mod test_monitor;
mod user;
mod variables;
