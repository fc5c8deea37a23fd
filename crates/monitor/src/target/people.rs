//! A monitor's folder: its certificate, its address, and the hash of each person's token.

use crate::Ticket;
use crate::tree::write_whole;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

/// Begins the file of a person, before the hash.
const FORMAT: &str = "1 blake3 ";

pub struct State(pub PathBuf);

pub fn check_name(name: &str) -> Result<()> {
    let is_fit = |character: char| character.is_alphanumeric() || "._-".contains(character);
    ensure!(
        (1..=64).contains(&name.len()) && name.chars().all(is_fit) && !name.starts_with('.'),
        "a name is up to 64 letters, digits, dots, dashes and underscores, and does not begin with a dot"
    );
    Ok(())
}

impl State {
    /// A new one is for its owner alone.
    pub fn open(path: PathBuf) -> Result<State> {
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
        made.and_then(|()| path.canonicalize()).map(State).with_context(|| format!("cannot create {}", path.display()))
    }

    pub(super) fn lock_file(&self, name: &str) -> Result<File> {
        File::create(self.0.join(name)).with_context(|| format!("cannot write in {}", self.0.display()))
    }

    pub(super) fn claim(&self) -> Result<File> {
        let file = self.lock_file("monitor.lock")?;
        file.try_lock().ok().with_context(|| format!("another monitor is using {}", self.0.display()))?;
        Ok(file)
    }

    /// The certificate and its key, which are made when first needed.
    pub(super) fn identity(&self) -> Result<(Vec<u8>, Vec<u8>)> {
        let (lock, certificate, key) =
            (self.lock_file("key.lock")?, self.0.join("certificate.der"), self.0.join("key.der"));
        lock.lock()?;
        if !certificate.exists() {
            let made = rcgen::generate_simple_self_signed([crate::tls::NAME.to_string()])?;
            write_whole(&key, &made.signing_key.serialize_der())?;
            write_whole(&certificate, made.cert.der())?;
        }
        let read = |path: PathBuf| fs::read(&path).with_context(|| format!("cannot read {}", path.display()));
        Ok((read(certificate)?, read(key)?))
    }

    pub(super) fn set_address(&self, address: SocketAddr) -> Result<()> {
        let named = format!("{}:{}", crate::machine_name(), address.port());
        write_whole(
            &self.0.join("address"),
            if address.ip().is_unspecified() { named } else { address.to_string() }.as_bytes(),
        )
    }

    /// Where the monitor last listened.
    pub fn address(&self) -> Option<String> {
        fs::read_to_string(self.0.join("address")).ok()
    }

    fn person(&self, name: &str) -> Result<PathBuf> {
        check_name(name).map(|()| self.0.join("people").join(name))
    }

    pub fn people(&self) -> Vec<String> {
        let files = fs::read_dir(self.0.join("people")).into_iter().flatten().flatten();
        let mut names: Vec<_> = files.filter_map(|file| file.file_name().into_string().ok()).collect();
        names.retain(|name| check_name(name).is_ok());
        names.sort();
        names
    }

    /// An earlier ticket of that person is no longer valid.
    pub fn invite(&self, name: &str, address: String) -> Result<Ticket> {
        let (path, token) = (self.person(name)?, crate::secret()?);
        let ticket = Ticket { person: name.into(), address, pin: blake3::hash(&self.identity()?.0), token };
        write_whole(&path, format!("{FORMAT}{}\n", blake3::hash(ticket.token.as_bytes())).as_bytes())?;
        Ok(ticket)
    }

    pub fn revoke(&self, name: &str) -> Result<()> {
        let path = self.person(name)?;
        ensure!(path.exists(), "{name} has no ticket in {}", self.0.display());
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
    }

    /// Hashes are compared in constant time.
    pub(super) fn admits(&self, name: &str, token: &str) -> bool {
        let text = self.person(name).ok().and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
        let known = text.strip_prefix(FORMAT).and_then(|hash| blake3::Hash::from_hex(hash.trim()).ok());
        known == Some(blake3::hash(token.as_bytes()))
    }
}
