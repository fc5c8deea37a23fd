//! The command log alone is enough to do a program's work again, and an observer sees that work.

mod support;

use std::cell::RefCell;
use std::rc::Rc;
use warpstep_commands::Command;
use warpstep_gpu::{Dim3, Direction, Event, Exit, Gpu, Pc};
use warpstep_virtual_gpu::{AccessEvent, Machine, Observer, Options, Site, Stop, VirtualGpu};

#[derive(Default)]
struct Counts {
    bytes_written: u32,
    barriers: u32,
}

struct Counter(Rc<RefCell<Counts>>);

impl Observer for Counter {
    fn access(&mut self, site: Site, access: AccessEvent<'_>) {
        if access.direction == Direction::Write {
            self.0.borrow_mut().bytes_written += site.lanes.count_ones() * access.size;
        }
    }

    fn barrier_released(&mut self, _: Dim3, _: u8) {
        self.0.borrow_mut().barriers += 1;
    }
}

#[test]
fn a_log_replays_without_its_program() {
    const N: usize = 32;
    let mut command = std::process::Command::new(support::program("examples/matmul.cu", "-O2 -lineinfo"));
    command.arg(N.to_string()).stdout(std::process::Stdio::null());
    let options =
        Options { devices: 1, threads: 1, is_debugged: false, keeps_log: true, interrupt: Default::default() };
    let mut gpu = VirtualGpu::start(
        command,
        &[include_bytes!(concat!(env!("WARPSTEP_LIBRARIES"), "/libwarpstep_agent.so"))],
        options,
    )
    .unwrap();
    let exit = std::iter::repeat_with(|| gpu.resume()).find(|event| matches!(event, Event::Exited(_)));
    assert!(matches!(exit, Some(Event::Exited(Exit::Code(0)))));

    let (mut machine, counts, mut last_allocation) = (Machine::new(1, Pc(1 << 50)).unwrap(), Rc::default(), 0);
    machine.observer = Some(Box::new(Counter(Rc::clone(&counts))));
    for command in gpu.logs()[0].clone() {
        if let Command::Allocate { address, .. } = command {
            last_allocation = address;
        }
        machine.apply(command).unwrap();
        assert!(matches!(std::iter::repeat_with(|| machine.advance()).flatten().next(), Some(Stop::Finished)));
    }

    let mut product = [0; N * N * 4];
    machine.arena().read(last_allocation, &mut product);
    for (index, bytes) in product.as_chunks().0.iter().enumerate() {
        let term = |k: usize| (((index / N * N + k) % 7) as f32 - 2.0) * (((k * N + index % N) % 5) as f32 - 1.0);
        assert_eq!(f32::from_le_bytes(*bytes), (0..N).map(term).sum::<f32>());
    }
    // Four blocks go through two tiles. For each, a thread writes two floats and passes two barriers; then it writes its result.
    assert_eq!(
        (counts.borrow().bytes_written, counts.borrow().barriers),
        ((N * N) as u32 * (2 * 2 + 1) * 4, 4 * 2 * 2)
    );
}
