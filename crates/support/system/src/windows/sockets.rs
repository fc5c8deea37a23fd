//! Windows polls only sockets, and has no pairs of them. So a pair is a connection over loopback, and a pipe is relayed.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::net::Ipv4Addr;
pub use std::net::{TcpListener as LocalListener, TcpStream as LocalSocket, TcpStream as Channel};
use std::time::Duration;

pub fn pair() -> io::Result<(LocalSocket, LocalSocket)> {
    let listener = LocalListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let first = LocalSocket::connect(listener.local_addr()?)?;
    loop {
        // Any program of this machine could have connected in between.
        let (second, peer) = listener.accept()?;
        if peer == first.local_addr()? {
            return first.set_nodelay(true).and(second.set_nodelay(true)).map(|()| (first, second));
        }
    }
}

pub fn channel(socket: LocalSocket) -> Channel {
    socket
}

pub fn channels(mut input: PipeReader, mut output: PipeWriter) -> io::Result<(Channel, Channel)> {
    let ((reader, mut to_reader), (writer, mut from_writer)) = (pair()?, pair()?);
    std::thread::spawn(move || io::copy(&mut input, &mut to_reader));
    std::thread::spawn(move || io::copy(&mut from_writer, &mut output));
    Ok((reader, writer))
}

pub fn send_all(mut socket: &LocalSocket, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(bytes)
}

pub fn receive_now(socket: &LocalSocket, bytes: &mut Vec<u8>) -> io::Result<usize> {
    if !crate::sockets::is_readable(socket, Duration::ZERO) {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    Ok(rustix::net::recv(socket, rustix::buffer::spare_capacity(bytes), rustix::net::RecvFlags::empty())?.0)
}
