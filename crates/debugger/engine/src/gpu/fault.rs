//! Turns a GPU's fault into the report that the user reads.

use super::GpuView;
use crate::error::Result;
use warpstep_gpu_interface::{Fault, FaultCause, FindingSide, Lane, Mask, Pc, StuckThreads, WaitReason};
use warpstep_protocol::FaultReport;
use warpstep_symbols::words::{counted, describe_access, describe_position, source_stack};

/// A deadlock's report names at most this many of the places at which threads wait.
const MAX_PLACES: usize = 8;

/// Returns a phrase such as "32 threads waiting at barrier 0".
fn describe_wait(stuck: &StuckThreads) -> String {
    let activity = match stuck.waits_for {
        None => "spinning".into(),
        Some(WaitReason::Barrier(id)) => format!("waiting at barrier {id}"),
        Some(WaitReason::Lanes) => "waiting for other lanes".into(),
    };
    format!("{} {activity}", counted(stuck.threads, "thread"))
}

impl GpuView<'_> {
    pub fn describe_fault(self, fault: &Fault) -> Result<FaultReport> {
        let gpu = self.gpu()?;
        let of_access = |access| vec![describe_access(access), describe_position(access)];
        let (title, details) = match &fault.cause {
            FaultCause::IllegalAddress(access) => ("illegal address", of_access(access)),
            FaultCause::Misaligned(access) => ("misaligned address", of_access(access)),
            FaultCause::WrongSpace(access) => ("access that this address space does not allow", of_access(access)),
            FaultCause::BadFree(address) => {
                ("invalid free", vec![format!("{address:#x} is not a live block from malloc")])
            }
            FaultCause::BadOperand(reason) => ("illegal instruction", vec![reason.to_string()]),
            FaultCause::ExitedBlock { rank } => (
                "access to the shared memory of a block that has exited",
                vec![format!("the block has rank {rank} in the cluster")],
            ),
            FaultCause::BadTexture(handle) => {
                ("invalid texture", vec![format!("{handle:#x} is not a live texture or surface object")])
            }
            FaultCause::BadTarget(target) => {
                ("invalid target", vec![format!("{target:#x} names no function, branch target or barrier")])
            }
            FaultCause::Assert { condition } => {
                ("failed assertion", condition.iter().map(|text| format!("`{text}` is false")).collect())
            }
            FaultCause::Exception { name, instruction, lanes } => {
                (name.as_str(), self.describe_exception(fault.lane, *instruction, *lanes))
            }
            FaultCause::Trap => ("trap", Vec::new()),
            FaultCause::StackOverflow { calls, limit } => {
                let advice = "cudaDeviceSetLimit(cudaLimitStackSize, …) raises the limit for recursion";
                (
                    "stack overflow",
                    vec![
                        format!("at a depth of {}, the stack passes {limit} bytes", counted(*calls as u64, "call")),
                        advice.into(),
                    ],
                )
            }
            FaultCause::Deadlock(places) => ("deadlock", self.describe_deadlock(places)),
            FaultCause::Unsupported(what) => ("unsupported code", vec![format!("the virtual GPU cannot run {what}")]),
        };
        let faulting_thread = fault.lane.and_then(|lane| {
            let kernel = self
                .code
                .frames(gpu.launch(lane.warp)?.entry)
                .pop()
                .map_or("??".into(), |frame| frame.function.to_string());
            Some((kernel, gpu.coordinates(lane)?))
        });
        let side = |what: String, lane: Lane| FindingSide {
            what,
            launch: gpu.launch(lane.warp).map(|launch| launch.number),
            thread: gpu.coordinates(lane),
            stack: source_stack(&self.code.loaded, &gpu.call_stack(lane)),
        };
        let sides = match &fault.cause {
            FaultCause::Deadlock(places) => {
                places.iter().take(MAX_PLACES).map(|stuck| side(describe_wait(stuck), stuck.example)).collect()
            }
            _ => fault.lane.map(|lane| side(title.into(), lane)).into_iter().collect(),
        };
        Ok(FaultReport { title: title.into(), cause: fault.cause.clone(), faulting_thread, details, sides })
    }

    fn describe_exception(self, lane: Option<Lane>, instruction: Option<Pc>, lanes: Mask) -> Vec<String> {
        let current_pc = lane.and_then(|lane| self.gpu().ok()?.pc(lane));
        let mut details = vec![match instruction.and_then(|pc| self.code.user_site_in(&[pc])) {
            Some(site) if site.line.is_some() => format!("caused by the instruction at {} in {site}", site.pc),
            Some(site) => format!("caused by the instruction in {site}"),
            None => "imprecise: the GPU does not say which instruction caused it".into(),
        }];
        match current_pc {
            None => details.push("imprecise: the thread had exited before the GPU noticed".into()),
            Some(_) if instruction.is_some() && current_pc != instruction => details
                .push("imprecise: the thread ran on before the GPU noticed, and values are as they are now".into()),
            Some(_) => {}
        }
        if lanes.count_ones() > 1 {
            details.push(format!(
                "imprecise: any of {} threads of this warp may be at fault; --target virtual names the one",
                lanes.count_ones()
            ));
        }
        details
    }

    fn describe_deadlock(self, places: &[StuckThreads]) -> Vec<String> {
        let Ok(gpu) = self.gpu() else { return Vec::new() };
        let describe = |stuck: &StuckThreads| {
            let site = self.code.user_site_in(&gpu.call_stack(stuck.example))?;
            let first = gpu.coordinates(stuck.example)?;
            Some(format!("{} in {site}, such as {first}", describe_wait(stuck)))
        };
        let more = places
            .len()
            .checked_sub(MAX_PLACES + 1)
            .map(|more| format!("and {}", counted(more as u64 + 1, "other place")));
        places.iter().take(MAX_PLACES).filter_map(describe).chain(more).collect()
    }
}
