//! All that a person needs to reach a standing monitor, on one line.

use anyhow::{Context, Result};

#[derive(Clone)]
pub struct Ticket {
    pub person: String,
    /// `HOST:PORT`.
    pub address: String,
    /// The hash of the monitor's certificate.
    pub pin: blake3::Hash,
    pub token: String,
}

impl Ticket {
    pub const SCHEME: &str = "warpstep://";

    /// The error does not repeat the line, which may hold a token.
    pub fn parse(line: &str) -> Result<Ticket> {
        let parts = || {
            let (person, rest) =
                line.trim_start_matches('\u{feff}').trim().strip_prefix(Ticket::SCHEME)?.split_once('@')?;
            let [address, pin, token] = rest.split('/').collect::<Vec<_>>()[..] else { return None };
            let pin =
                blake3::Hash::from_hex(pin).ok().filter(|_| !token.is_empty() && token.len() + person.len() < 512)?;
            Some(Ticket { person: person.into(), address: address.into(), pin, token: token.into() })
        };
        parts().context(
            "the ticket is not warpstep://NAME@HOST:PORT/CERTIFICATE/TOKEN, as `warpstep monitor invite` prints it",
        )
    }
}

impl std::fmt::Display for Ticket {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}{}@{}/{}/{}", Ticket::SCHEME, self.person, self.address, self.pin, self.token)
    }
}
