//! A monitor's folder: its certificate, its address, and each person's rights and token hash.

use crate::Ticket;
use crate::tree::write_whole;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

/// Begins the file of a person, before the hash.
const FORMAT: &str = "1 blake3 ";

/// A further line in the file of a person who has that right.
const MAY_ATTACH: &str = "attach";
/// While this file exists, the monitor can serve only one person. It says why.
const UNCONFINED: &str = "unconfined";

pub struct State(pub PathBuf);

/// What a ticket allows, besides confined sessions.
#[derive(Clone, Copy, Default)]
pub struct Rights {
    pub may_attach: bool,
}

pub(super) fn only_one_holder(why: &str) -> String {
    format!(
        "only one person can hold a ticket here, since sessions cannot be kept apart: {why}. \
        If the holders trust each other with the monitor's account, start the monitor with --trusted"
    )
}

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
        let lock = self.lock_file("key.lock")?;
        let certificate = self.0.join("certificate.der");
        let key = self.0.join("key.der");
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

    /// Tells `invite`, which is another process, why sessions cannot be kept apart, or that they can or need not be.
    pub(super) fn set_obstacle(&self, why: Option<&str>) -> Result<()> {
        let path = self.0.join(UNCONFINED);
        match why {
            Some(why) => write_whole(&path, why.as_bytes()),
            None if path.exists() => {
                fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
            }
            None => Ok(()),
        }
    }

    /// The home of a person's confined sessions, where compilers keep their caches.
    pub(super) fn home(&self, name: &str) -> Result<PathBuf> {
        let home = self.0.join("homes").join(name);
        fs::create_dir_all(&home).with_context(|| format!("cannot create {}", home.display()))?;
        Ok(home)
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
    pub fn invite(&self, name: &str, address: String, rights: Rights) -> Result<Ticket> {
        if let Ok(why) = fs::read_to_string(self.0.join(UNCONFINED)) {
            ensure!(self.people().iter().all(|holder| holder == name), only_one_holder(&why));
        }
        let path = self.person(name)?;
        let token = crate::secret()?;
        let ticket = Ticket { person: name.into(), address, pin: blake3::hash(&self.identity()?.0), token };
        let mut text = format!("{FORMAT}{}\n", blake3::hash(ticket.token.as_bytes()));
        if rights.may_attach {
            text += &format!("{MAY_ATTACH}\n");
        }
        write_whole(&path, text.as_bytes())?;
        Ok(ticket)
    }

    pub fn revoke(&self, name: &str) -> Result<()> {
        let path = self.person(name)?;
        ensure!(path.exists(), "{name} has no ticket in {}", self.0.display());
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
    }

    /// `None` unless the token is that person's. Hashes are compared in constant time.
    pub(super) fn rights(&self, name: &str, token: &str) -> Option<Rights> {
        let text = fs::read_to_string(self.person(name).ok()?).ok()?;
        let mut words = text.strip_prefix(FORMAT)?.split_whitespace();
        let known = blake3::Hash::from_hex(words.next()?).ok()?;
        (known == blake3::hash(token.as_bytes())).then(|| Rights { may_attach: words.any(|word| word == MAY_ATTACH) })
    }
}
