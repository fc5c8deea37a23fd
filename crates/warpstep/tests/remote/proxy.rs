//! A TCP proxy in front of a test's monitor. It counts bytes, and can cut or freeze its connections.

use crate::test_monitor::TestMonitor;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Default)]
pub struct FaultyProxy {
    /// The bytes forwarded towards the monitor.
    pub sent: AtomicU64,
    /// The bytes forwarded in both directions.
    pub total: AtomicU64,
    pub connections: AtomicU64,
    /// While this is set, every connection is closed.
    pub is_cut: AtomicBool,
    /// While this is set, connections stay open but nothing passes.
    pub is_frozen: AtomicBool,
    /// The proxy freezes when `total` reaches this.
    pub freeze_at: AtomicU64,
    /// The values of `total` at which a connection is closed, in descending order.
    pub cuts: Mutex<Vec<u64>>,
}

impl FaultyProxy {
    /// Starts a proxy, and also returns a ticket that leads through it.
    pub fn in_front_of(monitor: &TestMonitor) -> (Arc<FaultyProxy>, String) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = monitor.address.clone();
        let ticket = monitor.ticket.replace(&address, &listener.local_addr().unwrap().to_string());
        let proxy = Arc::new(FaultyProxy { freeze_at: u64::MAX.into(), ..FaultyProxy::default() });
        let shared = proxy.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| !shared.is_cut.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(&address) else { continue };
                shared.connections.fetch_add(1, SeqCst);
                for (from, to, is_sending) in [(&client, &server, true), (&server, &client, false)] {
                    let proxy = shared.clone();
                    let from = from.try_clone().unwrap();
                    let to = to.try_clone().unwrap();
                    std::thread::spawn(move || proxy.relay(from, to, is_sending));
                }
            }
        });
        (proxy, ticket)
    }

    pub fn has_reached_freeze(&self) -> bool {
        self.total.load(SeqCst) >= self.freeze_at.load(SeqCst)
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
            while self.is_frozen.load(SeqCst) || self.has_reached_freeze() {
                std::thread::sleep(tick);
            }
            if self.is_cut.load(SeqCst) {
                break;
            }
            let before = self.total.fetch_add(count, SeqCst);
            self.sent.fetch_add(if is_sending { count } else { 0 }, SeqCst);
            let cut = self.cuts.lock().unwrap().pop_if(|&mut at| at < before + count);
            let forwarded = cut.map_or(count, |at| at.saturating_sub(before));
            if to.write_all(&block[..forwarded as usize]).is_err() || cut.is_some() {
                break;
            }
        }
        let _ = [from, to].map(|socket| socket.shutdown(Shutdown::Both));
    }
}
