//! Finds the CUDA runtime's entry points in a file, whether that is `libcudart.so` or has the runtime linked in.

use super::stripped;
use object::{Object, ObjectSymbol, SymbolKind};

/// Every copy of the runtime defines this function.
const REGISTER: &str = "__cudaRegisterFatBinary";

/// A function's name and link-time address.
pub type NamedAddress<'a> = (&'a str, u64);

pub enum RuntimeSearch<'a> {
    /// The file has no copy of the runtime.
    Absent,
    Found(Vec<NamedAddress<'a>>),
    /// The file must have a copy, but it is stripped and the copy cannot be located with certainty.
    Unrecognised,
}

/// Whether a function with this name would belong to the runtime API, as opposed to the driver API.
pub fn is_runtime_name(name: &str) -> bool {
    name.starts_with("cuda") || name.starts_with("__cuda")
}

/// Returns the functions of the static runtime. It is one object file, whose entry points lie among its own helpers, so
/// a user's function that is named like `cudaFoo` lies outside.
fn static_runtime<'a, 'n>(functions: &'a mut [NamedAddress<'n>]) -> &'a [NamedAddress<'n>] {
    let is_helper = |(name, _): &NamedAddress<'_>| name.starts_with("libcudart_static_");
    if !functions.iter().any(is_helper) {
        return &[];
    }
    functions.sort_unstable_by_key(|&(_, address)| address);
    let mut runs = functions.split(|function| !is_helper(function) && !is_runtime_name(function.0));
    let run = runs.find(|run| run.iter().any(|(name, _)| *name == REGISTER)).unwrap_or_default();
    &run[run.iter().position(is_helper).unwrap_or(0)..run.iter().rposition(is_helper).unwrap_or(0)]
}

pub fn find<'a>(file: &object::File<'a>, is_shared_runtime: bool) -> RuntimeSearch<'a> {
    let symbols = if is_shared_runtime { file.dynamic_symbols() } else { file.symbols() };
    let mut functions: Vec<NamedAddress<'a>> = symbols
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
        .filter_map(|symbol| Some((symbol.name().ok()?, symbol.address())))
        .collect();
    let mut entries = if is_shared_runtime { &functions } else { static_runtime(&mut functions) }.to_vec();
    entries.retain(|(name, _)| is_runtime_name(name));
    if entries.iter().any(|(name, _)| *name == REGISTER) {
        return RuntimeSearch::Found(entries);
    }
    let has_kernels = file.section_by_name(".nvFatBinSegment").is_some();
    if !has_kernels || file.dynamic_symbols().any(|symbol| symbol.name() == Ok(REGISTER)) {
        return RuntimeSearch::Absent;
    }
    stripped::entry_points(file).map_or(RuntimeSearch::Unrecognised, RuntimeSearch::Found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_function_next_to_the_static_runtime_is_left_out() {
        let mut functions = [
            ("cudaUserAfter", 7),
            ("libcudart_static_b", 6),
            ("cudaMalloc", 5),
            (REGISTER, 4),
            ("libcudart_static_a", 3),
            ("cudaUserBefore", 2),
            ("main", 1),
        ];
        assert_eq!(static_runtime(&mut functions), [("libcudart_static_a", 3), (REGISTER, 4), ("cudaMalloc", 5)]);
        assert_eq!(static_runtime(&mut [(REGISTER, 1), ("cudaMalloc", 2)]), []);
    }
}
