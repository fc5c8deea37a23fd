//! Runs the rare operations that are kept out of the inner loop: repeated accesses, matrix products, textures,
//! asynchronous copies and fences.

use super::LaneFault;
use super::access::{AccessRequest, WarpMemory};
use super::collective::mask_where;
use crate::observer::WarpSite;
use crate::plan::Handler;
use std::sync::atomic::{Ordering, fence};
use warpstep_gpu_interface::{AccessDirection, FaultCause, Mask, lanes};
use warpstep_ir::{Alignment, AsyncGroup, Op, Repeat, Src, TextureAction};

impl WarpMemory<'_, '_, '_, '_> {
    #[inline(never)]
    pub fn run_compound(&mut self, op: &Op, body: &[Handler], site: WarpSite<'_>) -> Result<(), Box<LaneFault>> {
        match op {
            Op::Repeat(repeat) if repeat.is_atomic => {
                let _lock = self.env.context.memory.lock_wide_access();
                self.env.worker.holds_wide_lock = true;
                let result = lanes(site.lanes)
                    .try_for_each(|lane| self.repeat(repeat, body, WarpSite { lanes: 1 << lane, ..site }));
                self.env.worker.holds_wide_lock = false;
                result
            }
            Op::Repeat(repeat) => self.repeat(repeat, body, site),
            Op::MatrixProduct(product) if site.lanes == Mask::MAX => self.multiply(product, &site),
            Op::MatrixProduct(_) => {
                let cause = FaultCause::Unsupported(
                    "a matrix product by fewer than 32 lanes, which PTX leaves undefined".into(),
                );
                Err(LaneFault::new(site.lanes.trailing_zeros() as usize, cause))
            }
            Op::Texture(texture) if let TextureAction::Image(action) = texture.action => {
                self.image(action, texture, site.lanes)
            }
            Op::Texture(texture) => self.env.worker.cpu.run(
                #[inline(always)]
                || self.texture(texture, &site),
            ),
            Op::AsyncCopy(copy) => self.start_copies(copy, &site),
            &Op::ArriveAfterCopies(mbarrier) => self.arrive_after_copies(mbarrier, &site),
            Op::RequireAlignment(rule) => self.require_alignment(rule, &site),
            _ => {
                self.synchronise(op, &site);
                Ok(())
            }
        }
    }

    fn synchronise(&mut self, op: &Op, site: &WarpSite<'_>) {
        match *op {
            Op::Commit(AsyncGroup::Product) => self.commit_products(site),
            Op::Commit(group) => self.copy_engine(site).commit(site, group),
            Op::Wait(wait) => self.copy_engine(site).finish_groups(site, wait),
            Op::AwaitMbarrier(mbarrier, has_passed) => self.await_mbarrier(mbarrier, has_passed, site),
            _ => fence(Ordering::SeqCst),
        }
    }

    fn require_alignment(&mut self, rule: &Alignment, site: &WarpSite<'_>) -> Result<(), Box<LaneFault>> {
        let direction = if rule.writes { AccessDirection::Write } else { AccessDirection::Read };
        let request = AccessRequest { address: rule.address, direction, size: 1, overhang: 0 };
        let base = rule.address.register().map_or([self.generic_address(rule.address, 0) as u32; _], |base| {
            self.registers.row::<u32>(Src::Reg(base)).map(|base| base.wrapping_add(rule.address.offset as u32))
        });
        if rule.bytes.is_power_of_two() && base.into_iter().fold(0, |all, own| all | own).is_multiple_of(rule.bytes) {
            return Ok(());
        }
        for lane in lanes(site.lanes) {
            let address = self.generic_address(rule.address, lane);
            if !address.is_multiple_of(rule.bytes.into())
                && let Some(cause) = self.fault_at(request, address, rule.bytes)
            {
                self.report_fault(site, lane, cause)
                    .or_else(|fault| if rule.is_tolerated { Ok(()) } else { Err(fault) })?;
            }
        }
        Ok(())
    }

    /// Tells observers of a lane's fault, and fails unless the lane may go on.
    pub fn report_fault(&mut self, site: &WarpSite<'_>, lane: usize, cause: FaultCause) -> Result<(), Box<LaneFault>> {
        self.env.context.notify(|observer| observer.access_faulted(site, lane, &cause));
        if self.may_skip(&cause) { Ok(()) } else { Err(LaneFault::new(lane, cause)) }
    }

    fn repeat(&mut self, repeat: &Repeat, body: &[Handler], mut site: WarpSite<'_>) -> Result<(), Box<LaneFault>> {
        let times = self.registers.row::<u32>(repeat.times);
        for done in 0.. {
            site.lanes = mask_where(site.lanes, |lane| times[lane] > done);
            if site.lanes == 0 {
                break;
            }
            for (op, handler) in repeat.body.iter().zip(body) {
                match handler {
                    Handler::Compute(code) => code(self.registers, site.lanes),
                    _ => {
                        if self.env.context.attention(&site).accesses {
                            self.report_access(op, &site);
                        }
                        self.run::<true>(op, site.lanes)?;
                    }
                }
            }
        }
        Ok(())
    }
}
