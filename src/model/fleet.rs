//! The nodes that Karpenter runs, each joined to its claim and its pods.

use std::collections::{BTreeMap, HashMap};

use super::{Claim, Node, ObjectRef, Observation, Pdb, PdbIndex, Pod, Seen, WorkloadRef};

pub struct Member<'a> {
    pub node: &'a Node,
    pub claim: &'a Claim,
    pub pods: Vec<&'a Pod>,
}

impl<'a> Member<'a> {
    /// Karpenter has begun to replace it, and the fence can no longer stop that.
    pub fn in_flight(&self) -> bool {
        self.node.chosen || self.claim.chosen || self.is_leaving()
    }

    pub fn is_leaving(&self) -> bool {
        self.node.deleting || self.claim.is_deleting()
    }

    pub fn moving_pods(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().copied().filter(|pod| pod.moves())
    }

    /// How many Ready pods of each workload it runs.
    pub fn ready_by_workload(&self) -> BTreeMap<&'a WorkloadRef, u32> {
        let mut ready = BTreeMap::new();
        for workload in self.moving_pods().filter(|pod| pod.ready).filter_map(|pod| pod.workload.as_ref()) {
            *ready.entry(workload).or_default() += 1;
        }
        ready
    }

    pub fn serves(&self) -> bool {
        self.moving_pods().any(|pod| pod.ready)
    }
}

pub struct Fleet<'a> {
    /// By node name.
    pub members: Vec<Member<'a>>,
    /// Claims whose node has not joined, or has already gone.
    pub nodeless: Vec<&'a Claim>,
    pods: &'a BTreeMap<ObjectRef, Pod>,
    pdbs: PdbIndex<'a>,
}

impl<'a> Fleet<'a> {
    pub fn of(seen: &'a Observation) -> Seen<Self> {
        Self::with(seen, seen.pods()?, seen.pdbs()?)
    }

    /// For what concerns only the machines, and so should not need leave to list pods.
    pub fn without_pods(seen: &'a Observation) -> Seen<Self> {
        static PODS: BTreeMap<ObjectRef, Pod> = BTreeMap::new();
        static PDBS: BTreeMap<ObjectRef, Pdb> = BTreeMap::new();
        Self::with(seen, &PODS, &PDBS)
    }

    fn with(
        seen: &'a Observation,
        pods: &'a BTreeMap<ObjectRef, Pod>,
        pdbs: &'a BTreeMap<ObjectRef, Pdb>,
    ) -> Seen<Self> {
        let (nodes, claims) = (seen.nodes()?, seen.claims()?);
        let mut pods_on: HashMap<_, Vec<_>> = HashMap::new();
        for pod in pods.values() {
            pods_on.entry(pod.node.as_ref()).or_default().push(pod);
        }
        let by_instance: HashMap<_, _> =
            nodes.values().filter_map(|node| Some((node.provider_id.as_ref()?, node))).collect();

        let pdbs = PdbIndex::of(pdbs.values());
        let mut fleet = Self { members: Vec::new(), nodeless: Vec::new(), pods, pdbs };
        for claim in claims.values() {
            match claim.provider_id.as_ref().and_then(|id| by_instance.get(id)) {
                Some(node) => {
                    let pods = pods_on.remove(&Some(&node.name)).unwrap_or_default();
                    fleet.members.push(Member { node, claim, pods });
                }
                None => fleet.nodeless.push(claim),
            }
        }
        fleet.members.sort_by_key(|member| &member.node.name);
        Ok(fleet)
    }

    pub fn claims(&self) -> impl Iterator<Item = &'a Claim> {
        self.members.iter().map(|member| member.claim).chain(self.nodeless.iter().copied())
    }

    pub fn pdbs_over(&self, pod: &'a Pod) -> impl Iterator<Item = &'a Pdb> + use<'a> {
        self.pdbs.over(pod).into_iter()
    }

    pub fn unready_under(&self, pdb: &'a Pdb) -> impl Iterator<Item = &'a Pod> + use<'a> {
        beside(self.pods, &pdb.id).filter(|pod| pod.is_active() && !pod.ready && pdb.covers(pod))
    }
}

/// Those in the same namespace.
pub fn beside<'a, T>(
    objects: &'a BTreeMap<ObjectRef, T>,
    other: &'a ObjectRef,
) -> impl Iterator<Item = &'a T> {
    let from_there = objects.range(ObjectRef::new(other.namespace.clone(), "")..);
    from_there.take_while(|(id, _)| id.namespace == other.namespace).map(|(_, object)| object)
}
