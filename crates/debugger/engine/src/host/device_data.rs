//! The device's data at a stop in host code.
//!
//! Under the name of a `__device__`, `__constant__` or `__managed__` variable, gdb finds only a placeholder that never
//! holds its value. So an expression that names one is evaluated here, and gdb only supplies the host's variables.

use super::looking::number;
use crate::Session;
use warpstep_gdb_client::quote;
use warpstep_gpu_interface::{Kind, Unavailable};
use warpstep_symbols::{Error, HostStop, Object, Result, Scope, Symbols, Type, parse_type};

/// Reads are cached in pieces of this size, since a request to gdb costs the same for one byte.
const PIECE: u64 = 4096;

impl Session {
    /// Whether the host is selected, and the expression has nothing of the device's in it.
    pub(crate) fn is_for_gdb(&self, text: &str) -> bool {
        let is_on_device = |name: &String| self.device_variable(name).is_some() || self.points_to_real_device(name);
        self.is_on_host()
            && !warpstep_symbols::names_address_space(text)
            && !warpstep_symbols::variable_names(text).iter().any(is_on_device)
    }

    /// Whether the text may name a variable of the device, in whichever frame of the host it is evaluated.
    pub(super) fn may_name_device_data(&self, text: &str) -> bool {
        let is_defined = |name: &String| self.code.all().any(|symbols| defines(symbols, name));
        warpstep_symbols::names_address_space(text) || warpstep_symbols::variable_names(text).iter().any(is_defined)
    }

    pub(crate) fn forget_host_memory(&self) {
        self.host.memory.take();
    }

    fn host_number(&self, expression: &str) -> Option<u64> {
        let answer = self.ask_host("-data-evaluate-expression", &quote(format!("(unsigned long)({expression})")));
        answer.ok().map(|answer| number(&answer["value"]))
    }

    /// gdb cannot read a real GPU's memory.
    fn points_to_real_device(&self, name: &str) -> bool {
        let is_on_device = |address| self.gpu().is_ok_and(|gpu| gpu.read_global(address, 1).is_some());
        self.target.kind != Kind::Virtual
            && self.host_type(name).is_some_and(|ty| ty.pointed_array().is_some())
            && self.host_number(name).is_some_and(is_on_device)
    }

    /// `None` unless the device's code knows the type too.
    fn host_type(&self, name: &str) -> Option<Type> {
        let shown = self.host_console(&format!("whatis {name}")).ok()?;
        let spelled = shown.trim().strip_prefix("type = ")?;
        let mut scopes = self.code.all().map(Symbols::global_scope).chain([Scope::empty()]);
        scopes.find_map(|scope| parse_type(spelled, &scope))
    }

    /// `None` if the name means something of the host's own in the selected frame.
    fn device_variable(&self, name: &str) -> Option<Result<Object>> {
        // gdb's answer begins with `Symbol "NAME" is static storage` for a global, or fails if it knows of none.
        let storage = self.host_console(&format!("info address {name}")).ok();
        if storage.as_ref().is_some_and(|text| !text.contains("static storage") && !text.contains("without debugging"))
        {
            return None;
        }
        let library = storage.and_then(|_| self.library_at(self.host_number(&format!("&{name}"))?));
        let is_unloaded = match library.filter(|_| self.host_type(name).is_some()) {
            Some(path) => self.code.in_library(&path).iter().any(|symbols| defines(symbols, name)),
            None => self.code.in_file().unwrap_or_default().iter().any(|symbols| defines(symbols, name)),
        };
        let mut modules: Vec<_> = self.code.loaded.iter().filter(|symbols| defines(symbols, name)).collect();
        if modules.is_empty() && !is_unloaded || self.is_host_local(name) {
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
            let mut addresses =
                self.gpu().map(|gpu| gpu.variable_addresses(symbols.base(), symbol)).unwrap_or_default();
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
        let names = self.ask_host("-stack-list-variables", "--no-values").unwrap_or_default();
        super::looking::list(&names["variables"]).any(|variable| variable["name"] == name)
    }

    /// As much as can be read.
    pub(crate) fn read_beside_host(&self, address: u64, size: usize) -> Vec<u8> {
        let on_device = self.gpu().ok().and_then(|gpu| gpu.read_global(address, size));
        on_device.unwrap_or_else(|| self.read_on_host(address, size).unwrap_or_default())
    }

    /// What an expression points to, or where it lies if it is no number.
    pub(crate) fn host_address(&self, text: &str) -> crate::Result<u64> {
        let address = self.host_number(text).or_else(|| self.host_number(&format!("&({text})")));
        address.ok_or_else(|| {
            self.host_value(text, None).err().unwrap_or(crate::Error(format!("`{text}` is no address.")))
        })
    }
}

fn defines(symbols: &Symbols, name: &str) -> bool {
    symbols.global_scope().device_variable(name, |_| Ok(0)).is_some()
}

fn not_loaded(name: &str) -> Error {
    Error::Invalid(format!("{name} is a variable of the device, and the program has not loaded its module yet."))
}

impl HostStop for Session {
    fn read(&self, address: u64, bytes: &mut [u8]) -> std::result::Result<(), Unavailable> {
        let offset = (address % PIECE) as usize;
        let mut pieces = self.host.memory.borrow_mut();
        let start = address - offset as u64;
        // A real GPU refuses a whole piece that reaches past an allocation, and gdb must not answer in its place.
        let piece = (self.target.kind == Kind::Virtual)
            .then(|| pieces.entry(start).or_insert_with(|| self.read_beside_host(start, PIECE as usize)));
        let cached = piece.and_then(|piece| piece.get(offset..offset + bytes.len()).map(<[u8]>::to_vec));
        let found = cached.unwrap_or_else(|| self.read_beside_host(address, bytes.len()));
        bytes.copy_from_slice(found.get(..bytes.len()).ok_or(Unavailable::Memory(address))?);
        Ok(())
    }

    fn variable(&self, name: &str) -> Option<Result<Object>> {
        self.device_variable(name).or_else(|| {
            let address = self.host_number(&format!("&{name}")).filter(|_| !name.starts_with('$'))?;
            let unknown = || {
                Error::Invalid(format!("The device's code does not know the type of {name}, so print it on its own."))
            };
            Some(self.host_type(name).map(|ty| Object::at(ty, address)).ok_or_else(unknown))
        })
    }
}
