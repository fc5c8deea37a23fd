//! Runs the rare operations that are kept out of the inner loop: repeated accesses, matrix products, textures and
//! fences.

use super::LaneFault;
use super::access::WarpMemory;
use super::collective::mask_where;
use crate::observer::WarpSite;
use crate::plan::Handler;
use std::sync::atomic::{Ordering, fence};
use warpstep_gpu_interface::{FaultCause, Mask, lanes};
use warpstep_ir::{Op, Repeat};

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
            Op::MatrixProduct(product) if site.lanes == Mask::MAX => {
                self.env.worker.cpu.run(
                    #[inline(always)]
                    || crate::math::multiply(product, self.registers),
                );
                Ok(())
            }
            Op::MatrixProduct(_) => {
                let cause = FaultCause::Unsupported(
                    "a matrix product by fewer than 32 lanes, which PTX leaves undefined".into(),
                );
                Err(LaneFault::new(site.lanes.trailing_zeros() as usize, cause))
            }
            Op::Texture(texture) => self.env.worker.cpu.run(
                #[inline(always)]
                || self.texture(texture, &site),
            ),
            _ => {
                fence(Ordering::SeqCst);
                Ok(())
            }
        }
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
