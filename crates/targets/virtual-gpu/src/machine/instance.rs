//! Loads a module on one device, by placing and initialising its variables.

use std::collections::BTreeMap;
use std::sync::Arc;
use warpstep_agent_protocol::Rows;
use warpstep_interpreter::{AllocationPurpose, Memory};
use warpstep_ir::{Module, ModuleInstance, Pc, Space, VariableInfo};

/// Returns `None` if memory runs out.
///
/// All devices share the managed variables, so the first instance fills in `managed` and later ones read it. `placed`
/// has the addresses that a recording gives to some variables.
pub fn instantiate(
    module: Arc<Module>,
    base: Pc,
    device: u32,
    managed: &mut Vec<u64>,
    placed: &BTreeMap<&str, Rows>,
    memory: &Memory,
) -> Option<ModuleInstance> {
    let is_first = managed.is_empty();
    let place = |(index, variable): (usize, &VariableInfo)| {
        let purpose = match variable.space {
            Space::Shared => return Some(0),
            _ if variable.is_managed && !is_first => return Some(managed[index]),
            _ if variable.is_managed => AllocationPurpose::ManagedVariable,
            Space::Constant => AllocationPurpose::Constant,
            _ => AllocationPurpose::Variable,
        };
        match placed
            .get(&*variable.name)
            .filter(|rows| rows.width == variable.size && purpose != AllocationPurpose::Constant)
        {
            Some(rows) => memory.place_variable(purpose, variable, rows.address),
            None => memory.allocate_variable(purpose, variable, device),
        }
    };
    let addresses: Vec<u64> = module.variables.iter().enumerate().map(place).collect::<Option<_>>()?;
    managed.clone_from(&addresses);
    let instance = ModuleInstance { module, base, addresses };
    for (variable, &address) in instance.module.variables.iter().zip(&instance.addresses) {
        if address != 0 && (is_first || !variable.is_managed) {
            memory.write(address, &instance.initial_bytes(variable));
        }
    }
    Some(instance)
}
