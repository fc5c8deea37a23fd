//! Lowers fences, both those that order threads and those between proxies.

use crate::lowering::{Lowering, Result};
use crate::memory::scope;
use crate::modifiers::Modifiers;
use warpstep_ir::{Fence, MemoryScope, Op};
use warpstep_ptx::Operand;

impl<'a> Lowering<'a, '_> {
    pub fn fence(&mut self, opcode: &str, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let is_proxy = modifiers.take("proxy");
        if is_proxy && modifiers.take("async") {
            let spaces = [("global", false), ("shared::cta", true), ("shared::cluster", true)];
            let is_shared = modifiers.choose(&spaces);
            let fence = Fence::AsyncProxy { shared: is_shared != Some(false), global: is_shared != Some(true) };
            self.ops.push(Op::Fence(fence));
            return Ok(());
        }
        let orders =
            [("sc", (true, true)), ("acq_rel", (true, true)), ("acquire", (true, false)), ("release", (false, true))];
        let (acquires, releases) = modifiers.choose(&orders).unwrap_or((true, true));
        let scope = if opcode == "membar" && modifiers.take("gl") { MemoryScope::Device } else { scope(modifiers) };
        // These narrow a fence to mbarriers or to shared memory. Taking them for whole fences can only hide a race.
        modifiers.take_where(|name| name == "mbarrier_init" || name.starts_with("sync_restrict::"));
        if !is_proxy {
            self.ops.push(Op::Fence(Fence::Memory { scope, acquires, releases }));
        } else if modifiers.take("async::generic") {
            self.ops.push(Op::Fence(Fence::AsyncProxy { shared: true, global: false }));
        } else {
            // Tensor maps and aliased addresses have no caches of their own here.
            modifiers.require(&[("alias", ()), ("tensormap::generic", ())])?;
            operands.first().map(|map| self.address(modifiers, map)).transpose()?;
        }
        Ok(())
    }
}
