//! Reads the arguments and attributes that a program passes with a kernel launch.
#![allow(unsafe_code)]

use crate::process::{CudaResult, UserPtr};
use warpstep_agent_protocol::CudaError;

/// A kernel's arguments, in either of the two ways in which CUDA accepts them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KernelArguments {
    /// `kernelParams`: an array with a pointer to each argument.
    pub pointers: UserPtr<UserPtr<u8>>,
    pub extra: UserPtr<ExtraOptions>,
}

/// The `extra` parameter of `cuLaunchKernel`: tags, each followed by a pointer, up to a tag of 0.
pub enum ExtraOptions {}

/// Copies the arguments from the buffer that `extra` describes, where the program has packed them itself.
fn read_packed(extra: UserPtr<ExtraOptions>) -> CudaResult<Vec<u8>> {
    /// `CU_LAUNCH_PARAM_BUFFER_POINTER` and `CU_LAUNCH_PARAM_BUFFER_SIZE`.
    const BUFFER: u64 = 1;
    const SIZE: u64 = 2;
    // SAFETY: no read goes beyond the tag of 0, and CUDA defines what follows these two tags.
    unsafe {
        let value_offset = |wanted| {
            let tags = (0..).step_by(16).map(|offset| (offset, extra.field::<u64>(offset).read().unwrap_or(0)));
            let found = tags.take_while(|&(_, tag)| tag != 0).find(|&(_, tag)| tag == wanted);
            found.map(|(offset, _)| offset + 8).ok_or(CudaError::InvalidValue)
        };
        let buffer: UserPtr<u8> = extra.field(value_offset(BUFFER)?).read()?;
        let size: UserPtr<u64> = extra.field(value_offset(SIZE)?).read()?;
        buffer.read_array(size.read()?)
    }
}

impl KernelArguments {
    pub fn from_pointers(pointers: UserPtr<UserPtr<u8>>) -> KernelArguments {
        KernelArguments { pointers, extra: UserPtr::NULL }
    }

    pub fn are_missing(self) -> bool {
        self.pointers.is_null() && self.extra.is_null()
    }

    /// Copies the arguments into one buffer. `layout` has the offset and size of each.
    ///
    /// # Safety
    /// The layout must be that of the kernel for which the program passed these arguments.
    pub unsafe fn pack(self, layout: &[(u32, u32)]) -> CudaResult<Vec<u8>> {
        let mut packed = if self.extra.is_null() { Vec::new() } else { read_packed(self.extra)? };
        if self.pointers.is_null() {
            return Ok(packed);
        }
        for (&(offset, size), position) in layout.iter().zip((0..).step_by(8)) {
            packed.resize(offset as usize, 0);
            // SAFETY: the program passes a pointer to each argument of the kernel.
            packed.extend(unsafe { self.pointers.field::<UserPtr<u8>>(position).read()?.read_array(size.into())? });
        }
        Ok(packed)
    }
}

/// `cudaLaunchAttribute` and `CUlaunchAttribute`.
#[repr(C)]
#[derive(Clone, Copy)]
struct RawAttribute {
    id: u32,
    padding: u32,
    value: [u32; 3],
    rest_of_value: [u32; 13],
}

#[derive(Debug, PartialEq)]
pub enum LaunchAttribute {
    Cooperative(bool),
    Cluster([u32; 3]),
    MayStartEarly(bool),
    /// A cache policy or a priority, which does not change what a kernel does.
    Hint,
    Unknown(u32),
}

/// The array of attributes and its length, with which both APIs end a launch configuration.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LaunchAttributes {
    first: UserPtr<RawAttribute>,
    count: u32,
}

impl LaunchAttributes {
    pub const NONE: LaunchAttributes = LaunchAttributes { first: UserPtr::NULL, count: 0 };

    pub fn read(self) -> CudaResult<impl Iterator<Item = LaunchAttribute>> {
        // SAFETY: the fields are private, so both come from one structure of the program's.
        let attributes = unsafe { self.first.read_array(self.count.into())? };
        Ok(attributes.into_iter().map(|RawAttribute { id, value, .. }| match id {
            2 => LaunchAttribute::Cooperative(value[0] != 0),
            4 => LaunchAttribute::Cluster(value),
            6 => LaunchAttribute::MayStartEarly(value[0] != 0),
            0 | 1 | 3 | 5 | 8..=11 | 14 => LaunchAttribute::Hint,
            _ => LaunchAttribute::Unknown(id),
        }))
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DriverLaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    pub stream: u64,
    pub attributes: LaunchAttributes,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pack(pointers: Option<&[u64]>, extra: Option<&[u64]>, layout: &[(u32, u32)]) -> CudaResult<Vec<u8>> {
        let address = |words: Option<&[u64]>| words.map_or(0, |words| words.as_ptr() as u64);
        // SAFETY: each test passes arguments that fit its layout.
        unsafe {
            let pointers = UserPtr::from_address(address(pointers));
            KernelArguments { pointers, extra: UserPtr::from_address(address(extra)) }.pack(layout)
        }
    }

    #[test]
    fn arguments_are_placed_at_their_offsets_with_zeros_between() {
        let byte = 1u8;
        let word = 0x0504_0302u32;
        let pointers = [&raw const byte as u64, &raw const word as u64];
        assert_eq!(pack(Some(&pointers), None, &[(0, 1), (4, 4)]), Ok(vec![1, 0, 0, 0, 2, 3, 4, 5]));
    }

    #[test]
    fn packed_arguments_need_both_tags_in_any_order() {
        let buffer = [1u8, 2, 3, 4];
        let size = 3u64;
        let extra = [2, &raw const size as u64, 1, buffer.as_ptr() as u64, 0];
        assert_eq!(pack(None, Some(&extra), &[(0, 3)]), Ok(vec![1, 2, 3]));
        assert_eq!(pack(None, Some(&extra[2..]), &[(0, 3)]), Err(CudaError::InvalidValue));
    }

    #[test]
    fn attributes_are_72_bytes_apart() {
        let mut words = [[0u32; 18]; 4];
        words[0][..3].copy_from_slice(&[2, 0, 1]);
        words[1][..5].copy_from_slice(&[4, 0, 2, 1, 3]);
        words[2][0] = 8;
        words[3][0] = 7;
        // SAFETY: the array has four attributes.
        let attributes = LaunchAttributes { first: unsafe { UserPtr::from_address(words.as_ptr() as u64) }, count: 4 };
        let read: Vec<_> = attributes.read().unwrap().collect();
        use LaunchAttribute::*;
        assert_eq!(read, [Cooperative(true), Cluster([2, 1, 3]), Hint, Unknown(7)]);
    }
}
