//! The handles, plans and descriptors that the program has made. Handles are small, since cuFFT's are 32-bit integers.

use super::call::{Failure, Outcome};
use crate::process::lock;
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static OBJECTS: Mutex<BTreeMap<u64, Box<dyn Any + Send>>> = Mutex::new(BTreeMap::new());

pub fn create(object: impl Any + Send) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let handle = NEXT.fetch_add(1, Relaxed);
    place(handle, object);
    handle
}

/// Gives an object a handle of the program's choice.
pub fn place(handle: u64, object: impl Any + Send) {
    lock(&OBJECTS).insert(handle, Box::new(object));
}

pub fn change<T: Any, R>(handle: u64, change: impl FnOnce(&mut T) -> R) -> Outcome<R> {
    lock(&OBJECTS).get_mut(&handle).and_then(|object| object.downcast_mut()).map(change).ok_or(Failure::BadHandle)
}

pub fn get<T: Any + Clone>(handle: u64) -> Outcome<T> {
    change(handle, |object: &mut T| object.clone())
}

pub fn destroy<T: Any>(handle: u64) -> Outcome {
    change(handle, |_: &mut T| ()).map(|()| _ = lock(&OBJECTS).remove(&handle))
}
