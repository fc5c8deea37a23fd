//! Pointers that C code has passed to the agent.
//!
//! Invariant: a [`UserPtr<T>`] is null, or points to a `T` that may be accessed as its type says. Safe code cannot make
//! one from an address. It gets one as a parameter of a C entry point, or as a field of a structure that such a
//! parameter points to, so the caller's contract makes it valid. A caller that breaks the contract crashes, as it would
//! in NVIDIA's libraries. The agent keeps a pointer beyond the call only where the API says that it stays valid.
//!
//! The type promises one `T`. Methods that reach further, or that change the type, are `unsafe`.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use warpstep_agent_protocol::CudaError;

pub type CudaResult<T = ()> = Result<T, CudaError>;

/// A `const T*` of the caller's. The address need not be aligned.
#[repr(transparent)]
pub struct UserPtr<T, Access = ReadOnly>(u64, PhantomData<fn() -> (T, Access)>);
/// A pointer through which a call returns a result.
pub type Out<T> = UserPtr<T, WriteOnly>;
/// A pointer to a value that a call reads and then replaces.
pub type InOut<T> = UserPtr<T, ReadWrite>;

pub enum ReadOnly {}
pub enum WriteOnly {}
pub enum ReadWrite {}
pub trait Readable {}
pub trait Writable {}
impl Readable for ReadOnly {}
impl Readable for ReadWrite {}
impl Writable for WriteOnly {}
impl Writable for ReadWrite {}

impl<T, Access> Clone for UserPtr<T, Access> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, Access> Copy for UserPtr<T, Access> {}

impl<T, Access> UserPtr<T, Access> {
    pub const NULL: Self = UserPtr(0, PhantomData);

    /// This is for entry points that receive their arguments as untyped words.
    ///
    /// # Safety
    /// The address must keep the module's invariant.
    pub unsafe fn from_address(address: u64) -> Self {
        UserPtr(address, PhantomData)
    }

    /// Returns a pointer to the `U` that is `offset` bytes further on. A null pointer stays null.
    ///
    /// # Safety
    /// The caller's contract must put a `U` there.
    pub unsafe fn field<U>(self, offset: u64) -> UserPtr<U, Access> {
        UserPtr(if self.is_null() { 0 } else { self.0 + offset }, PhantomData)
    }

    pub fn address(self) -> u64 {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Fails as CUDA does when a required pointer is null. So do all methods that access memory.
    pub fn non_null(self) -> CudaResult<Self> {
        if self.is_null() { Err(CudaError::InvalidValue) } else { Ok(self) }
    }
}

impl<T: Copy, Access: Readable> UserPtr<T, Access> {
    pub fn read(self) -> CudaResult<T> {
        // SAFETY: the module's invariant.
        Ok(unsafe { (self.non_null()?.0 as *const T).read_unaligned() })
    }

    /// Copies an array. The pointer may be null if `count` is 0.
    ///
    /// # Safety
    /// The caller's contract must put `count` elements here.
    pub unsafe fn read_array(self, count: u64) -> CudaResult<Vec<T>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let source = self.non_null()?.0 as *const u8;
        let mut values = Vec::<T>::with_capacity(count as usize);
        // SAFETY: the vector has room for the elements, which the copy initialises.
        unsafe {
            source.copy_to_nonoverlapping(values.as_mut_ptr().cast(), count as usize * size_of::<T>());
            values.set_len(count as usize);
        }
        Ok(values)
    }

    /// Copies an array up to the element that ends it. A null pointer gives an empty array.
    ///
    /// # Safety
    /// The caller's contract must put an array here that has such an element.
    pub unsafe fn read_until(self, is_end: impl Fn(&T) -> bool) -> Vec<T> {
        // SAFETY: no element after the end is read.
        let elements = (0..).step_by(size_of::<T>()).map_while(|offset| unsafe { self.field(offset) }.read().ok());
        elements.take_while(|element| !is_end(element)).collect()
    }
}

impl<T> InOut<T> {
    pub fn read_only(self) -> UserPtr<T> {
        UserPtr(self.0, PhantomData)
    }
}

impl<T, Access: Writable> UserPtr<T, Access> {
    pub fn write(self, value: T) -> CudaResult {
        // SAFETY: the module's invariant.
        unsafe { (self.non_null()?.0 as *mut T).write_unaligned(value) };
        Ok(())
    }

    /// Writes a result that the caller may decline with a null pointer.
    pub fn write_optional(self, value: T) {
        let _ = self.write(value);
    }

    /// # Safety
    /// The caller's contract must give room for all the values here.
    pub unsafe fn write_array(self, values: &[T]) -> CudaResult
    where
        T: Copy,
    {
        // SAFETY: the room is promised.
        unsafe { (self.non_null()?.0 as *mut u8).copy_from(values.as_ptr().cast(), size_of_val(values)) };
        Ok(())
    }
}

/// A `const char*` of the caller's, which is null or points to a NUL-terminated string.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct UserString(u64);

impl UserString {
    pub const NULL: UserString = UserString(0);

    /// # Safety
    /// The address must be 0, or that of a NUL-terminated string.
    pub unsafe fn from_address(address: u64) -> UserString {
        UserString(address)
    }

    pub fn read(self) -> CudaResult<String> {
        if self.0 == 0 {
            return Err(CudaError::InvalidValue);
        }
        // SAFETY: the type's invariant.
        Ok(unsafe { CStr::from_ptr(self.0 as *const c_char) }.to_string_lossy().into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_null_pointer_is_an_invalid_value_and_never_dereferenced() {
        let null = InOut::<u32>::NULL;
        assert_eq!(null.read(), Err(CudaError::InvalidValue));
        assert_eq!(null.write(1), Err(CudaError::InvalidValue));
        assert_eq!(UserString::NULL.read(), Err(CudaError::InvalidValue));
        // SAFETY: the pointer is null.
        unsafe {
            assert_eq!(null.field::<u32>(16).read(), Err(CudaError::InvalidValue));
            assert_eq!(null.read_array(1), Err(CudaError::InvalidValue));
            assert_eq!(null.read_array(0), Ok(vec![]));
            assert_eq!(null.read_until(|_| false), []);
        }
    }

    #[test]
    fn unaligned_values_and_arrays_are_read_and_written() {
        let mut bytes = [9u8; 8];
        // SAFETY: all accesses stay within `bytes`.
        unsafe {
            let pointer = InOut::<u16>::from_address(bytes.as_mut_ptr() as u64 + 1);
            pointer.write_array(&[0x0201, 0x0403, 0]).unwrap();
            assert_eq!(pointer.read(), Ok(0x0201));
            assert_eq!(pointer.read_array(2), Ok(vec![0x0201, 0x0403]));
            assert_eq!(pointer.read_until(|&value| value == 0), [0x0201, 0x0403]);
        }
        assert_eq!(bytes, [9, 1, 2, 3, 4, 0, 0, 9]);
    }
}
