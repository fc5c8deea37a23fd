//! A monitor's state directory: its certificate, its address, and each user's rights and token hash.

use crate::Ticket;
use crate::paths::write_atomically;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

/// A user's file begins with this, followed by the hash of their token.
const USER_FILE_PREFIX: &str = "1 blake3 ";

/// A user's file has this line if they may attach to processes.
const MAY_ATTACH: &str = "attach";
/// While this file exists, the monitor can serve only one user. The file holds the reason.
const UNCONFINED_FILE: &str = "unconfined";

pub struct StateDirectory(pub PathBuf);

/// What a ticket allows, besides confined sessions.
#[derive(Clone, Copy, Default)]
pub struct TicketRights {
    pub may_attach: bool,
}

pub(super) fn only_one_user_message(why: &str) -> String {
    format!(
        "only one person can hold a ticket here, since sessions cannot be kept apart: {why}. \
        If the holders trust each other with the monitor's account, start the monitor with --trusted"
    )
}

pub fn check_name(name: &str) -> Result<()> {
    let is_allowed = |character: char| character.is_alphanumeric() || "._-".contains(character);
    ensure!(
        (1..=64).contains(&name.len()) && name.chars().all(is_allowed) && !name.starts_with('.'),
        "a name is up to 64 letters, digits, dots, dashes and underscores, and does not begin with a dot"
    );
    Ok(())
}

impl StateDirectory {
    /// Creates the directory if it does not exist, so that only its owner can enter it.
    pub fn open(path: PathBuf) -> Result<StateDirectory> {
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
        made.and_then(|()| path.canonicalize())
            .map(StateDirectory)
            .with_context(|| format!("cannot create {}", path.display()))
    }

    pub(super) fn lock_file(&self, name: &str) -> Result<File> {
        File::create(self.0.join(name)).with_context(|| format!("cannot write in {}", self.0.display()))
    }

    pub(super) fn lock_for_monitor(&self) -> Result<File> {
        let file = self.lock_file("monitor.lock")?;
        file.try_lock().ok().with_context(|| format!("another monitor is using {}", self.0.display()))?;
        Ok(file)
    }

    /// The certificate and its key, which are made when first needed.
    pub(super) fn identity(&self) -> Result<(Vec<u8>, Vec<u8>)> {
        let lock = self.lock_file("key.lock")?;
        let certificate = self.0.join("certificate.der");
        let key = self.0.join("key.der");
        lock.lock()?;
        if !certificate.exists() {
            let made = rcgen::generate_simple_self_signed([crate::tls::CERTIFICATE_NAME.to_string()])?;
            write_atomically(&key, &made.signing_key.serialize_der())?;
            write_atomically(&certificate, made.cert.der())?;
        }
        let read = |path: PathBuf| fs::read(&path).with_context(|| format!("cannot read {}", path.display()));
        Ok((read(certificate)?, read(key)?))
    }

    pub(super) fn set_address(&self, address: SocketAddr) -> Result<()> {
        let named = format!("{}:{}", crate::machine_name(), address.port());
        write_atomically(
            &self.0.join("address"),
            if address.ip().is_unspecified() { named } else { address.to_string() }.as_bytes(),
        )
    }

    /// Where the monitor last listened.
    pub fn address(&self) -> Option<String> {
        fs::read_to_string(self.0.join("address")).ok()
    }

    /// Stores why sessions cannot be confined, or that they can or need not be. `invite`, which is another process,
    /// reads this.
    pub(super) fn set_unconfined_reason(&self, why: Option<&str>) -> Result<()> {
        let path = self.0.join(UNCONFINED_FILE);
        match why {
            Some(why) => write_atomically(&path, why.as_bytes()),
            None if path.exists() => {
                fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
            }
            None => Ok(()),
        }
    }

    /// The home directory of a user's confined sessions, where compilers keep their caches.
    pub(super) fn home(&self, name: &str) -> Result<PathBuf> {
        let home = self.0.join("homes").join(name);
        fs::create_dir_all(&home).with_context(|| format!("cannot create {}", home.display()))?;
        Ok(home)
    }

    fn user_file(&self, name: &str) -> Result<PathBuf> {
        check_name(name).map(|()| self.0.join("people").join(name))
    }

    pub fn users(&self) -> Vec<String> {
        let files = fs::read_dir(self.0.join("people")).into_iter().flatten().flatten();
        let mut names: Vec<_> = files.filter_map(|file| file.file_name().into_string().ok()).collect();
        names.retain(|name| check_name(name).is_ok());
        names.sort();
        names
    }

    /// Makes a ticket. Any earlier ticket of that user stops being valid.
    pub fn invite(&self, name: &str, address: String, rights: TicketRights) -> Result<Ticket> {
        if let Ok(why) = fs::read_to_string(self.0.join(UNCONFINED_FILE)) {
            ensure!(self.users().iter().all(|user| user == name), only_one_user_message(&why));
        }
        let path = self.user_file(name)?;
        let token = crate::random_secret()?;
        let ticket = Ticket { user: name.into(), address, certificate_hash: blake3::hash(&self.identity()?.0), token };
        let mut text = format!("{USER_FILE_PREFIX}{}\n", blake3::hash(ticket.token.as_bytes()));
        if rights.may_attach {
            text += &format!("{MAY_ATTACH}\n");
        }
        write_atomically(&path, text.as_bytes())?;
        Ok(ticket)
    }

    pub fn revoke(&self, name: &str) -> Result<()> {
        let path = self.user_file(name)?;
        ensure!(path.exists(), "{name} has no ticket in {}", self.0.display());
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
    }

    /// Returns `None` unless the token is that user's. Hashes are compared in constant time.
    pub(super) fn rights(&self, name: &str, token: &str) -> Option<TicketRights> {
        let text = fs::read_to_string(self.user_file(name).ok()?).ok()?;
        let mut words = text.strip_prefix(USER_FILE_PREFIX)?.split_whitespace();
        let stored_hash = blake3::Hash::from_hex(words.next()?).ok()?;
        (stored_hash == blake3::hash(token.as_bytes()))
            .then(|| TicketRights { may_attach: words.any(|word| word == MAY_ATTACH) })
    }
}
