//! One call of a library's function: its arguments, and the memory that it will use.
//!
//! Invariant: a routine takes the arguments in the order and with the types that the library's header gives them.
#![allow(unsafe_code)]

use super::element::{Element, Number};
use super::matrix::Matrix;
use crate::process::{Out, UserPtr};
use crate::virtual_device::state::operation::Computation;
use crate::virtual_device::state::with_device;
use crate::virtual_device::state::work::Work;
use std::sync::{Arc, OnceLock};
use warpstep_agent_protocol::arena::Arena;
use warpstep_agent_protocol::{CudaError, Operand, OperandUse, ServedOperation, WaitTarget};

pub enum Failure {
    BadHandle,
    /// This says what is wrong.
    Argument(String),
    /// This names what warpstep lacks.
    Unsupported(String),
    /// The real library fails with this code too.
    Status(u32),
    Cuda(CudaError),
}

pub type Outcome<T = ()> = Result<T, Failure>;

impl From<CudaError> for Failure {
    fn from(error: CudaError) -> Failure {
        Failure::Cuda(error)
    }
}

/// The words on the stack where a call begins. Those beyond its arguments are its caller's, and are not used.
#[repr(C)]
pub struct StackArguments([u64; 20]);

pub struct Call {
    pub name: &'static str,
    words: Vec<u64>,
    taken: usize,
    pub floats: [f64; 2],
    /// Whether sizes have 64 bits.
    pub has_long_sizes: bool,
    pub stream: u64,
    pub has_scalars_on_device: bool,
    operands: Vec<Operand>,
}

/// A factor such as alpha, which the pointer mode puts on the host or on the device.
#[derive(Clone, Copy)]
pub enum Scalar {
    Known(Number),
    OnDevice(Matrix),
}

impl Scalar {
    pub fn get(self, arena: &Arena) -> Number {
        match self {
            Scalar::Known(value) => value,
            Scalar::OnDevice(place) => place.load(arena)[0],
        }
    }

    pub fn is_known_zero(self) -> bool {
        matches!(self, Scalar::Known(Number::ZERO))
    }
}

impl Call {
    /// # Safety
    /// These must be the arguments of a call to the function with that name.
    pub unsafe fn new(name: &'static str, registers: [u64; 6], floats: [f64; 2], stack: StackArguments) -> Call {
        let words = [&registers[..], &stack.0].concat();
        let has_long_sizes = name.ends_with("_64");
        Call {
            name,
            words,
            taken: 0,
            floats,
            has_long_sizes,
            stream: 0,
            has_scalars_on_device: false,
            operands: Vec::new(),
        }
    }

    /// The arguments that are passed in integer registers.
    pub fn registers(&self) -> [u64; 6] {
        std::array::from_fn(|index| self.words[index])
    }

    /// Takes a handle, an address or a 64-bit number.
    pub fn word(&mut self) -> u64 {
        self.taken += 1;
        self.words[self.taken - 1]
    }

    pub fn skip(&mut self, count: usize) {
        self.taken += count;
    }

    pub fn enumerator(&mut self) -> u32 {
        self.word() as u32
    }

    /// Takes an enumerator, and returns the option at its position.
    pub fn choice<T: Copy>(&mut self, name: &str, options: &[T]) -> Outcome<T> {
        let value = self.enumerator();
        options
            .get(value as usize)
            .copied()
            .ok_or_else(|| Failure::Argument(format!("{name} is {value}, which stands for nothing")))
    }

    pub fn integer(&mut self) -> i64 {
        if self.has_long_sizes { self.word() as i64 } else { (self.word() as i32).into() }
    }

    pub fn at_least(&mut self, name: &str, least: usize) -> Outcome<usize> {
        let value = self.integer();
        let size = usize::try_from(value).ok().filter(|&size| size >= least);
        size.ok_or_else(|| Failure::Argument(format!("{name} is {value}, but must be at least {least}")))
    }

    pub fn size(&mut self, name: &str) -> Outcome<usize> {
        self.at_least(name, 0)
    }

    pub fn element(&mut self) -> Outcome<Element> {
        Element::of_data_type(self.enumerator())
    }

    pub fn pointer<T, Access>(&mut self) -> UserPtr<T, Access> {
        // SAFETY: the module's invariant.
        unsafe { UserPtr::from_address(self.word()) }
    }

    /// Takes the pointer to a result on the host, and writes that.
    pub fn give<T>(&mut self, value: T) -> Outcome {
        Ok((self.pointer() as Out<T>).write(value)?)
    }

