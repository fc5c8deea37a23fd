//! Names the process whose work a GPU holds, where a program has several.

use serde::{Deserialize, Serialize};

/// The variables in which torchrun, Open MPI, PMIx, MPICH and Slurm give a process its rank. A launcher that runs inside
/// another one comes before it.
const RANK_VARIABLES: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
/// The same launchers' variables for the number of ranks.
const SIZE_VARIABLES: [&str; 4] = ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuProcess {
    pub pid: u32,
    pub rank: Option<u32>,
    /// How many ranks its job has.
    pub ranks: Option<u32>,
}

impl GpuProcess {
    /// Reads the rank from the environment that a process on this machine was started with.
    pub fn of(pid: u32) -> GpuProcess {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let environment = String::from_utf8_lossy(&environment);
        let value = |name: &str| {
            environment.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
        };
        GpuProcess {
            pid,
            rank: RANK_VARIABLES.into_iter().find_map(value),
            ranks: SIZE_VARIABLES.into_iter().find_map(value),
        }
    }
}

impl std::fmt::Display for GpuProcess {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "process {}", self.pid)?;
        self.rank.map_or(Ok(()), |rank| write!(formatter, ", rank {rank}"))
    }
}
