//! The virtual GPU as a debugger's target.

use super::VirtualGpu;
use crate::exec::Grid;
use crate::memory::window;
use warpstep_commands::limits;
use warpstep_gpu::*;

impl VirtualGpu {
    fn grid(&self) -> Result<&Grid, Unavailable> {
        self.clients.first().and_then(|client| client.machine.grid.as_ref()).ok_or(Unavailable::Exited)
    }

    fn grid_mut(&mut self) -> Result<&mut Grid, Unavailable> {
        self.clients.first_mut().and_then(|client| client.machine.grid.as_mut()).ok_or(Unavailable::Exited)
    }
}

impl Inspect for VirtualGpu {
    fn devices(&self) -> Vec<Device> {
        let warps_per_sm = limits::THREADS_PER_SM / WARP_SIZE as u32;
        let device =
            Device { name: limits::NAME.into(), capability: limits::CAPABILITY, sms: limits::SMS, warps_per_sm };
        vec![device; self.options.devices as usize]
    }

    fn warps(&self) -> Vec<Warp> {
        self.grid().map(Grid::warps).unwrap_or_default()
    }

    fn register_names(&self, frame: Activation) -> Vec<String> {
        self.grid().map(|grid| grid.register_names(frame)).unwrap_or_default()
    }

    fn launches(&self) -> &[Launch] {
        self.grid().map_or(&[], |grid| std::slice::from_ref(&grid.kernel.launch))
    }

    fn launch(&self, _: WarpId) -> Option<&Launch> {
        self.launches().first()
    }

    fn pc(&self, lane: Lane) -> Option<Pc> {
        self.grid().ok()?.pc(lane)
    }

    fn coordinates(&self, lane: Lane) -> Option<Thread> {
        self.grid().ok()?.coordinates(lane)
    }

    fn call_stack(&self, lane: Lane) -> Vec<Pc> {
        self.grid().map(|grid| grid.call_stack(lane)).unwrap_or_default()
    }

    fn register(&self, frame: Activation, name: &str) -> Result<u64, Unavailable> {
        self.grid()?.register(frame, name)
    }

    fn address_of(&self, frame: Activation, symbol: &str) -> Result<u64, Unavailable> {
        self.grid()?.address_of(frame, symbol)
    }

    fn to_generic(&self, _: Lane, space: Space, address: u64) -> u64 {
        if address >> 32 == 0 { window(space) + address } else { address }
    }

    fn read(&self, lane: Lane, address: u64, bytes: &mut [u8]) -> Result<(), Unavailable> {
        self.grid()?.read(&self.clients[0].machine.memory, lane, address, bytes)
    }

    fn last_passed(&self, frame: Activation, waypoint: Waypoint) -> Option<u64> {
        self.grid().ok()?.last_passed(frame, waypoint)
    }
}

impl Gpu for VirtualGpu {
    fn ran_all_kernels(&self) -> bool {
        !self.was_let_down
    }

    fn set_breakpoints(&mut self, pcs: &[Pc]) {
        self.breakpoints = pcs.to_vec();
        self.clients.iter_mut().for_each(|client| client.machine.set_breakpoints(pcs));
    }

    fn track(&mut self, function: Pc, waypoints: Vec<Waypoint>) {
        if let Some(client) = self.clients.first_mut() {
            client.machine.tracked.insert(function, waypoints);
        }
    }

    fn resume(&mut self) -> Event {
        if let Ok(grid) = self.grid_mut() {
            grid.end_step();
        }
        self.run()
    }

    fn step(&mut self, lane: Lane, goal: Goal<'_>) -> Event {
        match self.grid_mut() {
            Ok(grid) => grid.begin_step(lane, goal),
            Err(_) => return Event::ThreadExited,
        }
        let event = self.run();
        if let (Event::Interrupted, Ok(grid)) = (&event, self.grid_mut()) {
            grid.end_step();
        }
        event
    }

    fn set_register(&mut self, frame: Activation, name: &str, value: u64) -> Result<(), Unavailable> {
        self.grid_mut()?.set_register(frame, name, value)
    }

    fn write(&mut self, lane: Lane, address: u64, bytes: &[u8]) -> Result<(), Unavailable> {
        let machine = &mut self.clients.first_mut().ok_or(Unavailable::Exited)?.machine;
        machine.grid.as_mut().ok_or(Unavailable::Exited)?.write(&machine.memory, lane, address, bytes)
    }
}
