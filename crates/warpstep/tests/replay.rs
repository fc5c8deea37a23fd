//! The command log alone is enough to do a program's work again, and an observer sees that work.

mod support;

use std::cell::RefCell;
use std::rc::Rc;
use warpstep_agent_protocol::{DeviceCommand, HostEvent, Rows};
use warpstep_gpu_interface::{AccessDirection, Gpu, GpuEvent, Lane, Mask, Pc, ProgramExit};
use warpstep_interpreter::{AccessEvent, LaunchedKernel, ObserverInterest, ResidentBlock, WarpSite};
use warpstep_virtual_gpu::{
    AdvanceOptions, ExecutionOptions, LaunchStop, Machine, Memory, Observer, VirtualGpu, VirtualGpuOptions,
};

#[derive(Default)]
struct Counts {
    bytes_written: u32,
    barriers: u32,
}

struct Counter(Rc<RefCell<Counts>>);

struct Logger {
    commands: Rc<RefCell<Vec<DeviceCommand>>>,
    /// The upload that is under way, whose bytes have arrived by the next event.
    upload: Option<Rows>,
}

impl Observer for Logger {
    fn host_event(&mut self, event: &HostEvent, memory: &Memory) {
        if let Some(Rows { address, width, .. }) = self.upload.take() {
            let mut bytes = vec![0; width as usize];
            memory.read(address, &mut bytes);
            self.commands.borrow_mut().push(DeviceCommand::Write { address, bytes: bytes.into() });
        }
        self.upload = if let &HostEvent::Upload(rows) = event { Some(rows) } else { None };
    }

    fn command(&mut self, command: &DeviceCommand, _: &Memory) {
        self.commands.borrow_mut().push(command.clone());
    }

    fn interest(&self, _: &WarpSite<'_>) -> ObserverInterest {
        ObserverInterest::default()
    }
}

impl Observer for Counter {
    fn interest(&self, _: &WarpSite<'_>) -> ObserverInterest {
        ObserverInterest { accesses: true, ..ObserverInterest::default() }
    }

    fn access(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        if access.direction == AccessDirection::Write {
            self.0.borrow_mut().bytes_written += site.lanes.count_ones() * access.size;
        }
    }

    fn barrier_released(&mut self, _: &LaunchedKernel, _: ResidentBlock, _: u8, _: u32, _: &[Mask], _: Lane) {
        self.0.borrow_mut().barriers += 1;
    }
}

#[test]
fn a_log_replays_without_its_program() {
    const N: usize = 32;
    let mut command = std::process::Command::new(support::program("examples/matmul.cu", "-O2 -lineinfo"));
    command.arg(N.to_string()).stdout(std::process::Stdio::null());
    let log = Rc::new(RefCell::new(Vec::new()));
    let execution = ExecutionOptions { threads: 1, ..ExecutionOptions::default() };
    let shared = log.clone();
    let observe = Box::new(move || Box::new(Logger { commands: shared.clone(), upload: None }) as Box<dyn Observer>);
    let options = VirtualGpuOptions { devices: 1, execution, observe: Some(observe), interrupt: Default::default() };
    let mut gpu = VirtualGpu::start(
        command,
        &[include_bytes!(concat!(env!("WARPSTEP_LIBRARIES"), "/libwarpstep_agent.so"))],
        options,
    )
    .unwrap();
    let exit = std::iter::repeat_with(|| gpu.resume()).find(|event| matches!(event, GpuEvent::Exited(_)));
    assert!(matches!(exit, Some(GpuEvent::Exited(ProgramExit::Code(0)))));

    let mut machine = Machine::new(1, Pc(1 << 50), execution).unwrap();
    let counts = Rc::default();
    let mut last_allocation = 0;
    machine.observer = Some(Box::new(Counter(Rc::clone(&counts))));
    for command in log.take() {
        if let DeviceCommand::Allocate { address, .. } = command {
            last_allocation = address;
        }
        machine.apply(&command).unwrap();
        assert!(matches!(
            std::iter::repeat_with(|| machine.advance(AdvanceOptions::default())).flatten().next(),
            Some(LaunchStop::Finished)
        ));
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
