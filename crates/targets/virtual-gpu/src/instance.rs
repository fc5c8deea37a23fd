//! A module on one device: where its variables are.

use crate::memory::{Memory, Use};
use std::collections::BTreeMap;
use std::sync::Arc;
use warpstep_agent_protocol::Rows;
use warpstep_gpu_interface::Pc;
use warpstep_ptx::{Initial, Kind, Module, Space, Symbol, Variable};

pub struct Instance {
    pub module: Arc<Module>,
    pub base: Pc,
    /// By variable. Shared variables have 0, as each kernel places them for itself.
    pub addresses: Vec<u64>,
}

impl Instance {
    /// `managed` holds the module's managed variables, which all devices share; the first instance fills it in.
    /// `placed` has the addresses that a recording gives some. `None` if memory runs out.
    pub fn new(
        module: Arc<Module>,
        base: Pc,
        device: u32,
        managed: &mut Vec<u64>,
        placed: &BTreeMap<&str, Rows>,
        memory: &Memory,
    ) -> Option<Instance> {
        let is_first = managed.is_empty();
        let place = |(index, variable): (usize, &Variable)| {
            let purpose = match variable.space {
                Space::Shared => return Some(0),
                _ if variable.is_managed && !is_first => return Some(managed[index]),
                _ if variable.is_managed => Use::ManagedVariable,
                Space::Const => Use::Constant,
                _ => Use::Variable,
            };
            match placed.get(&*variable.name).filter(|rows| rows.width == variable.size && purpose != Use::Constant) {
                Some(rows) => memory.place_variable(purpose, variable, rows.address),
                None => memory.allocate_variable(purpose, variable, device),
            }
        };
        let addresses: Vec<u64> = module.variables.iter().enumerate().map(place).collect::<Option<_>>()?;
        managed.clone_from(&addresses);
        let instance = Instance { module, base, addresses };
        for (variable, &address) in instance.module.variables.iter().zip(&instance.addresses) {
            if address != 0 && (is_first || !variable.is_managed) {
                memory.write(address, &instance.initial_bytes(variable));
            }
        }
        Some(instance)
    }

    pub fn entry(&self, function: usize) -> Pc {
        self.base.plus(self.module.functions[function].first)
    }

    pub fn address(&self, symbol: Symbol) -> u64 {
        match symbol {
            Symbol::Function(index) => self.entry(index).0,
            Symbol::Variable(index) => self.addresses[index],
        }
    }

    fn initial_bytes(&self, variable: &Variable) -> Vec<u8> {
        let element = variable.element;
        let bits = |initial: &Initial| match initial {
            Initial::Literal(literal) => literal.bits(element.size, element.kind == Kind::Float),
            Initial::Address { symbol, offset, shift } => {
                // A function that is declared but nowhere defined, such as a pure virtual, is null: calling it faults.
                let address = self.module.resolve(variable.unit, symbol).map_or(0, |symbol| self.address(symbol));
                address.wrapping_add(*offset) >> shift
            }
        };
        let bytes = |initial| u128::from(bits(initial)).to_le_bytes().into_iter().take(element.size as usize);
        variable.initial.iter().flat_map(bytes).collect()
    }
}
