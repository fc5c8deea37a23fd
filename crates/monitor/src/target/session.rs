//! One session, from its files to its results. Closing its link ends it, at whatever stage it is.

use super::registry::{ALL_GPUS, Record, Seat, Stage};
use super::store::{Manifest, disk_use, too_much};
use super::{Limits, Link, State, job};
use crate::protocol::{Gpu, Order, ToHost};
use crate::{TICK, tree};
use anyhow::{Result, bail, ensure};
use std::path::Path;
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
}

/// Others see it on their terminals.
fn printable(text: &str) -> String {
    text.chars().filter(|character| !character.is_control()).take(100).collect()
}

/// A scheduler's choice of GPUs holds over the user's.
fn choose_gpus(order: &mut Order) -> Vec<String> {
    let own = std::env::var_os(VISIBLE);
    order.environment.retain(|(name, _)| name != VISIBLE || own.is_none());
    let list = own.or(order.environment.iter().find(|(name, _)| name == VISIBLE).map(|(_, value)| value.clone()));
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
        let (link, limit, work) = (&self.link, self.limits.disk, seat.work());
        let (mut manifest, mut order, outlets) = Manifest::receive(link, limit)?;
        let gpus = choose_gpus(&mut order);
        seat.update(|own, others| {
            ensure!(others.iter().map(|other| other.bytes).sum::<u64>() + manifest.bytes <= limit, too_much(limit));
            (own.title, own.gpus, own.is_exclusive, own.bytes) =
                (printable(&order.title), gpus, order.is_exclusive, manifest.bytes);
            Ok(())
        })??;
        order.fetches.iter().try_for_each(|name| tree::plain(name.as_ref()).map(drop))?;
        manifest.place(link, &self.state.0.join("cache"), &self.person, &work, limit)?;
        for name in &order.outputs {
            tree::plain(name.as_ref())?;
            Path::new(name).parent().map(|folder| std::fs::create_dir_all(work.join(folder))).transpose()?;
        }
        self.queue(seat)?;
        let exit = job::run(link, &order, outlets, &work)?;
        seat.update(|own, _| own.stage = Stage::Returning)?;
        manifest.send_results(link, &work, &order)?;
        seat.clear();
        link.send(ToHost::Ended(exit))
    }

    fn queue(&self, seat: &Seat) -> Result<()> {
        let (since, mut told) = (SystemTime::now(), String::new());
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
        let (Limits { keep, disk }, mut heard, mut next_look) = (self.limits, Instant::now(), Instant::now());
        let mut was_connected = true;
        while !self.link.is_closed_within(WATCH) {
            let is_connected = !self.link.is_silent();
            heard = if is_connected { Instant::now() } else { heard };
            ensure!(heard.elapsed() <= keep, "its host was away for more than {} s", keep.as_secs());
            if self.token.as_ref().is_some_and(|token| !self.state.admits(&self.person, token)) {
                bail!("the ticket has been revoked");
            }
            if std::mem::replace(&mut was_connected, is_connected) != is_connected || Instant::now() > next_look {
                let (began, bytes) = (Instant::now(), disk_use(&seat.work()));
                next_look = Instant::now() + DISK_WATCH.max(20 * began.elapsed());
                // The largest gives way.
                let is_over = seat.update(|own, others| {
                    own.is_connected = is_connected;
                    own.bytes = if own.stage == Stage::Receiving { own.bytes } else { bytes };
                    let sizes = others.iter().map(|other| other.bytes);
                    sizes.clone().sum::<u64>() + own.bytes > disk && sizes.max() <= Some(own.bytes)
                })?;
                ensure!(!is_over, too_much(disk));
            }
        }
        Ok(())
    }
}
