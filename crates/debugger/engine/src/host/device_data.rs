//! Finds the device's variables at a stop in host code.
//!
//! Under the name of a `__device__`, `__constant__` or `__managed__` variable, gdb finds only a placeholder that never
//! holds its value. So warpstep evaluates an expression that names one itself, and gdb supplies the host's variables.

use super::answers::list;
use super::{HostContext, StoppedHost};
use warpstep_gpu_interface::{GpuKind, Unavailable};
use warpstep_symbols::{
    DebugInfo, Error, HostStop, Object, Result, Scope, Type, names_address_space, parse_type, variable_names,
};

/// Reads are cached in pages of this size, since asking gdb for a page costs the same as asking for a byte.
const PAGE_SIZE: u64 = 4096;

fn defines(symbols: &dyn DebugInfo, name: &str) -> bool {
    symbols.global_scope().device_variable(name, |_| Ok(0)).is_some()
}

fn not_loaded(name: &str) -> Error {
    Error::Invalid(format!("{name} is a variable of the device, and the program has not loaded its module yet."))
}

impl HostContext<'_> {
    /// Whether an expression may name a variable of the device, in whichever frame of the host it is evaluated.
    pub fn may_name_device_data(self, text: &str) -> bool {
        let is_defined = |name: &String| self.code.all().any(|symbols| defines(symbols, name));
        names_address_space(text) || variable_names(text).iter().any(is_defined)
    }
}

impl StoppedHost<'_> {
    /// Whether an expression names data of the device in this frame. If not, gdb can evaluate it alone.
    pub fn names_device_data(&self, text: &str) -> bool {
        let is_on_device = |name: &String| self.device_variable(name).is_some() || self.points_to_real_gpu(name);
        names_address_space(text) || variable_names(text).iter().any(is_on_device)
    }

    /// Whether a host variable points into the memory of a real GPU, which gdb cannot read.
    fn points_to_real_gpu(&self, name: &str) -> bool {
        let is_on_device = |address| self.context.gpu.get().is_ok_and(|gpu| gpu.read_global(address, 1).is_some());
        self.context.target.kind != GpuKind::Virtual
            && self.host_type(name).is_some_and(|ty| ty.pointed_array().is_some())
            && self.evaluate_number(name).is_some_and(is_on_device)
    }

    /// Returns the type of a host variable, if the device's code knows that type too.
    fn host_type(&self, name: &str) -> Option<Type> {
        let shown = self.console(&format!("whatis {name}")).ok()?;
        let type_name = shown.trim().strip_prefix("type = ")?;
        let mut scopes = self.context.code.all().map(|symbols| symbols.global_scope()).chain([Scope::empty()]);
        scopes.find_map(|scope| parse_type(type_name, &scope))
    }

    /// Returns `None` if the name means something of the host's own in this frame.
    fn device_variable(&self, name: &str) -> Option<Result<Object>> {
        let code = self.context.code;
        // gdb's answer begins with `Symbol "NAME" is static storage` for a global, and is an error for an unknown name.
        let storage = self.console(&format!("info address {name}")).ok();
        if storage.as_ref().is_some_and(|text| !text.contains("static storage") && !text.contains("without debugging"))
        {
            return None;
        }
        let library =
            storage.and_then(|_| self.host.library_at(self.context, self.evaluate_number(&format!("&{name}"))?));
        let is_in_file = match library.filter(|_| self.host_type(name).is_some()) {
            Some(path) => code.in_library(&path).iter().any(|symbols| defines(&**symbols, name)),
            None => code.in_file().unwrap_or_default().iter().any(|symbols| defines(&**symbols, name)),
        };
        let mut modules: Vec<_> = code.loaded.iter().filter(|symbols| defines(&***symbols, name)).collect();
        if modules.is_empty() && !is_in_file || self.is_host_local(name) {
            return None;
        }
        // Each source file may have a static variable of this name.
        if let (Some(line), [_, _, ..]) = (self.frame().ok().and_then(|frame| frame.site.line), &modules[..]) {
            modules.retain(|symbols| symbols.find_file(&line.file).is_some());
            if modules.len() != 1 {
                return Some(Err(Error::Invalid(format!("Several modules have a {name}; look at it from a kernel."))));
            }
        }
        let Some(symbols) = modules.first() else { return Some(Err(not_loaded(name))) };
        let locate = |symbol: &str| {
            let gpu = self.context.gpu.get();
            let mut addresses = gpu.map(|gpu| gpu.variable_addresses(symbols.base(), symbol)).unwrap_or_default();
            addresses.dedup();
            match addresses[..] {
                [] => Err(not_loaded(name)),
                [address] => Ok(address),
                _ => Err(Error::Invalid(format!("Each device has its own {name}; look at it from a kernel."))),
            }
        };
        let found = symbols.global_scope().device_variable(name, locate)?;
        Some(found.and_then(|object| match (&object.ty, object.address()) {
            (_, None | Some(0)) => Err(not_loaded(name)),
            // Without -G, only the placeholder has a type.
            (Type::Void, Some(address)) => Ok(self.host_type(name).map_or(object, |ty| Object::at(ty, address))),
            _ => Ok(object),
        }))
    }

    /// A function's static variable hides a global one, though both have static storage.
    fn is_host_local(&self, name: &str) -> bool {
        let names = self.ask("-stack-list-variables", "--no-values").unwrap_or_default();
        list(&names["variables"]).any(|variable| variable["name"] == name)
    }
}

impl HostStop for StoppedHost<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> std::result::Result<(), Unavailable> {
        let offset = (address % PAGE_SIZE) as usize;
        let start = address - offset as u64;
        let mut pages = self.pages.borrow_mut();
        // A real GPU refuses a whole page that reaches past an allocation, and gdb must not answer in its place.
        let page = (self.context.target.kind == GpuKind::Virtual)
            .then(|| pages.entry(start).or_insert_with(|| self.read_memory(start, PAGE_SIZE as usize)));
        let cached = page.and_then(|page| page.get(offset..offset + bytes.len()).map(<[u8]>::to_vec));
        let found = cached.unwrap_or_else(|| self.read_memory(address, bytes.len()));
        bytes.copy_from_slice(found.get(..bytes.len()).ok_or(Unavailable::Memory(address))?);
        Ok(())
    }

    fn variable(&self, name: &str) -> Option<Result<Object>> {
        self.device_variable(name).or_else(|| {
            let address = self.evaluate_number(&format!("&{name}")).filter(|_| !name.starts_with('$'))?;
            let unknown = || {
                Error::Invalid(format!("The device's code does not know the type of {name}, so print it on its own."))
            };
            Some(self.host_type(name).map(|ty| Object::at(ty, address)).ok_or_else(unknown))
        })
    }
}
