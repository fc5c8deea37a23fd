//! A link to a monitor that can be cut, frozen and measured.

use crate::standing::Standing;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Default)]
pub struct Wire {
    /// Towards the monitor, and in both directions.
    pub sent: AtomicU64,
    pub total: AtomicU64,
    pub connections: AtomicU64,
    /// Connections are closed.
    pub is_cut: AtomicBool,
    /// Connections stay open, and nothing passes.
    pub is_frozen: AtomicBool,
    /// The wire freezes at this total.
    pub allowance: AtomicU64,
    /// At each of these totals, the last first, the connection is closed.
    pub cuts: Mutex<Vec<u64>>,
}

impl Wire {
    /// With a ticket that leads over it.
    pub fn to(monitor: &Standing) -> (Arc<Wire>, String) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = monitor.address.clone();
        let ticket = monitor.ticket.replace(&address, &listener.local_addr().unwrap().to_string());
        let wire = Arc::new(Wire { allowance: u64::MAX.into(), ..Wire::default() });
        let own = wire.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten().filter(|_| !own.is_cut.load(SeqCst)) {
                let Ok(far) = TcpStream::connect(&address) else { continue };
                own.connections.fetch_add(1, SeqCst);
                for (from, to, is_sending) in [(&near, &far, true), (&far, &near, false)] {
                    let wire = own.clone();
                    let from = from.try_clone().unwrap();
                    let to = to.try_clone().unwrap();
                    std::thread::spawn(move || wire.relay(from, to, is_sending));
                }
            }
        });
        (wire, ticket)
    }

    pub fn is_spent(&self) -> bool {
        self.total.load(SeqCst) >= self.allowance.load(SeqCst)
    }

    fn relay(&self, mut from: TcpStream, mut to: TcpStream, is_sending: bool) {
        let mut block = [0; 16 << 10];
        let tick = Duration::from_millis(10);
        from.set_read_timeout(Some(tick)).and(to.set_nodelay(true)).unwrap();
        while !self.is_cut.load(SeqCst) {
            let count = match from.read(&mut block) {
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => continue,
                Ok(count @ 1..) => count as u64,
                _ => break,
            };
            while self.is_frozen.load(SeqCst) || self.is_spent() {
                std::thread::sleep(tick);
            }
            if self.is_cut.load(SeqCst) {
                break;
            }
            let before = self.total.fetch_add(count, SeqCst);
            self.sent.fetch_add(if is_sending { count } else { 0 }, SeqCst);
            let cut = self.cuts.lock().unwrap().pop_if(|&mut at| at < before + count);
            let passes = cut.map_or(count, |at| at.saturating_sub(before));
            if to.write_all(&block[..passes as usize]).is_err() || cut.is_some() {
                break;
            }
        }
        let _ = [from, to].map(|socket| socket.shutdown(Shutdown::Both));
    }
}
