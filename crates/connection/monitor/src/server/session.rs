//! One session on the server: receives files, waits for a GPU, runs the job, and sends its results.
//!
//! Closing the session's link ends it, at whatever stage it is.

use super::chunk_cache::{FileManifest, disk_limit_message, disk_use};
use super::listing::FolderListing;
use super::registry::{ALL_GPUS, Registration, SessionRecord, SessionStage, VIRTUAL_GPU, kept_folders, records};
use super::sandbox::{Isolation, Sandbox};
use super::supervisor::descendants;
use super::{MonitorLimits, ServerLink, StateDirectory, TicketRights, job, results};
use crate::protocol::{GpuRequest, JobSpec, ServerMessage};
use crate::{POLL_INTERVAL, paths};
use anyhow::{Context, Result, bail, ensure};
use indicatif::DecimalBytes;
use rustix::process::Pid;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

const LIMIT_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const DISK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a session that has ended may take to give up its share of the disk.
const WIND_DOWN_TIME: Duration = Duration::from_secs(3);
const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

pub struct ServerSession<'a> {
    pub link: ServerLink,
    pub state: &'a StateDirectory,
    pub limits: MonitorLimits,
    pub user: String,
    /// The token is checked again and again, so that revoking it ends the session.
    pub token: Option<String>,
    pub isolation: &'a Isolation,
    /// The size of a recovered folder at the start. It does not count towards the disk limit, which it may have
    /// exceeded.
    pub recovered_bytes: AtomicU64,
}

/// Shortens text from a client and removes control characters, since other users see it on their terminals.
fn printable(text: &str) -> String {
    text.chars().filter(|character| !character.is_control()).take(100).collect()
}

/// The GPUs that the job will use. A scheduler's choice, in the monitor's own variable, overrides the user's.
fn choose_gpus(spec: &mut JobSpec) -> Vec<String> {
    let scheduler_choice = std::env::var_os(VISIBLE_DEVICES);
    spec.environment.retain(|(name, _)| name.0 != VISIBLE_DEVICES || scheduler_choice.is_none());
    let list = scheduler_choice.or(spec
        .environment
        .iter()
        .rfind(|(name, _)| name.0 == VISIBLE_DEVICES)
        .map(|(_, value)| value.0.clone()));
    let list = list.map_or(ALL_GPUS.into(), |list| printable(&list.to_string_lossy()));
    let has_device = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|path| Path::new(path).exists());
    let is_real = spec.gpu == GpuRequest::RealIfAny && has_device && !["", "-1"].contains(&list.as_str());
    if is_real { &list } else { VIRTUAL_GPU }.split(',').map(|gpu| gpu.trim().into()).collect()
}

