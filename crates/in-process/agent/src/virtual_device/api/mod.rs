//! The C entry points of the CUDA runtime API and driver API, with the signatures of `cuda_runtime_api.h` and `cuda.h`.
//!
//! Each file here has the functions of one topic, for both APIs, in an `entry_points!` table. To add a function, add a
//! row to its topic's table. Handles and device addresses are `u64`. Pointers to host memory are `UserPtr`s.

#[macro_use]
mod entry_point;

mod array;
mod array_copy;
mod capture;
mod context;
mod copy;
mod device;
mod errors;
mod event;
mod fill;
mod function;
mod graph;
mod graph_nodes;
mod graph_queries;
mod launch;
pub mod libraries;
mod lookup;
mod memory;
mod module;
mod nvml;
mod nvtx_memory;
mod pointer;
mod pool;
mod properties;
mod python;
mod registration;
mod sharing;
mod stream;
mod stream_values;
mod tensor_map;
mod texture;
mod types;
mod user_objects;
mod virtual_memory;

pub use copy::copy_rows;
pub use lookup::runtime_function;
#[cfg(test)]
pub use nvml::names as nvml_names;

const TABLES: &[&[entry_point::EntryPoint]] = &[
    array::ENTRY_POINTS,
    array_copy::ENTRY_POINTS,
    capture::ENTRY_POINTS,
    context::ENTRY_POINTS,
    copy::ENTRY_POINTS,
    device::ENTRY_POINTS,
    errors::ENTRY_POINTS,
    event::ENTRY_POINTS,
    fill::ENTRY_POINTS,
    function::ENTRY_POINTS,
    graph::ENTRY_POINTS,
    graph_nodes::ENTRY_POINTS,
    graph_queries::ENTRY_POINTS,
    launch::ENTRY_POINTS,
    libraries::ENTRY_POINTS,
    lookup::ENTRY_POINTS,
    memory::ENTRY_POINTS,
    module::ENTRY_POINTS,
    nvml::ENTRY_POINTS,
    pointer::ENTRY_POINTS,
    pool::ENTRY_POINTS,
    properties::ENTRY_POINTS,
    python::ENTRY_POINTS,
    registration::ENTRY_POINTS,
    sharing::ENTRY_POINTS,
    stream::ENTRY_POINTS,
    stream_values::ENTRY_POINTS,
    tensor_map::ENTRY_POINTS,
    texture::ENTRY_POINTS,
    user_objects::ENTRY_POINTS,
    virtual_memory::ENTRY_POINTS,
];
