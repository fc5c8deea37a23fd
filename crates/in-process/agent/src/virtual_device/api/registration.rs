//! The runtime's internal functions, with which the constructors that nvcc generates register modules.

use crate::cuda::images::FatbinWrapper;
use crate::process::{Out, UserPtr, UserString, give_up, lock};
use crate::virtual_device::state::registry::{ModuleSource, ModuleSymbol, registry};
use crate::virtual_device::state::with_state;
use std::sync::Mutex;

// A module's handle points to its number.
entry_points! {
    __cudaRegisterFatBinary(wrapper: UserPtr<FatbinWrapper>) -> u64 => register_module(wrapper),
    __cudaRegisterFatBinaryEnd() -> () => (),
    __cudaUnregisterFatBinary(module: &u32) -> () => registry().remove_module(*module),
    __cudaRegisterFunction(module: &u32, stub: u64, _device_name: u64, name: UserString) -> () =>
        _ = registry().kernels.insert(stub, symbol(*module, name)),
    __cudaRegisterVar(module: &u32, shadow: u64, _device_name: u64, name: UserString) -> () =>
        _ = registry().variables.insert(shadow, symbol(*module, name)),
    __cudaRegisterManagedVar(module: &u32, pointer: Out<u64>, _device_name: u64, name: UserString) -> () =>
        _ = registry().managed.insert(pointer.address(), (symbol(*module, name), pointer)),
    __cudaInitModule(module: &u32) -> u64 => {
        bind_managed_variables(*module);
        true.into()
    },
}

fn symbol(module: u32, name: UserString) -> ModuleSymbol {
    ModuleSymbol { module, name: name.read().unwrap_or_default() }
}

fn register_module(wrapper: UserPtr<FatbinWrapper>) -> u64 {
    // A library loses its handle when it is closed. This list keeps LeakSanitizer from reporting that.
    static HANDLES: Mutex<Vec<&u32>> = Mutex::new(Vec::new());
    let handle: &u32 = Box::leak(Box::new(registry().add_module(ModuleSource::BuiltIn(wrapper))));
    lock(&HANDLES).push(handle);
    std::ptr::from_ref(handle) as u64
}

/// Sets the host's pointers to the module's `__managed__` variables. This is called before host code first uses one.
fn bind_managed_variables(module: u32) {
    let managed = registry().managed.clone();
    let result = with_state(|state| {
        for (symbol, pointer) in managed.into_values().filter(|(symbol, _)| symbol.module == module) {
            let address = state.find_variable(symbol.clone())?.address;
            pointer.write(address)?;
            registry().variables.insert(address, symbol);
        }
        Ok(())
    });
    if result.is_err() {
        give_up("the program uses a __managed__ variable of a module that cannot be loaded");
    }
}
