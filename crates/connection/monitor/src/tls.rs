//! TLS 1.3, with the monitor's certificate pinned by its hash.

use crate::link::Connection;
use crate::protocol::{BLOCK, HANDSHAKE};
use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, Error, ServerConfig, ServerConnection};
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

/// The certificate is known by its hash, so its name is the same everywhere.
pub const NAME: &str = "warpstep";

#[derive(Debug)]
struct Pin(blake3::Hash, WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Pin {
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

pub fn connect(address: &str, pin: blake3::Hash) -> Result<Connection> {
    let mut socket = Err(ErrorKind::AddrNotAvailable.into());
    for address in address.to_socket_addrs()? {
        socket = socket.or_else(|_: io::Error| TcpStream::connect_timeout(&address, HANDSHAKE));
    }
    let mut socket = socket?;
    let provider = Arc::new(aws_lc_rs::default_provider());
    let pin = Arc::new(Pin(pin, provider.signature_verification_algorithms));
    let config = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&rustls::version::TLS13])?;
    let config = config.dangerous().with_custom_certificate_verifier(pin).with_no_client_auth();
    let mut tls = ClientConnection::new(config.into(), NAME.try_into()?)?;
    socket.set_nodelay(true).and(socket.set_read_timeout(Some(HANDSHAKE)))?;
    while tls.is_handshaking() {
        tls.complete_io(&mut socket).map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Error::InvalidCertificate(_)) => {
                anyhow::anyhow!("its certificate is not the one that the ticket names")
            }
            _ if error.kind() == ErrorKind::WouldBlock => anyhow::anyhow!("it does not answer"),
            _ => anyhow::Error::new(error).context("it is no monitor, or has too many connections"),
        })?;
    }
    Ok(in_clear(tls.into(), socket)?)
}

/// Whether a connection was made, and then broke.
pub fn is_cut(error: &anyhow::Error) -> bool {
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
pub fn accept(socket: TcpStream, config: Arc<ServerConfig>) -> Result<Connection> {
    socket.set_nodelay(true)?;
    Ok(in_clear(ServerConnection::new(config)?.into(), socket)?)
}

/// rustls has one state for both directions, so a thread holds it, and the rest of us see a plain socket.
fn in_clear(tls: rustls::Connection, socket: TcpStream) -> io::Result<Connection> {
    let (ours, theirs) = UnixStream::pair()?;
    socket.set_nonblocking(true).and(ours.set_nonblocking(true))?;
    std::thread::Builder::new().spawn(move || relay(tls, socket, ours))?;
    Connection::over(theirs)
}

/// `None` if it would have had to wait.
fn at_once<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        other => other.map(Some),
    }
}

fn relay(mut tls: rustls::Connection, mut socket: TcpStream, mut clear: UnixStream) -> io::Result<()> {
    let mut block = vec![0; BLOCK];
    tls.set_buffer_limit(None);
    loop {
        let mut has_received = false;
        while !has_received && let Some(bytes) = at_once(tls.reader().into_first_chunk())? {
            match at_once(clear.write(bytes))? {
                Some(0) => return Ok(()),
                Some(count) => tls.reader().consume(count),
                None => has_received = true,
            }
        }
        while tls.wants_write() && at_once(tls.write_tls(&mut socket))?.is_some() {}
        let flags = |reads: bool, writes: bool| {
            let flag = |is_set, flag| if is_set { flag } else { PollFlags::empty() };
            flag(reads, PollFlags::IN) | flag(writes, PollFlags::OUT)
        };
        let takes_more = !tls.wants_write() && !tls.is_handshaking();
        let mut ends = [
            PollFd::new(&socket, flags(!has_received, tls.wants_write())),
            PollFd::new(&clear, flags(takes_more, has_received)),
        ];
        let _ = poll(&mut ends, None::<&Timespec>);
        let [outer, inner] = ends.map(|end| end.revents());
        // What was written just before closing still goes out, if it can at once.
        if takes_more && inner.contains(PollFlags::IN) {
            match at_once(clear.read(&mut block))? {
                Some(0) => return Ok(()),
                count => tls.writer().write_all(&block[..count.unwrap_or(0)])?,
            }
        } else if inner.contains(PollFlags::HUP) || (has_received && outer.contains(PollFlags::ERR)) {
            return Ok(());
        }
        if !has_received && !inner.contains(PollFlags::HUP) && at_once(tls.read_tls(&mut socket))?.is_some() {
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}
