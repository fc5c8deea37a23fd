//! Connects the machine to the readers of source languages. No other file of this crate chooses a language.

use std::sync::Arc;
use warpstep_agent_protocol::CudaError;
use warpstep_agent_protocol::vulkan::is_spirv;
use warpstep_cubin::Cubin;
use warpstep_ir::{LoweringRequest, Module, Program};
use warpstep_ptx as ptx;
use warpstep_spirv::Shader;

pub use ptx::Module as PtxModule;
pub use ptx::fatbin::DEFAULT_ARCH;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Ptx(#[from] ptx::Error),
    #[error(transparent)]
    Spirv(#[from] warpstep_spirv::Error),
}

/// Reads and links the images of one module. Each is a fat binary, a cubin or PTX text, unless they are a Vulkan pipeline.
pub fn read(images: &[impl AsRef<[u8]>]) -> Result<Module, ReadError> {
    if let [code, settings] = images
        && is_spirv(code.as_ref())
    {
        return Ok(warpstep_spirv_lowering::describe(Arc::new(Shader::read(code.as_ref(), settings.as_ref())?)));
    }
    let linked = warpstep_ptx_lowering::with_driver_functions(ptx::Module::from_fatbins(images)?)?;
    Ok(warpstep_ptx_lowering::describe(Arc::new(linked)))
}

/// The machine code that was built beside a module's PTX. It is read only for each kernel's number of registers.
pub struct RegisterCounts(Option<Cubin>);

impl RegisterCounts {
    pub fn new(images: &[impl AsRef<[u8]>], module: &Module) -> RegisterCounts {
        let cubin = || {
            let [image] = images else { return None };
            let bytes = ptx::fatbin::nearest_cubin(image.as_ref(), module.units.first()?.arch).ok()??;
            Cubin::from_linked_image(bytes)
        };
        RegisterCounts(cubin())
    }

    pub fn of(&self, kernel: &str) -> Option<u32> {
        self.0.as_ref()?.registers_of(kernel)
    }
}

/// The error that the program gets when it uses a module that could not be read.
pub fn status_of(error: &ReadError) -> CudaError {
    match error {
        ReadError::Ptx(error) if error.is_machine_code() => CudaError::NoKernelImageForDevice,
        ReadError::Ptx(ptx::Error::Damaged(_)) | ReadError::Spirv(_) => CudaError::InvalidKernelImage,
        _ => CudaError::InvalidPtx,
    }
}

/// Lowers a kernel of a module that came from [`read`].
pub fn lower(request: LoweringRequest<'_>) -> Program {
    if let Some(shader) = request.instance.module.source::<Shader>() {
        return warpstep_spirv_lowering::lower(&shader, request);
    }
    let source = request.instance.module.source::<ptx::Module>().expect("`read` makes only shaders and PTX modules");
    warpstep_ptx_lowering::lower(&source, request)
}

/// Whether a register belongs in the list that a debugger shows. In PTX, the others are the compiler's temporaries.
pub fn is_listed_register(name: &str) -> bool {
    name.starts_with('%')
}
