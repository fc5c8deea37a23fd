//! Resolves names across the units of a separately compiled program.

use crate::{Error, Initialiser, Linkage, MAX_PTX_BYTES, Module, Symbol, fatbin, parser};

impl Module {
    pub fn from_fatbins(fatbins: &[impl AsRef<[u8]>]) -> Result<Module, Error> {
        let results: Vec<_> = fatbins.iter().map(|bytes| fatbin::ptx(bytes.as_ref())).collect();
        // One object without PTX does not spoil the others: a call into it is reported by name.
        let any_ptx = results.iter().any(Result::is_ok);
        let texts =
            results.into_iter().filter(|result| !(any_ptx && result.as_ref().is_err_and(Error::is_machine_code)));
        Module::link(texts.collect::<Result<Vec<_>, _>>()?.into_iter().flatten())
    }

    pub fn link(texts: impl IntoIterator<Item = String>) -> Result<Module, Error> {
        let mut module = Module::default();
        texts.into_iter().try_for_each(|text| module.add(text))?;
        Ok(module)
    }

    pub fn add(&mut self, text: String) -> Result<(), Error> {
        if text.len() > MAX_PTX_BYTES {
            return Err(Error::TooLarge);
        }
        let mut unit = parser::parse(&text, self)?;
        for (name, &definition) in unit.symbols.iter().filter(|(_, (linkage, _))| *linkage != Linkage::Internal) {
            let exported = self.exports.entry(name.clone()).or_insert(definition);
            if definition.0 > exported.0 {
                *exported = definition;
            }
        }
        unit.text = text;
        self.units.push(unit);
        Ok(())
    }

    /// What `name` means to code in `unit`.
    pub fn resolve(&self, unit: usize, name: &str) -> Option<Symbol> {
        match self.units[unit].symbols.get(name) {
            Some(&(Linkage::Internal, symbol)) => Some(symbol),
            _ => self.exports.get(name).map(|&(_, symbol)| symbol),
        }
    }

    /// What `name` means to the host, which also sees internal symbols.
    pub fn find(&self, name: &str) -> Option<Symbol> {
        (0..self.units.len()).find_map(|unit| self.resolve(unit, name))
    }

    /// The names that all units share.
    pub fn exported_symbols(&self) -> impl Iterator<Item = (&str, Symbol)> {
        self.exports.iter().map(|(name, &(_, symbol))| (name.as_str(), symbol))
    }

    /// The names that only `unit` sees.
    pub fn internal_symbols(&self, unit: usize) -> impl Iterator<Item = (&str, Symbol)> {
        let internal = self.units[unit].symbols.iter().filter(|(_, (linkage, _))| *linkage == Linkage::Internal);
        internal.map(|(name, &(_, symbol))| (name.as_str(), symbol))
    }

    /// The device functions whose address appears in an initialiser or a `mov`.
    pub fn functions_pointed_to(&self) -> Vec<usize> {
        let mut names = Vec::new();
        for variable in &self.variables {
            names.extend(variable.initial.iter().filter_map(|initial| match initial {
                Initialiser::Address { symbol, .. } => Some((variable.unit, &**symbol)),
                Initialiser::Literal(_) => None,
            }));
        }
        for function in &self.functions {
            let text = &self.units[function.unit].text;
            let texts =
                function.instructions.iter().map(|site| &text[site.text.start as usize..site.text.end as usize]);
            let sources = texts.filter(|text| text.contains("mov.")).filter_map(|text| text.rsplit(',').next());
            names
                .extend(sources.map(str::trim).filter(|name| !name.starts_with('%')).map(|name| (function.unit, name)));
        }
        let functions = names.into_iter().filter_map(|(unit, name)| match self.resolve(unit, name)? {
            Symbol::Function(index) if !self.functions[index].is_kernel => Some(index),
            _ => None,
        });
        functions.collect()
    }

    /// Whether calls reach this definition. They do not reach a weak one that another replaces.
    pub fn is_linked(&self, function: usize) -> bool {
        let definition = &self.functions[function];
        self.resolve(definition.unit, &definition.name) == Some(Symbol::Function(function))
    }
}
