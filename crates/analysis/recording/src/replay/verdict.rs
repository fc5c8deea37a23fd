//! Says how each launch compares with its recorded run. Snapshots are then given the recorded results, so that the next
//! launch starts as it did.

use super::compare::{Differences, changed_runs, complement, inside};
use super::{Replay, command, restore};
use crate::file::{Launch, Result};
use warpstep_agent_protocol::{Command, Ending, Status};
use warpstep_gpu_interface::Extent;
use warpstep_ptx::Symbol;
use warpstep_symbols::plain_name;
use warpstep_symbols::words::{counted, describe_extent};
use warpstep_virtual_gpu::{Cue, Machine, PAGE};

const MAX_LISTED: u64 = 10;
/// Words that are further apart as doubles are unlikely to be doubles that were rounded differently.
const NEAR_DOUBLES: u64 = 1 << 24;

#[derive(Default)]
pub struct Tally {
    replayed: u64,
    equal: u64,
    different: u64,
    /// A log has gone another way, so what follows in this process proves nothing.
    pub has_strayed: bool,
}

/// The number, from 1, of the first argument that points into an allocation.
fn argument_for(extent: &Extent, launch: &Launch, machine: &Machine) -> Option<usize> {
    let code = machine.module(launch.module)?.0;
    let Symbol::Function(kernel) = code.find(&launch.kernel)? else { return None };
    let points = |&word: &[u8; 8]| u64::from_le_bytes(word).wrapping_sub(extent.start) < extent.size;
    let offset = 8 * launch.arguments.as_chunks().0.iter().position(points)? as u64;
    Some(code.functions[kernel].parameter_layout().0.partition_point(|&start| start <= offset))
}

fn describe(differences: &Differences, launch: &Launch, machine: &Machine) -> Option<String> {
    let Differences { words, floats, doubles, .. } = differences;
    let (address, recorded, ours) = differences.first?;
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
        word(ours),
        floats.absolute,
        floats.ulps
    );
    if doubles.ulps < NEAR_DOUBLES {
        text += &format!("; as doubles, by at most {:.1e} and {} ulp", doubles.absolute, doubles.ulps);
    }
    Some(text)
}

impl Replay {
    fn compare(&mut self, launch: &Launch, machine: &Machine) -> Result<Differences> {
        let mut differences = Differences::default();
        let mut results = std::mem::take(&mut self.results);
        let is_snapshots = self.recording.header.is_snapshots;
        let mut expect = |address: u64, recorded: &[u8]| {
            let mut ours = vec![0; recorded.len()];
            machine.memory.read(address, &mut ours);
            if ours != recorded {
                differences.add(address, recorded, &ours);
                let runs = changed_runs(&ours, recorded).filter(|_| is_snapshots);
                self.cues.extend(runs.map(|run| restore(address + run.start as u64, recorded[run].into())));
            }
        };
        results.sort_by_key(|&(address, _)| address);
        for (address, piece) in &results {
            expect(*address, &self.recording.bytes(piece)?);
        }
        let unchanged = complement(results.iter().map(|(address, piece)| *address..address + piece.size()));
        let everything = complement(std::iter::empty());
        for (page, old) in machine.memory.take_changes() {
            let old = old.as_deref().unwrap_or(&[0; PAGE as usize]);
            let known = inside(page..page + PAGE, if is_snapshots { &launch.captured } else { &everything });
            for part in known.flat_map(|part| inside(part, &unchanged)) {
                expect(part.start, &old[(part.start - page) as usize..(part.end - page) as usize]);
            }
        }
        Ok(differences)
    }

    pub(super) fn judge(&mut self, launch: &Launch, machine: &Machine) -> Result {
        let header = self.recording.header.clone();
        let recorded = launch.ending;
        let ours = machine.ending;
        let number = self.tally.replayed;
        self.tally.replayed += 1;
        let has_results = header.has_results && recorded == Ending::Finished;
        let differences = match has_results && machine.memory.tracks_changes() && !self.tally.has_strayed {
            true => Some(self.compare(launch, machine)?),
            false => None,
        };
        self.results.clear();
        machine.memory.take_changes();
        self.cues.extend((header.is_snapshots && ours != Ending::Finished).then_some(command(Command::Recover)));
        if !self.judges || self.tally.has_strayed {
            return Ok(());
        }
        let is_overrun = ours == Ending::Failed(Status::IllegalAddress as u32) && header.is_snapshots;
        let (is_equal, text) = match (recorded, differences) {
            (Ending::Unfinished, _) => (None, Some(format!("{ours}; it was still running when it was recorded"))),
            (Ending::Finished, _) if is_overrun => {
                let hardware = if header.is_from_hardware { "a real GPU misses most small overruns, and " } else { "" };
                let advice = "memory to which no pointer leads is recorded only with --all-memory";
                (Some(false), Some(format!("{ours}, but finished when it was recorded\n  {hardware}{advice}")))
            }
            _ if recorded != ours => (Some(false), Some(format!("{ours}, but {recorded} when it was recorded"))),
            (Ending::Failed(_), _) => (Some(true), Some(format!("{ours}, as it did when it was recorded"))),
            (_, Some(differences)) => (Some(differences.words == 0), describe(&differences, launch, machine)),
            (_, None) => (None, None),
        };
        self.tally.equal += u64::from(is_equal == Some(true));
        self.tally.different += u64::from(is_equal == Some(false));
        self.tally.has_strayed = is_equal == Some(false) && !header.is_snapshots;
        if let Some(text) = text.filter(|_| self.tally.different <= MAX_LISTED) {
            let was =
                if launch.number == number { String::new() } else { format!(" (the program's {})", launch.number) };
            self.cues
                .push_back(Cue::Notice(format!("launch {number}{was}, of {}, {text}", plain_name(&launch.kernel))));
        }
        Ok(())
    }

    pub(super) fn conclude(&mut self) {
        let Tally { replayed, equal, different, .. } = self.tally;
        self.exit = Some((different > 0).into());
        if !self.judges {
            return;
        }
        let place = self.recording.gpu.as_deref().unwrap_or("virtual GPU");
        let all = crate::launches(replayed);
        let unjudged = replayed - equal - different;
        let mut text = match (equal, different) {
            (0, 0) => format!("replayed {all}, with no recorded results to compare"),
            (_, 0) => format!("replayed {all}: the results equal those recorded on the {place}"),
            _ => format!("replayed {all}: the results of {different} differ from those recorded on the {place}"),
        };
        if unjudged > 0 && unjudged < replayed {
            text += &format!(" ({unjudged} not compared)");
        }
        let notes = self.recording.notes.iter().filter(|_| different > 0);
        self.cues.extend(notes.cloned().chain([text]).map(Cue::Notice));
    }
}
