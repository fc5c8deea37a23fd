//! Groups launches by their kernel. A name is not enough for that, because the static kernels of several files may
//! share one, and so do the variants that Triton or NVRTC compile from one source.

use crate::activity::{Activity, ProcessSpan};
use crate::store::CountStore;
use rustc_hash::{FxHashMap, FxHashSet};
use warpstep_agent_protocol::activity::{ActivityLabel, KernelActivity};

/// What tells a kernel from others of its name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum KernelIdentity {
    /// The virtual GPU has seen its code. This is its index in [`CountStore::entries`].
    Counted(usize),
    /// Only the digest of its module is known.
    Module(u64),
    /// Only its number of registers is known.
    Registers(Option<u32>),
}

/// All launches of one kernel.
pub struct KernelLaunches<'a> {
    pub identity: KernelIdentity,
    /// See [`crate::data::KernelProfile::variant`].
    pub variant: Option<u32>,
    pub all: Vec<(&'a ProcessSpan, &'a KernelActivity)>,
}

fn identity_in_module(store: &CountStore, name: &str, module: u64) -> KernelIdentity {
    store
        .by_module
        .get(&(name.into(), module))
        .map_or(KernelIdentity::Module(module), |&entry| KernelIdentity::Counted(entry))
}

/// Maps each name that the program has used for only one kernel to that kernel.
fn sole_kernels<'a>(activity: &'a Activity, store: &CountStore) -> FxHashMap<&'a String, KernelIdentity> {
    let sole = |(name, modules): (&'a String, _)| {
        let mut identities = Iterator::map(modules, |&module: &u64| identity_in_module(store, name, module));
        let first = identities.next()?;
        identities.all(|other| other == first).then_some((name, first))
    };
    activity.modules.iter().map(|(name, modules)| (name, modules.iter())).filter_map(sole).collect()
}

/// The kernels come in the order of their first launches.
pub fn by_kernel<'a>(activity: &'a Activity, store: &CountStore) -> Vec<KernelLaunches<'a>> {
    let mut launches = Vec::new();
    for event in activity.events.iter().chain(&activity.untimed) {
        if let ActivityLabel::Kernel(shape) = activity.label(event) {
            let module = shape.module.or_else(|| activity.launched.get(&event.link()?).copied());
            launches.push((event, shape, module.map(|module| identity_in_module(store, &shape.mangled_name, module))));
        }
    }
    let sole = sole_kernels(activity, store);
    let seen: FxHashSet<_> = launches.iter().map(|(_, shape, identity)| (*identity, shape.registers)).collect();

    let mut kernels = Vec::<KernelLaunches<'_>>::new();
    let mut by_name = FxHashMap::<_, Vec<usize>>::default();
    let mut by_identity = FxHashMap::default();
    for (event, shape, identity) in launches {
        // CUPTI does not tell the module of a launch within a graph.
        let only_choice =
            || sole.get(&shape.mangled_name).copied().filter(|&own| seen.contains(&(Some(own), shape.registers)));
        let identity = identity.or_else(only_choice).unwrap_or(KernelIdentity::Registers(shape.registers));
        let index = *by_identity.entry((&shape.mangled_name, identity)).or_insert_with(|| {
            by_name.entry(&shape.mangled_name).or_default().push(kernels.len());
            kernels.push(KernelLaunches { identity, variant: None, all: Vec::new() });
            kernels.len() - 1
        });
        kernels[index].all.push((event, shape));
    }
    for variants in by_name.values().filter(|variants| variants.len() > 1) {
        variants.iter().zip(1..).for_each(|(&index, number)| kernels[index].variant = Some(number));
    }
    kernels
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{CountingPlan, Sampling};
    use warpstep_agent_protocol::activity::{ActivityBatch, ActivityRecord, ActivityTrack};
    use warpstep_agent_protocol::wire;

    /// Groups a real GPU's launches of kernels named `fill`, and returns each kernel's launches. A launch is given by
    /// its registers, and by its module unless it is in a graph. Modules 1 and 2 hold the same code.
    fn grouped(launches: &[(u32, Option<u64>)], only_in_graphs: Option<u64>) -> Vec<(Option<u32>, Vec<u32>)> {
        let mut batch = ActivityBatch::default();
        for module in launches.iter().filter_map(|launch| launch.1).chain(only_in_graphs) {
            batch.records.push(ActivityRecord::Kernel { mangled_name: "fill".into(), module });
        }
        for (&(registers, module), link) in launches.iter().zip(1..) {
            let registers = Some(registers);
            let shape = KernelActivity {
                mangled_name: "fill".into(),
                grid: [1; 3],
                block: [1; 3],
                shared_bytes: 0,
                registers,
                module: None,
            };
            batch.add(ActivityLabel::Kernel(shape), ActivityTrack::Stream { device: 0, stream: 0 }, [1, 2], link);
            batch.records.extend(module.map(|module| ActivityRecord::Launched { link, module }));
        }
        let activity = Activity::read(&wire::frame(&batch).unwrap()[..]);
        let plan = CountingPlan {
            should_count: Box::new(|_| true),
            sampling: Sampling::Exact,
            may_skip: true,
            arch: None,
            folded: Vec::new(),
        };
        let mut store = CountStore::new(plan);
        store.by_module.extend([1, 2].map(|module| (("fill".into(), module), 0)));
        let links = |kernel: KernelLaunches<'_>| {
            (kernel.variant, kernel.all.iter().map(|(event, _)| event.span.link).collect())
        };
        by_kernel(&activity, &store).into_iter().map(links).collect()
    }

    #[test]
    fn launches_are_grouped_by_their_code() {
        let launches = [(8, Some(3)), (8, Some(1)), (8, Some(2)), (8, Some(3))];
        assert_eq!(grouped(&launches, None), [(Some(1), vec![1, 4]), (Some(2), vec![2, 3])]);
    }

    #[test]
    fn a_launch_in_a_graph_joins_a_kernel_only_if_no_other_fits() {
        let apart = [(Some(1), vec![1]), (Some(2), vec![2])];
        assert_eq!(grouped(&[(8, Some(1)), (8, None)], Some(2)), [(None, vec![1, 2])]);
        assert_eq!(grouped(&[(8, Some(1)), (8, None)], Some(3)), apart);
        assert_eq!(grouped(&[(8, Some(1)), (16, None)], None), apart);
    }
}
