//! Gates: a breakpoint's condition, written into a module's PTX before the driver compiles it.
//!
//! A warp reaches the gate's marker only if one of its lanes may meet the condition. The marker carries an ordinary
//! breakpoint, so the gate does nothing once that is removed, and the debugger still has the last word.

use super::CudaDebugInfo;
use super::code::{Code, Site};
use crate::debug_info::DebugInfo;
use crate::expression::Expression;
use crate::frame::CodePlace;

const LABEL: &str = "$L__gate";

impl CudaDebugInfo {
    /// Where in the module's text a gate for breakpoint `number` goes, and its PTX. Optimised code gets none.
    pub fn device_condition_ptx(
        &self,
        number: u32,
        place: CodePlace,
        condition: &Expression,
    ) -> Option<(usize, String)> {
        let site = self.site(place.pc).filter(|site| self.root(site.function).is_some())?;
        let (_, function, index) = self.code.ptx_instruction(site)?;
        let (test, passes) = condition.to_ptx(&<dyn DebugInfo>::scope(self, place))?;
        let at = function.sites[index as usize].text.start as usize;
        let label = format!("{LABEL}{number}_{at}");
        let text = format!(
            "{{\n{test}activemask.b32 %gw0;\nvote.sync.any.pred %gp0, {passes}, %gw0;\n@!%gp0 bra $L__past{number}_{at};\n\
             {label}:\npmevent 0;\n$L__past{number}_{at}:\n}}\n"
        );
        Some((at, text))
    }

    /// The whole PTX, for a module of one source file.
    pub fn ptx_source(&self) -> Option<&str> {
        if let Code::Ptx(module, _) = &self.code
            && let [unit] = &module.units[..]
        {
            Some(&unit.text)
        } else {
            None
        }
    }

    fn is_marker(&self, site: Site, prefix: &str) -> bool {
        self.code.ptx_instruction(site).is_some_and(|(module, function, index)| {
            module.text(function, index as usize).starts_with("pmevent")
                && function.label_names().any(|(name, label)| {
                    name.starts_with(prefix) && function.labels[label as usize].instruction == index
                })
        })
    }

    /// The marker of the gate for breakpoint `number`, if the statement at `pc` has one.
    pub(super) fn find_marker(&self, number: u32, start: Site) -> Option<Site> {
        let prefix = format!("{LABEL}{number}_");
        let mut statement =
            self.sites(start.function).skip(start.index as usize).take_while(|&site| self.has_same_line(site, start));
        statement.find(|&site| self.is_marker(site, &prefix))
    }

    /// At a marker, the statement has not begun.
    pub(super) fn before_gate(&self, site: Site) -> Site {
        if self.cubin().is_none() || !self.is_marker(site, LABEL) {
            return site;
        }
        let earlier = (0..site.index).rev().map(|index| Site { index, ..site });
        earlier.take_while(|&earlier| self.has_same_line(earlier, site)).last().unwrap_or(site)
    }

    fn has_same_line(&self, a: Site, b: Site) -> bool {
        self.location(a) == self.location(b)
    }
}
