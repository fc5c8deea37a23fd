//! Sends the pieces of files that the target lacks.

use super::Link;
use crate::protocol::{BATCH, MAX_PIECE, MEAN_PIECE, MIN_PIECE, Order, Outlets, Packed, Piece, ToHost, ToTarget};
use crate::tree::Parcel;
use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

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

/// Returns when the job has started, with the job's folder on the target.
pub fn send(link: &Link, parcels: &[Parcel], order: Order, outlets: Outlets, complain: fn(String)) -> Result<String> {
    let mut all = Vec::new();
    for Parcel { entry, from } in parcels {
        link.send(ToTarget::Entry(entry.clone()))?;
        if !entry.is_directory {
            let first = all.len();
            let context = || format!("cannot read {}", from.display());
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
            ToHost::Started(folder) => return Ok(folder),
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
