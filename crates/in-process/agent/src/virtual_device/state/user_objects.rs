//! User objects: resources of the program's that graphs keep alive, by counting references.

use super::CudaState;
use super::host_functions::HostCall;
use super::thread::CURRENT_DEVICE;
use crate::process::CudaResult;
use std::collections::BTreeMap;
use warpstep_agent_protocol::{CudaError, StreamWork};

struct UserObject {
    destructor: HostCall,
    references: u64,
}

#[derive(Default)]
pub struct UserObjects {
    objects: BTreeMap<u64, UserObject>,
    /// The references that graphs own, by graph and object.
    owned: BTreeMap<(u64, u64), u64>,
}

impl UserObjects {
    pub fn retain(&mut self, object: u64, count: u64) -> CudaResult {
        self.objects.get_mut(&object).ok_or(CudaError::InvalidValue)?.references += count;
        Ok(())
    }

    /// With `moves`, the graph takes over references of the caller's.
    pub fn give_to_graph(&mut self, graph: u64, object: u64, count: u64, moves: bool) -> CudaResult {
        self.retain(object, if moves { 0 } else { count })?;
        *self.owned.entry((graph, object)).or_default() += count;
        Ok(())
    }

    fn owned_by(&self, graph: u64) -> Vec<(u64, u64)> {
        self.owned.range((graph, 0)..=(graph, u64::MAX)).map(|(&(_, object), &count)| (object, count)).collect()
    }

    /// A clone, an executable graph and a parent graph each keep the objects of their source alive.
    pub fn inherit(&mut self, graph: u64, source: u64) -> CudaResult {
        self.owned_by(source)
            .into_iter()
            .try_for_each(|(object, count)| self.give_to_graph(graph, object, count, false))
    }
}

impl CudaState {
    pub fn create_user_object(&mut self, destructor: HostCall, references: u64) -> u64 {
        let object = self.new_handle();
        self.user_objects.objects.insert(object, UserObject { destructor, references });
        object
    }

    /// As in CUDA, the destructor runs on the thread of host functions.
    pub fn release_user_object(&mut self, handle: u64, count: u64) -> CudaResult {
        let object = self.user_objects.objects.get_mut(&handle).ok_or(CudaError::InvalidValue)?;
        object.references = object.references.checked_sub(count).ok_or(CudaError::InvalidValue)?;
        if object.references > 0 {
            return Ok(());
        }
        let destructor = object.destructor;
        self.user_objects.objects.remove(&handle);
        let stream = self.new_stream(CURRENT_DEVICE.get());
        // The object's handle names the event after the last launch that used it.
        self.enqueue(stream, StreamWork::WaitEvent(handle));
        self.enqueue_host_call(stream, destructor)
    }

    pub fn take_from_graph(&mut self, graph: u64, object: u64, count: u64) -> CudaResult {
        let owned = self.user_objects.owned.get_mut(&(graph, object)).ok_or(CudaError::InvalidValue)?;
        *owned = owned.checked_sub(count).ok_or(CudaError::InvalidValue)?;
        if *owned == 0 {
            self.user_objects.owned.remove(&(graph, object));
        }
        if self.graphs.executables.contains_key(&graph) {
            let stream = self.new_stream(CURRENT_DEVICE.get());
            let order = [StreamWork::WaitEvent(graph), StreamWork::WaitEvent(object), StreamWork::RecordEvent(object)];
            order.into_iter().for_each(|work| self.enqueue(stream, work));
        }
        self.release_user_object(object, count)
    }

    pub fn release_objects_of(&mut self, graph: u64) -> CudaResult {
        let owned = self.user_objects.owned_by(graph);
        owned.into_iter().try_for_each(|(object, count)| self.take_from_graph(graph, object, count))
    }
}
