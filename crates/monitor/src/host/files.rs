//! Sends the pieces of files that the target lacks, and takes in results.

use super::Link;
use crate::protocol::{
    BATCH, Entry, MAX_PIECE, MEAN_PIECE, MIN_PIECE, Order, Outlets, Packed, Piece, ToHost, ToTarget,
};
use crate::tree::{self, Parcel};
use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Hidden unless standard error is a terminal, and for what takes no time.
pub fn progress(name: &str, bytes: u64) -> ProgressBar {
    let bar = if bytes < MAX_PIECE as u64 { ProgressBar::hidden() } else { ProgressBar::new(bytes) };
    let style = ProgressStyle::with_template(
        "{bar:30} {decimal_bytes}/{decimal_total_bytes} {decimal_bytes_per_sec} {wide_msg}",
    );
    bar.with_style(style.expect("the template is valid"))
        .with_message(name.to_owned())
        .with_finish(ProgressFinish::AndClear)
}

/// Returns when the job has started.
pub fn send(link: &Link, parcels: &[Parcel], order: Order, outlets: Outlets, complain: fn(String)) -> Result<()> {
    let mut all = Vec::new();
    for Parcel { entry, from } in parcels {
        link.send(ToTarget::Entry(entry.clone()))?;
        if !entry.is_directory {
            let (first, context) = (all.len(), || format!("cannot read {}", from.display()));
            for cut in fastcdc::v2020::StreamCDC::new(
                File::open(from).with_context(context)?,
                MIN_PIECE,
                MEAN_PIECE,
                MAX_PIECE,
            ) {
                let cut = cut.with_context(context)?;
                all.push((Piece::of(&cut.data), from, cut.offset));
                link.why_closed().map_or(Ok(()), |why| Err(anyhow::anyhow!(why)))?;
            }
            for batch in all[first..].chunks(BATCH) {
                link.send(ToTarget::Pieces(batch.iter().map(|(piece, ..)| *piece).collect()))?;
            }
        }
    }
    link.send(ToTarget::Order(order.into(), outlets))?;
    let mut missing = Vec::new();
    loop {
        match link.receive()? {
            ToHost::Started => return Ok(()),
            ToHost::Notice(text) => complain(text),
            ToHost::Missing { pieces, is_last } => {
                missing.extend(pieces.iter().filter_map(|&index| all.get(index as usize)));
                ensure!(missing.len() <= all.len(), "the target is out of step");
                if is_last {
                    send_pieces(link, &std::mem::take(&mut missing))?;
                }
            }
            _ => bail!("the target is out of step"),
        }
    }
}

fn send_pieces(link: &Link, pieces: &[&(Piece, &PathBuf, u64)]) -> Result<()> {
    let bar = progress("", pieces.iter().map(|(piece, ..)| u64::from(piece.size)).sum());
    for (piece, path, offset) in pieces {
        let mut bytes = vec![0; piece.size as usize];
        let is_read = File::open(path).and_then(|file| file.read_exact_at(&mut bytes, *offset)).is_ok();
        ensure!(is_read && Piece::of(&bytes) == *piece, "{} changed while it was sent", path.display());
        bar.set_message(path.display().to_string());
        link.send(ToTarget::Contents(Packed::new(&bytes)?))?;
        bar.inc(piece.size.into());
    }
    Ok(())
}

/// A file being written, and the name that it then gets.
type Staged = (tempfile::TempPath, PathBuf);

/// Where results go. The target can write nothing else.
#[derive(Clone, Default)]
pub struct Results {
    pub root: PathBuf,
    /// Each is plain, and stands for all below it.
    pub fetches: Vec<String>,
    /// Single files: the name on the target, and the place here.
    pub outputs: Vec<(String, PathBuf)>,
    pub has_failed: bool,
}

impl Results {
    pub(super) fn fail(&mut self, why: String, complain: fn(String)) {
        complain(format!("cannot fetch: {why}"));
        self.has_failed = true;
    }

    /// Returns where the contents go, unless it is a folder.
    fn open(&self, entry: &Entry) -> Result<Option<(File, Option<Staged>)>> {
        let path = match self.outputs.iter().find(|(name, _)| *name == entry.path && !entry.is_directory) {
            // Such as /dev/stdout, which must not be replaced.
            Some((_, path)) if path.symlink_metadata().is_ok_and(|found| !found.is_file()) => {
                return Ok(Some((File::create(path)?, None)));
            }
            Some((_, path)) => self.root.join(path),
            None => {
                let is_wanted = self.fetches.iter().any(|wanted| Path::new(&entry.path).starts_with(wanted));
                ensure!(is_wanted, "it was not asked for");
                tree::within(&self.root, &entry.path)?
            }
        };
        if entry.is_directory {
            return Ok(std::fs::create_dir_all(path).map(|()| None)?);
        }
        let (file, staged) = tree::staging(&path, entry.mode())?.into_parts();
        Ok(Some((file, Some((staged, path)))))
    }

    /// Fails only with the link. A file that cannot be written does not keep back the others.
    pub(crate) fn receive(&mut self, entry: &Entry, size: u64, link: &Link, complain: fn(String)) -> Result<()> {
        let (mut opened, bar, mut left) = (self.open(entry), progress(&entry.path, size), size);
        while left > 0 {
            let ToHost::Contents(packed) = link.receive()? else { bail!("the target is out of step") };
            let bytes = packed.unpack()?;
            left = left.checked_sub(bytes.len() as u64).context("the target is out of step")?;
            bar.inc(bytes.len() as u64);
            if let Ok(Some((file, _))) = &mut opened
                && let Err(error) = file.write_all(&bytes)
            {
                opened = Err(error.into());
            }
        }
        drop(bar);
        let staged = opened.map(|opened| opened.and_then(|(_, staged)| staged));
        if let Err(error) =
            staged.and_then(|staged| Ok(staged.map(|(staged, path)| staged.persist(path)).transpose()?))
        {
            self.fail(format!("{}: {error:#}", entry.path.escape_debug()), complain);
        }
        Ok(())
    }
}
