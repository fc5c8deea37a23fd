//! A ticket is the one line that a user needs to reach a listening monitor: its address, the hash of its certificate,
//! and the name and secret token of the user.

use anyhow::{Context, Result};

#[derive(Clone)]
pub struct Ticket {
    pub user: String,
    /// `HOST:DEFAULT_PORT`.
    pub address: String,
    pub certificate_hash: blake3::Hash,
    pub token: String,
}

impl Ticket {
    pub const SCHEME: &str = "warpstep://";

    /// The error does not repeat the line, which may hold a token.
    pub fn parse(line: &str) -> Result<Ticket> {
        let parts = || {
            let (user, rest) =
                line.trim_start_matches('\u{feff}').trim().strip_prefix(Ticket::SCHEME)?.split_once('@')?;
            let [address, certificate_hash, token] = rest.split('/').collect::<Vec<_>>()[..] else { return None };
            let certificate_hash = blake3::Hash::from_hex(certificate_hash)
                .ok()
                .filter(|_| !token.is_empty() && token.len() + user.len() < 512)?;
            Some(Ticket { user: user.into(), address: address.into(), certificate_hash, token: token.into() })
        };
        parts().context(
            "the ticket is not warpstep://NAME@HOST:PORT/CERTIFICATE/TOKEN, as `warpstep monitor invite` prints it",
        )
    }
}

impl std::fmt::Display for Ticket {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}{}@{}/{}/{}", Ticket::SCHEME, self.user, self.address, self.certificate_hash, self.token)
    }
}
