//! The rarer operations, kept out of the inner loop.

use super::Trouble;
use super::access::Access;
use super::collective::mask_where;
use crate::observer::Site;
use crate::plan::Handler;
use std::sync::atomic::{Ordering, fence};
use warpstep_gpu_interface::{Cause, Mask, lanes};
use warpstep_ir::{Op, Repeat};

impl Access<'_, '_, '_, '_> {
    #[inline(never)]
    pub fn run_compound(&mut self, op: &Op, body: &[Handler], site: Site<'_>) -> Result<(), Trouble> {
        match op {
            Op::Repeat(repeat) if repeat.is_atomic => {
                let _lock = self.env.world.memory.lock_wide_access();
                self.env.worker.is_exclusive = true;
                let result =
                    lanes(site.lanes).try_for_each(|lane| self.repeat(repeat, body, Site { lanes: 1 << lane, ..site }));
                self.env.worker.is_exclusive = false;
                result
            }
            Op::Repeat(repeat) => self.repeat(repeat, body, site),
            Op::Product(product) if site.lanes == Mask::MAX => {
                self.env.worker.cpu.run(
                    #[inline(always)]
                    || crate::math::multiply(product, self.registers),
                );
                Ok(())
            }
            Op::Product(_) => {
                let cause =
                    Cause::Unsupported("a matrix product by fewer than 32 lanes, which PTX leaves undefined".into());
                Err(Box::new((site.lanes.trailing_zeros() as usize, cause)))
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

    fn repeat(&mut self, repeat: &Repeat, body: &[Handler], mut site: Site<'_>) -> Result<(), Trouble> {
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
                        if self.env.world.attention(&site).accesses {
                            self.announce(op, &site);
                        }
                        self.run::<true>(op, site.lanes)?;
                    }
                }
            }
        }
        Ok(())
    }
}
