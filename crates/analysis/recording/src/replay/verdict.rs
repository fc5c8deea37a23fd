//! Tells the user how each replayed launch compares with its recorded run.
//!
//! In a recording of snapshots, memory that differs is then set to the recorded results, so that the next launch starts
//! as it did when it was recorded.

use super::compare::{MemoryDifferences, changed_runs, complement, intersect};
use super::{RecordingReplay, command, restore};
use crate::file::{RecordedLaunch, Result};
use warpstep_agent_protocol::{CudaError, DeviceCommand, LaunchEnding};
use warpstep_gpu_interface::Extent;
use warpstep_ptx::Symbol;
use warpstep_symbols::demangle;
use warpstep_symbols::words::{counted, describe_extent};
use warpstep_virtual_gpu::{Machine, PAGE, ReplayStep};

const MAX_LISTED_LAUNCHES: u64 = 10;
/// Values that are further apart than this as doubles are unlikely to be doubles that were rounded differently.
const MAX_DOUBLE_ULPS: u64 = 1 << 24;

#[derive(Default)]
pub struct ReplayCounts {
    replayed: u64,
    equal: u64,
    different: u64,
    /// Whether a log's replay has differed from the recorded run. Later launches of that process then prove nothing.
    pub has_diverged: bool,
}

/// The number, from 1, of the first argument that points into an allocation.
fn argument_for(extent: &Extent, launch: &RecordedLaunch, machine: &Machine) -> Option<usize> {
    let code = machine.ptx_module(launch.module)?.0;
    let Symbol::Function(kernel) = code.find(&launch.kernel)? else { return None };
    let points = |&word: &[u8; 8]| u64::from_le_bytes(word).wrapping_sub(extent.start) < extent.size;
    let offset = 8 * launch.arguments.as_chunks().0.iter().position(points)? as u64;
    Some(code.functions[kernel].parameter_layout().0.partition_point(|&start| start <= offset))
}

fn describe(differences: &MemoryDifferences, launch: &RecordedLaunch, machine: &Machine) -> Option<String> {
    let MemoryDifferences { words, floats, doubles, .. } = differences;
    let (address, recorded, replayed) = differences.first?;
    let place = machine.memory.nearest(address, !0).filter(|extent| extent.start <= address).map(|extent| {
        let argument = argument_for(&extent, launch, machine).map(|number| format!(" (argument {number})"));
        format!(", byte {} of {}{}", address - extent.start, describe_extent(&extent), argument.unwrap_or_default())
    });
    let word = |bits: u32| format!("{bits:#010x} ({:?})", f32::from_bits(bits));
    let mut text = format!(
        "differs in {}\n  first at {address:#x}{}: recorded {}, replayed {}\n  read as floats, by at most {:.1e} and {} ulp",
        counted(*words, "32-bit word"),
        place.unwrap_or_default(),
        word(recorded),
        word(replayed),
        floats.absolute,
        floats.ulps
    );
    if doubles.ulps < MAX_DOUBLE_ULPS {
        text += &format!("; as doubles, by at most {:.1e} and {} ulp", doubles.absolute, doubles.ulps);
    }
    Some(text)
}

impl RecordingReplay {
    fn compare_memory(&mut self, launch: &RecordedLaunch, machine: &Machine) -> Result<MemoryDifferences> {
        let mut differences = MemoryDifferences::default();
        let mut results = std::mem::take(&mut self.results);
        let is_snapshots = self.recording.header.is_snapshots;
        let mut expect = |address: u64, recorded: &[u8]| {
            let mut replayed = vec![0; recorded.len()];
            machine.memory.read(address, &mut replayed);
            if replayed != recorded {
                differences.add(address, recorded, &replayed);
                let runs = changed_runs(&replayed, recorded).filter(|_| is_snapshots);
                self.cues.extend(runs.map(|run| restore(address + run.start as u64, recorded[run].into())));
            }
        };
        results.sort_by_key(|&(address, _)| address);
        for (address, chunk) in &results {
            expect(*address, &self.recording.chunk_bytes(chunk)?);
        }
        let unchanged = complement(results.iter().map(|(address, chunk)| *address..address + chunk.size()));
        let everything = complement(std::iter::empty());
        for (page, old) in machine.memory.take_changes() {
            let old = old.as_deref().unwrap_or(&[0; PAGE as usize]);
            let known = intersect(page..page + PAGE, if is_snapshots { &launch.captured } else { &everything });
            for part in known.flat_map(|part| intersect(part, &unchanged)) {
                expect(part.start, &old[(part.start - page) as usize..(part.end - page) as usize]);
            }
        }
        Ok(differences)
    }

