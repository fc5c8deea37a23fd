//! TLS 1.3 between client and monitor. There is no certificate authority: the ticket holds the certificate's hash.

use crate::link::LinkTransport;
use crate::protocol::{BLOCK_BYTES, HANDSHAKE_TIMEOUT};
use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, Error, ServerConfig, ServerConnection};
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use warpstep_system::sockets::LocalSocket;

/// The certificate is known by its hash, so its name is the same everywhere.
pub const CERTIFICATE_NAME: &str = "warpstep";

#[derive(Debug)]
struct PinnedCertificate(blake3::Hash, WebPkiSupportedAlgorithms);

impl ServerCertVerifier for PinnedCertificate {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_pinned = blake3::hash(certificate) == self.0;
        is_pinned.then(ServerCertVerified::assertion).ok_or(rustls::CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        self.1.supported_schemes()
    }
}

pub fn connect(address: &str, certificate_hash: blake3::Hash) -> Result<LinkTransport> {
    connect_with(address, certificate_hash, |_| Ok(()))
}

pub fn connect_with(
    address: &str,
    certificate_hash: blake3::Hash,
    configure: fn(&TcpStream) -> io::Result<()>,
) -> Result<LinkTransport> {
    let mut socket = Err(ErrorKind::AddrNotAvailable.into());
    for address in address.to_socket_addrs()? {
        socket = socket.or_else(|_: io::Error| TcpStream::connect_timeout(&address, HANDSHAKE_TIMEOUT));
    }
    let mut socket = socket?;
    configure(&socket)?;
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = Arc::new(PinnedCertificate(certificate_hash, provider.signature_verification_algorithms));
    let config = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&rustls::version::TLS13])?;
    let config = config.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    let mut tls = ClientConnection::new(config.into(), CERTIFICATE_NAME.try_into()?)?;
    socket.set_nodelay(true).and(socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT)))?;
    while tls.is_handshaking() {
        tls.complete_io(&mut socket).map_err(|error| {
            match error.get_ref().and_then(|plaintext_events| plaintext_events.downcast_ref()) {
                Some(Error::InvalidCertificate(_)) => {
                    anyhow::anyhow!("its certificate is not the one that the ticket names")
                }
                _ if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                    anyhow::anyhow!("it does not answer")
                }
                _ => anyhow::Error::new(error).context("it is no monitor, or has too many connections"),
            }
        })?;
    }
    Ok(spawn_relay(tls.into(), socket)?)
}

/// Whether a connection was made, and then broke.
pub fn was_disconnected(error: &anyhow::Error) -> bool {
    let kinds = [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset, ErrorKind::BrokenPipe];
    error.downcast_ref::<io::Error>().is_some_and(|error| kinds.contains(&error.kind()))
}

pub fn server_config(certificate: Vec<u8>, key: Vec<u8>) -> Result<Arc<ServerConfig>> {
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config.with_protocol_versions(&[&rustls::version::TLS13])?.with_no_client_auth();
    let config = config.with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key).into());
    Ok(config.context("the monitor's key is damaged")?.into())
}

/// The handshake happens as the connection is read.
pub fn accept(socket: TcpStream, config: Arc<ServerConfig>) -> Result<LinkTransport> {
    socket.set_nodelay(true)?;
    Ok(spawn_relay(ServerConnection::new(config)?.into(), socket)?)
}

/// rustls has one state for both directions, so one thread owns it, and relays the plaintext to and from a socket pair.
fn spawn_relay(tls: rustls::Connection, socket: TcpStream) -> io::Result<LinkTransport> {
    let (relay_end, link_end) = warpstep_system::sockets::pair()?;
    socket.set_nonblocking(true).and(relay_end.set_nonblocking(true))?;
    std::thread::Builder::new().spawn(move || relay(tls, socket, relay_end))?;
    LinkTransport::over(link_end)
}

/// Returns `None` if the operation would have blocked.
fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        other => other.map(Some),
    }
}

fn relay(mut tls: rustls::Connection, mut socket: TcpStream, mut plaintext: LocalSocket) -> io::Result<()> {
    let mut block = vec![0; BLOCK_BYTES];
    tls.set_buffer_limit(None);
    loop {
        let mut is_plaintext_full = false;
        while !is_plaintext_full && let Some(bytes) = unless_blocked(tls.reader().into_first_chunk())? {
            match unless_blocked(plaintext.write(bytes))? {
                Some(0) => return Ok(()),
                Some(count) => tls.reader().consume(count),
                None => is_plaintext_full = true,
            }
        }
        while tls.wants_write() && unless_blocked(tls.write_tls(&mut socket))?.is_some() {}
        let flags = |reads: bool, writes: bool| {
            let flag = |is_set, flag| if is_set { flag } else { PollFlags::empty() };
            flag(reads, PollFlags::IN) | flag(writes, PollFlags::OUT)
        };
        let can_encrypt = !tls.wants_write() && !tls.is_handshaking();
        let mut ends = [
            PollFd::new(&socket, flags(!is_plaintext_full, tls.wants_write())),
            PollFd::new(&plaintext, flags(can_encrypt, is_plaintext_full)),
        ];
        let _ = poll(&mut ends, None::<&Timespec>);
        let [socket_events, plaintext_events] = ends.map(|end| end.revents());
        // What was written just before closing is still sent, if that does not block.
        if can_encrypt && plaintext_events.intersects(PollFlags::IN) {
            match unless_blocked(plaintext.read(&mut block))? {
                Some(0) => return Ok(()),
                count => tls.writer().write_all(&block[..count.unwrap_or(0)])?,
            }
        } else if plaintext_events.contains(PollFlags::HUP)
            || (is_plaintext_full && socket_events.contains(PollFlags::ERR))
        {
            return Ok(());
        }
        if !is_plaintext_full
            && !plaintext_events.contains(PollFlags::HUP)
            && unless_blocked(tls.read_tls(&mut socket))?.is_some()
        {
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}
