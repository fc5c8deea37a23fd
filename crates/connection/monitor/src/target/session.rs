//! One session, from its files to its results. Closing its link ends it, at whatever stage it is.

use super::confinement::{Isolation, Sandbox};
use super::folders::Snapshot;
use super::guardian::descendants;
use super::registry::{ALL_GPUS, Record, Seat, Stage, kept_folders, records};
use super::store::{Manifest, disk_use, too_much};
use super::{Limits, Link, Rights, State, job, results};
use crate::protocol::{Gpu, Order, ToHost};
use crate::{TICK, tree};
use anyhow::{Context, Result, bail, ensure};
use indicatif::DecimalBytes;
use rustix::process::Pid;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

const WATCH: Duration = Duration::from_millis(250);
const DISK_WATCH: Duration = Duration::from_secs(1);
const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

pub struct Session<'a> {
    pub link: Link,
    pub state: &'a State,
    pub limits: Limits,
    pub person: String,
    /// Looked up again and again, so that revoking it ends the session.
    pub token: Option<String>,
    pub isolation: &'a Isolation,
    /// What a recovered folder held at the start. It does not count towards the disk limit, which it may have passed.
    pub recovered_bytes: AtomicU64,
}

/// Others see it on their terminals.
fn printable(text: &str) -> String {
    text.chars().filter(|character| !character.is_control()).take(100).collect()
}

/// A scheduler's choice of GPUs holds over the user's.
fn choose_gpus(order: &mut Order) -> Vec<String> {
    let own = std::env::var_os(VISIBLE);
    order.environment.retain(|(name, _)| name != VISIBLE || own.is_none());
    let list = own.or(order.environment.iter().rfind(|(name, _)| name == VISIBLE).map(|(_, value)| value.clone()));
    let list = list.map_or(ALL_GPUS.into(), |list| printable(&list.to_string_lossy()));
    let has_device = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|path| Path::new(path).exists());
    let is_real = order.gpu == Gpu::RealIfAny && has_device && !["", "-1"].contains(&list.as_str());
    if is_real { &list } else { "virtual" }.split(',').map(|gpu| gpu.trim().into()).collect()
}

