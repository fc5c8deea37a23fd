//! `warpstep info`: prints what a recording holds.

use super::describe_private_contents;
use crate::program::recording::{read, truncation_notice};
use crate::render::{say, table};
use anyhow::Result;
use indicatif::HumanBytes;
use std::path::Path;
use warpstep_agent_protocol::LaunchEnding;
use warpstep_gpu_interface::Dim3;
use warpstep_recording::RecordedLaunch;
use warpstep_symbols::demangle;
use warpstep_symbols::words::counted;

/// A long list shows this many launches from each end, and also those that did not finish.
const SHOWN_AT_EACH_END: usize = 15;

fn row((index, launch): (usize, &RecordedLaunch)) -> Vec<String> {
    let memory =
        launch.captured.iter().fold(0u64, |sum, range| sum.saturating_add(range.end.saturating_sub(range.start)));
    let grid = Dim3(launch.shape.grid).to_string();
    let block = Dim3(launch.shape.block).to_string();
    let kernel = demangle(&launch.kernel);
    let ending = launch.ending.to_string();
    vec![index.to_string(), launch.number.to_string(), HumanBytes(memory).to_string(), kernel, grid, block, ending]
}

pub fn show(path: &Path, all: bool) -> Result<()> {
    let recording = read(path)?;
    let header = &recording.header;
    let launches = recording.launches()?;
    let gpu = recording.gpu.as_deref().unwrap_or(if header.is_from_hardware { "real GPU" } else { "virtual GPU" });
    let ending = match recording.exit_code {
        Some(code) => format!("exited with code {code}"),
        None => truncation_notice(&recording).unwrap_or("was killed".into()),
    };
    let contents = if header.is_snapshots {
        "launches, each with the memory that it can reach"
    } else {
        "all that the program asked of the GPU"
    };
    let code = HumanBytes(recording.code_bytes());
    let data = HumanBytes(recording.data_bytes());
    let mut facts = vec![
        ("Program", shlex::try_join(header.command.iter().map(String::as_str))?),
        ("Ending", ending),
        ("GPU", gpu.into()),
        ("Holds", contents.into()),
        ("Reveals", describe_private_contents(recording.sources().count())),
        ("Format", format!("version {}, written by warpstep {}", recording.format_version(), header.warpstep)),
        ("Size", format!("{}, for {data} of distinct data", HumanBytes(path.metadata()?.len()))),
        ("Code", format!("{}, {code}", counted(recording.modules().len() as u64, "module"))),
    ];
    facts.extend(header.seed.map(|seed| ("Seed", seed.to_string())));
    facts.extend(recording.sources().map(|(path, size)| ("Source", format!("{path}, {}", HumanBytes(size)))));
    facts.extend(recording.notes.iter().map(|note| ("Note", note.clone())));
    facts.push(("Launches", launches.len().to_string()));
    facts.iter().for_each(|(name, value)| say(format_args!("{:9} {value}", format!("{name}:"))));

    let is_shown = |&(index, launch): &(usize, &RecordedLaunch)| {
        all || index < SHOWN_AT_EACH_END
            || index + SHOWN_AT_EACH_END >= launches.len()
            || launch.ending != LaunchEnding::Finished
    };
    let heading = ["Launch", "Was", "Memory", "Kernel", "Grid", "Block", "Result"].map(String::from).into();
    let mut rows: Vec<_> = [heading].into_iter().chain(launches.iter().enumerate().filter(is_shown).map(row)).collect();
    if !header.is_snapshots {
        rows.iter_mut().for_each(|row| drop(row.drain(1..3)));
    }
    if !launches.is_empty() {
        say(format_args!("\n{}", table(&rows)));
    }
    if let hidden @ 1.. = launches.len() + 1 - rows.len() {
        say(format_args!("--all lists {hidden} more."));
    }
    Ok(())
}