    pub(super) fn compare_launch(&mut self, launch: &RecordedLaunch, machine: &Machine) -> Result {
        let header = self.recording.header.clone();
        let recorded = launch.ending;
        let replayed = machine.ending;
        let number = self.counts.replayed;
        self.counts.replayed += 1;
        let has_results = header.has_results && recorded == LaunchEnding::Finished;
        let differences = match has_results && machine.memory.tracks_changes() && !self.counts.has_diverged {
            true => Some(self.compare_memory(launch, machine)?),
            false => None,
        };
        self.results.clear();
        machine.memory.take_changes();
        self.cues.extend(
            (header.is_snapshots && replayed != LaunchEnding::Finished).then_some(command(DeviceCommand::Recover)),
        );
        if !self.reports_results || self.counts.has_diverged {
            return Ok(());
        }
        let is_overrun = replayed == LaunchEnding::Failed(CudaError::IllegalAddress as u32) && header.is_snapshots;
        let (is_equal, text) = match (recorded, differences) {
            (LaunchEnding::Unfinished, _) => {
                (None, Some(format!("{replayed}; it was still running when it was recorded")))
            }
            (LaunchEnding::Finished, _) if is_overrun => {
                let hardware = if header.is_from_hardware { "a real GPU misses most small overruns, and " } else { "" };
                let advice = "memory to which no pointer leads is recorded only with --all-memory";
                (Some(false), Some(format!("{replayed}, but finished when it was recorded\n  {hardware}{advice}")))
            }
            _ if recorded != replayed => {
                (Some(false), Some(format!("{replayed}, but {recorded} when it was recorded")))
            }
            (LaunchEnding::Failed(_), _) => (Some(true), Some(format!("{replayed}, as it did when it was recorded"))),
            (_, Some(differences)) => (Some(differences.words == 0), describe(&differences, launch, machine)),
            (_, None) => (None, None),
        };
        self.counts.equal += u64::from(is_equal == Some(true));
        self.counts.different += u64::from(is_equal == Some(false));
        self.counts.has_diverged = is_equal == Some(false) && !header.is_snapshots;
        if let Some(text) = text.filter(|_| self.counts.different <= MAX_LISTED_LAUNCHES) {
            let original_number =
                if launch.number == number { String::new() } else { format!(" (the program's {})", launch.number) };
            self.cues.push_back(ReplayStep::Notice(format!(
                "launch {number}{original_number}, of {}, {text}",
                demangle(&launch.kernel)
            )));
        }
        Ok(())
    }

    pub(super) fn summarise(&mut self) {
        let ReplayCounts { replayed, equal, different, .. } = self.counts;
        self.exit = Some((different > 0).into());
        if !self.reports_results {
            return;
        }
        let gpu = self.recording.gpu.as_deref().unwrap_or("virtual GPU");
        let all = crate::launch_count_text(replayed);
        let not_compared = replayed - equal - different;
        let mut text = match (equal, different) {
            (0, 0) => format!("replayed {all}, with no recorded results to compare"),
            (_, 0) => format!("replayed {all}: the results equal those recorded on the {gpu}"),
            _ => format!("replayed {all}: the results of {different} differ from those recorded on the {gpu}"),
        };
        if not_compared > 0 && not_compared < replayed {
            text += &format!(" ({not_compared} not compared)");
        }
        let notes = self.recording.notes.iter().filter(|_| different > 0);
        self.cues.extend(notes.cloned().chain([text]).map(ReplayStep::Notice));
    }
}