impl Session<'_> {
    pub fn serve(&self) {
        match Seat::take(&self.state.0, &self.person) {
            Ok(seat) => std::thread::scope(|scope| {
                scope.spawn(|| self.watch(&seat).map_err(|error| self.link.close(error)));
                self.work(&seat).unwrap_or_else(|error| self.link.close(error));
            }),
            Err(error) => self.link.close(error),
        }
    }

    fn work(&self, seat: &Seat) -> Result<()> {
        let link = &self.link;
        let limit = self.limits.disk;
        let (mut manifest, mut order, outlets) = Manifest::receive(link, limit)?;
        for name in order.wanted.fetches.iter().chain(&order.wanted.outputs) {
            tree::plain(name.as_ref())?;
        }
        if let Some(pid) = order.attaches_to {
            self.allow_attaching(pid)?;
        }
        self.choose_folder(seat, order.recovers.as_deref())?;
        let gpus = choose_gpus(&mut order);
        seat.update(|own, others| {
            ensure!(others.iter().map(|other| other.bytes).sum::<u64>() + manifest.bytes <= limit, too_much(limit));
            own.title = printable(&order.title);
            own.gpus = gpus;
            own.is_exclusive = order.is_exclusive;
            own.bytes = manifest.bytes;
            Ok(())
        })??;

        let work = seat.work();
        std::fs::create_dir_all(&work)?;
        let recovered = Snapshot::take(&work);
        manifest.leave_out_existing(&work);
        manifest.place(link, &self.state.0.join("cache"), &self.person, &work, limit)?;
        for name in &order.wanted.outputs {
            tree::within(&work, name)?.parent().map(std::fs::create_dir_all).transpose()?;
        }
        let baseline = Snapshot::take(&work).without(&recovered);
        seat.save_baseline(&baseline)?;

        self.queue(seat)?;
        let sandbox = self.sandbox(seat, &order)?;
        let (exit, answers) = job::run(link, &order, outlets, seat, sandbox)?;
        seat.update(|own, _| own.stage = Stage::Returning)?;
        let delivered = results::send(link, &work, &baseline, &order.wanted, &answers)?;
        let keeps_folder = baseline.prune(&work, |path| delivered.contains(path));
        if let Some(kept) = seat.keep_temporary() {
            link.send(ToHost::KeptTemporary(kept.display().to_string()))?;
        }
        link.send(ToHost::Ended { exit, keeps_folder })
    }

    /// The rights of the session's ticket. `None` if it has no ticket, or that is no longer valid.
    fn rights(&self) -> Option<Rights> {
        self.state.rights(&self.person, self.token.as_ref()?)
    }

    fn allow_attaching(&self, pid: u32) -> Result<()> {
        if let Isolation::Trusted = self.isolation {
            return Ok(());
        }
        let person = &self.person;
        ensure!(
            self.rights().is_some_and(|rights| rights.may_attach),
            "this ticket may not attach to processes; `warpstep monitor invite {person} --attach` makes one that may"
        );
        ensure!(pid != std::process::id(), "process {pid} is the monitor");
        let holds_it = |record: &Record| {
            let guardian = record.guardian.and_then(Pid::from_raw);
            let family = guardian.into_iter().chain(guardian.into_iter().flat_map(descendants));
            family.map(|member| member.as_raw_nonzero().get() as u32).any(|member| member == pid)
        };
        match records(&self.state.0)?.iter().find(|record| record.person != *person && holds_it(record)) {
            Some(other) => bail!("process {pid} belongs to a session of {}", other.person),
            None => Ok(()),
        }
    }

    /// Landlock lets no confined process trace one outside, so a job that attaches is not confined.
    fn sandbox(&self, seat: &Seat, order: &Order) -> Result<Option<Sandbox>> {
        match self.isolation {
            Isolation::Confined(policy) if order.attaches_to.is_none() => {
                Ok(Some(policy.sandbox(&seat.work(), &self.state.home(&self.person)?, &seat.temporary())))
            }
            _ => Ok(None),
        }
    }

    /// Takes over a kept folder, or makes sure that there is room for another. None is ever deleted to make room.
    fn choose_folder(&self, seat: &Seat, recovers: Option<&str>) -> Result<()> {
        let (recovered, others) = seat.update(|own, live| {
            let kept = kept_folders(&self.state.0, &self.person, live);
            let (recovered, others): (Vec<_>, Vec<_>) = kept
                .into_iter()
                .partition(|folder| recovers.is_some_and(|name| folder.file_name() == Some(name.as_ref())));
            own.recovers = recovers.filter(|_| !recovered.is_empty()).map(String::from);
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

    fn queue(&self, seat: &Seat) -> Result<()> {
        let since = SystemTime::now();
        let mut told = String::new();
        loop {
            let (place, ahead) = seat.update(|own, others| {
                own.stage = Stage::Waiting { since };
                let ahead: Vec<Record> = others.iter().filter(|other| own.is_behind(other)).cloned().collect();
                if ahead.is_empty() {
                    own.stage = Stage::Running;
                }
                (own.place_in_queue(others), ahead)
            })?;
            let names: Vec<_> = ahead.iter().map(|other| format!("{} ({})", other.person, other.title)).collect();
            let text = format!("waiting for the GPU, number {place} in the queue, behind {}", names.join(", "));
            if ahead.is_empty() {
                return Ok(());
            } else if text != told {
                told = text;
                self.link.send(ToHost::Notice(told.clone()))?;
            }
            ensure!(!self.link.is_closed_within(2 * TICK), "the host has left");
        }
    }

    /// Fails with the reason for which the session must end.
    fn watch(&self, seat: &Seat) -> Result<()> {
        let Limits { keep, disk } = self.limits;
        let mut heard = Instant::now();
        let mut next_look = Instant::now();
        let mut was_connected = true;
        while !self.link.is_closed_within(WATCH) {
            let is_connected = !self.link.is_silent();
            heard = if is_connected { Instant::now() } else { heard };
            ensure!(heard.elapsed() <= keep, "its host was away for more than {} s", keep.as_secs());
            if self.token.is_some() && self.rights().is_none() {
                bail!("the ticket has been revoked");
            }
            if std::mem::replace(&mut was_connected, is_connected) != is_connected || Instant::now() > next_look {
                let began = Instant::now();
                let bytes = disk_use(&seat.work()) + disk_use(&seat.temporary());
                let bytes = bytes.saturating_sub(self.recovered_bytes.load(SeqCst));
                next_look = Instant::now() + DISK_WATCH.max(20 * began.elapsed());
                // The largest gives way, unless its files are leaving already.
                let is_over = seat.update(|own, others| {
                    own.is_connected = is_connected;
                    own.bytes = if own.stage == Stage::Receiving { own.bytes } else { bytes };
                    let sizes = others.iter().map(|other| other.bytes);
                    let is_full = sizes.clone().sum::<u64>() + own.bytes > disk;
                    is_full && own.stage == Stage::Running && sizes.max() <= Some(own.bytes)
                })?;
                ensure!(!is_over, too_much(disk));
            }
        }
        Ok(())
    }
}