    /// Reads an array on the host, whose address is an argument that has been taken.
    pub fn host_array<T: Copy>(&self, address: u64, count: usize) -> Outcome<Vec<T>> {
        // SAFETY: the module's invariant.
        Ok(unsafe { UserPtr::<T>::from_address(address).read_array(count as u64) }?)
    }

    pub fn write_host_array<T: Copy>(&self, address: u64, values: &[T]) -> Outcome {
        // SAFETY: the module's invariant.
        Ok(unsafe { Out::<T>::from_address(address).write_array(values) }?)
    }

    pub fn scalar(&mut self, element: Element) -> Outcome<Scalar> {
        let address = self.word();
        self.scalar_at(address, element)
    }

    pub fn scalar_at(&mut self, address: u64, element: Element) -> Outcome<Scalar> {
        if self.has_scalars_on_device {
            return Ok(Scalar::OnDevice(self.reads(Matrix::vector(address, element, 1, 1))));
        }
        if address == 0 || warpstep_agent_protocol::arena::DEVICE.contains(&address) {
            return Err(Failure::Argument(format!(
                "a scalar is at {address:#x}, but the pointer mode puts it on the host"
            )));
        }
        Ok(Scalar::Known(element.decode(&self.host_array(address, element.size())?)))
    }

    pub fn uses(&mut self, operand: Option<Operand>) {
        self.operands.extend(operand);
    }

    pub fn reads(&mut self, matrix: Matrix) -> Matrix {
        self.uses(matrix.operand(OperandUse::Read));
        matrix
    }

    /// Notes an input that `beta` scales. It is not read if that is zero.
    pub fn reads_scaled(&mut self, matrix: Matrix, beta: Scalar) {
        match beta {
            Scalar::OnDevice(_) => self.uses(matrix.operand(OperandUse::Move)),
            _ if beta.is_known_zero() => {}
            _ => _ = self.reads(matrix),
        }
    }

    pub fn writes(&mut self, matrix: Matrix) -> Matrix {
        self.uses(matrix.operand(OperandUse::Write));
        matrix
    }

    pub fn updates(&mut self, matrix: Matrix) -> Matrix {
        self.reads(matrix);
        self.writes(matrix)
    }

    /// Puts the work in the call's stream. It may use the memory that has been noted since the last submission.
    pub fn submit(&mut self, compute: impl Fn(&Arena) + Send + Sync + 'static) -> Outcome {
        self.try_submit(move |arena| {
            compute(arena);
            Ok(())
        })
    }

    pub fn try_submit(&mut self, compute: impl Fn(&Arena) -> Result<(), String> + Send + Sync + 'static) -> Outcome {
        let operation = ServedOperation { operands: std::mem::take(&mut self.operands), is_continuation: false };
        let computation = Computation { name: self.name, operation, compute: Arc::new(compute) };
        Ok(with_device(|state| state.submit(self.stream, Work::Compute(computation)))?)
    }

    pub fn is_captured(&self) -> Outcome<bool> {
        Ok(with_device(|state| Ok(state.captures.is_capturing(state.stream_id(self.stream)?.handle)))?)
    }

    /// Computes something for the host, in the stream's order. The stream must not be in a capture.
    pub fn fetch<T: Clone + Send + Sync + 'static>(
        &mut self,
        compute: impl Fn(&Arena) -> T + Send + Sync + 'static,
    ) -> Outcome<T> {
        with_device(|state| state.stream_id(self.stream).and_then(|stream| state.captures.forbid(stream.handle)))?;
        let result = Arc::new(OnceLock::new());
        let slot = result.clone();
        self.submit(move |arena| _ = slot.set(compute(arena)))?;
        result.get().cloned().ok_or(Failure::Cuda(CudaError::LaunchFailure))
    }

    /// Stores one number where the pointer mode says. On the host, that waits for the stream.
    pub fn submit_scalar(
        &mut self,
        address: u64,
        element: Element,
        compute: impl Fn(&Arena) -> Number + Send + Sync + 'static,
    ) -> Outcome {
        if self.has_scalars_on_device {
            let place = self.writes(Matrix::vector(address, element, 1, 1));
            return self.submit(move |arena| place.store(arena, &[compute(arena)]));
        }
        let mut bytes = vec![0; element.size()];
        element.encode(self.fetch(compute)?, &mut bytes);
        with_device(|state| {
            state.stream_id(self.stream).and_then(|stream| state.wait_for(WaitTarget::Stream(stream)))
        })?;
        self.write_host_array(address, &bytes)
    }
}