impl ServerSession<'_> {
    pub fn serve(&self) {
        match Registration::register(&self.state.0, &self.user) {
            Ok(registration) => std::thread::scope(|scope| {
                scope.spawn(|| self.enforce_limits(&registration).map_err(|error| self.link.close(error)));
                self.run(&registration).unwrap_or_else(|error| self.link.close(error));
            }),
            Err(error) => self.link.close(error),
        }
    }

    fn run(&self, registration: &Registration) -> Result<()> {
        let link = &self.link;
        let limit = self.limits.disk;
        let (mut manifest, mut spec, output_layout) = FileManifest::receive(link, limit)?;
        for name in spec.wanted.fetches.iter().chain(&spec.wanted.outputs) {
            paths::relative_name(name.as_ref())?;
        }
        if let Some(pid) = spec.attaches_to {
            self.check_may_attach(pid)?;
        }
        self.wait_for_disk(registration, spec.recovers.as_deref(), manifest.bytes)?;
        let gpus = choose_gpus(&mut spec);
        registration.update(|record, _| {
            record.title = printable(&spec.title);
            record.gpus = gpus;
            record.is_exclusive = spec.is_exclusive;
        })?;

        let work = registration.work();
        std::fs::create_dir_all(&work)?;
        let recovered = FolderListing::take(&work);
        manifest.leave_out_existing(&work);
        manifest.fetch_and_assemble(link, &self.state.0.join("cache"), &self.user, &work, limit)?;
        for name in &spec.wanted.outputs {
            paths::join_inside(&work, name)?.parent().map(std::fs::create_dir_all).transpose()?;
        }
        let baseline = FolderListing::take(&work).without(&recovered);
        registration.save_baseline(&baseline)?;

        self.wait_for_gpu(registration)?;
        let sandbox = self.sandbox(registration, &spec)?;
        let (exit, answers) = job::run(link, &spec, output_layout, registration, sandbox)?;
        registration.update(|record, _| record.stage = SessionStage::Returning)?;
        let delivered = results::send(link, &work, &baseline, &spec.wanted, &answers)?;
        let keeps_folder = baseline.prune(&work, |path| delivered.contains(path));
        if let Some(kept) = registration.keep_temporary() {
            link.send(ServerMessage::KeptTemporary(kept.display().to_string()))?;
        }
        link.send(ServerMessage::Ended { exit, keeps_folder })
    }

    /// The rights of the session's ticket, or `None` if it has no ticket or that has been revoked.
    fn rights(&self) -> Option<TicketRights> {
        self.state.rights(&self.user, self.token.as_ref()?)
    }

    fn check_may_attach(&self, pid: u32) -> Result<()> {
        if let Isolation::Trusted = self.isolation {
            return Ok(());
        }
        let user = &self.user;
        ensure!(
            self.rights().is_some_and(|rights| rights.may_attach),
            "this ticket may not attach to processes; `warpstep monitor invite {user} --attach` makes one that may"
        );
        ensure!(pid != std::process::id(), "process {pid} is the monitor");
        let owns_process = |record: &SessionRecord| {
            let supervisor = record.supervisor.and_then(Pid::from_raw);
            let processes = supervisor.into_iter().chain(supervisor.into_iter().flat_map(descendants));
            processes.map(|process| process.as_raw_nonzero().get() as u32).any(|process| process == pid)
        };
        match records(&self.state.0)?.iter().find(|record| record.user != *user && owns_process(record)) {
            Some(other) => bail!("process {pid} belongs to a session of {}", other.user),
            None => Ok(()),
        }
    }

    /// Landlock lets no confined process trace one outside, so a job that attaches is not confined.
    fn sandbox(&self, registration: &Registration, spec: &JobSpec) -> Result<Option<Sandbox>> {
        match self.isolation {
            Isolation::Confined(policy) if spec.attaches_to.is_none() => {
                Ok(Some(policy.sandbox(&registration.work(), &self.state.home(&self.user)?, &registration.temporary())))
            }
            _ => Ok(None),
        }
    }

    /// Reserves disk space. A client learns that its session has ended just before the session's record goes, so its next
    /// session waits a moment before it is refused.
    fn wait_for_disk(&self, registration: &Registration, recovers: Option<&str>, bytes: u64) -> Result<()> {
        let limit = self.limits.disk;
        let began = Instant::now();
        loop {
            let has_room = registration.update(|record, others| {
                let has_room = others.iter().map(|other| other.bytes).sum::<u64>() + bytes <= limit;
                record.bytes = if has_room { bytes } else { 0 };
                has_room
            })?;
            if has_room {
                return self.choose_folder(registration, recovers);
            }
            ensure!(began.elapsed() < WIND_DOWN_TIME, disk_limit_message(limit));
            ensure!(!self.link.is_closed_within(POLL_INTERVAL), "the host has left");
        }
    }

    /// Takes over a kept folder, or makes sure that there is room for another. None is ever deleted to make room.
    fn choose_folder(&self, registration: &Registration, recovers: Option<&str>) -> Result<()> {
        let (recovered, others) = registration.update(|record, live| {
            let kept = kept_folders(&self.state.0, &self.user, live);
            let (recovered, others): (Vec<_>, Vec<_>) = kept
                .into_iter()
                .partition(|folder| recovers.is_some_and(|name| folder.file_name() == Some(name.as_ref())));
            record.recovers = recovers.filter(|_| !recovered.is_empty()).map(String::from);
            (recovered, others)
        })?;
        let names: Vec<_> = others.iter().filter_map(|folder| folder.file_name()?.to_str()).collect();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        if let Some(name) = recovers {
            let folder = recovered.first().with_context(|| format!("no folder {name} is kept; yours are: {names}"))?;
            self.recovered_bytes.store(disk_use(folder), SeqCst);
            return Ok(());
        }
        // The largest is left out, or one run that met the limit would block all that follow.
        let sizes: Vec<_> = others.iter().map(|folder| disk_use(folder)).collect();
        ensure!(
            sizes.iter().sum::<u64>() - sizes.iter().max().unwrap_or(&0) <= self.limits.disk,
            "the folders that your earlier sessions left pass the monitor's limit of {}: {names}. \
            A run with `--recover NAME` can fetch or delete the files of one",
            DecimalBytes(self.limits.disk)
        );
        Ok(())
    }

    fn wait_for_gpu(&self, registration: &Registration) -> Result<()> {
        let since = SystemTime::now();
        let mut last_notice = String::new();
        loop {
            let (position, ahead) = registration.update(|record, others| {
                record.stage = SessionStage::Waiting { since };
                let ahead: Vec<SessionRecord> =
                    others.iter().filter(|other| record.must_wait_for(other)).cloned().collect();
                if ahead.is_empty() {
                    record.stage = SessionStage::Running;
                }
                (record.position_in_queue(others), ahead)
            })?;
            let names: Vec<_> = ahead.iter().map(|other| format!("{} ({})", other.user, other.title)).collect();
            let text = format!("waiting for the GPU, number {position} in the queue, behind {}", names.join(", "));
            if ahead.is_empty() {
                return Ok(());
            } else if text != last_notice {
                last_notice = text;
                self.link.send(ServerMessage::Notice(last_notice.clone()))?;
            }
            ensure!(!self.link.is_closed_within(2 * POLL_INTERVAL), "the host has left");
        }
    }

    /// Watches the client's absence, the ticket and the disk. Fails with the reason for which the session must end.
    fn enforce_limits(&self, registration: &Registration) -> Result<()> {
        let MonitorLimits { keep, disk } = self.limits;
        let mut last_connected = Instant::now();
        let mut next_disk_check = Instant::now();
        let mut was_connected = true;
        while !self.link.is_closed_within(LIMIT_CHECK_INTERVAL) {
            let is_connected = !self.link.is_silent();
            last_connected = if is_connected { Instant::now() } else { last_connected };
            ensure!(last_connected.elapsed() <= keep, "its host was away for more than {} s", keep.as_secs());
            if self.token.is_some() && self.rights().is_none() {
                bail!("the ticket has been revoked");
            }
            if std::mem::replace(&mut was_connected, is_connected) != is_connected || Instant::now() > next_disk_check {
                let began = Instant::now();
                let bytes = disk_use(&registration.work()) + disk_use(&registration.temporary());
                let bytes = bytes.saturating_sub(self.recovered_bytes.load(SeqCst));
                next_disk_check = Instant::now() + DISK_CHECK_INTERVAL.max(20 * began.elapsed());
                // When the disk is full the largest session is ended, unless it is already sending its files back.
                let is_over_limit = registration.update(|record, others| {
                    record.is_connected = is_connected;
                    record.bytes = if record.stage == SessionStage::Receiving { record.bytes } else { bytes };
                    let sizes = others.iter().map(|other| other.bytes);
                    let is_full = sizes.clone().sum::<u64>() + record.bytes > disk;
                    is_full && record.stage == SessionStage::Running && sizes.max() <= Some(record.bytes)
                })?;
                ensure!(!is_over_limit, disk_limit_message(disk));
            }
        }
        Ok(())
    }
}
