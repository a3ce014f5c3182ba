//! Would a PDB keep Karpenter from ever choosing a node?

use std::collections::{BTreeMap, BTreeSet};

use super::{Check, Subject};
use crate::model::*;

pub const BLOCKS_EVICTION: Check = Check::blocking("pdb-blocks-eviction", blocks_eviction)
    .finds("A PDB that allows no disruption, on a node to be replaced")
    .all_well("no PDB would hold a node")
    .again_before(&[Phase::KarpenterDrift, Phase::NodeGroups]);

fn blocks_eviction(subject: &Subject) -> Seen<Vec<Finding>> {
    let fleet = Fleet::of(subject.seen)?;
    let mut held: BTreeMap<&ObjectRef, Held> = BTreeMap::new();
    for member in fleet.members.iter().filter(|member| subject.is_due(member.node)) {
        let lone = subject.lone_on(member)?;
        for pod in member.moving_pods() {
            for pdb in fleet.pdbs_over(pod).filter(|pdb| pdb.holds(pod)) {
                let held = held.entry(&pdb.id).or_insert(Held {
                    pdb,
                    nodes: BTreeSet::new(),
                    could_surge: true,
                    surges: true,
                });
                let workload = lone.iter().find(|workload| pod.workload.as_ref() == Some(&workload.id));
                held.nodes.insert(&member.node.name);
                held.could_surge &= workload.is_some_and(|workload| workload.cannot_surge.is_none());
                held.surges &= workload.is_some_and(|workload| subject.surges(workload));
            }
        }
    }
    Ok(held.into_values().map(Held::finding).collect())
}

struct Held<'a> {
    pdb: &'a Pdb,
    nodes: BTreeSet<&'a NodeName>,
    /// Whether a rolling restart could move every pod that it holds, and whether the playbook asks for that.
    could_surge: bool,
    surges: bool,
}

impl Held<'_> {
    fn finding(self) -> Finding {
        let Self { pdb, nodes, .. } = &self;
        let message =
            format!("it allows no disruption ({}), so it would hold {}", pdb.figures(), some_of(nodes));
        match (self.surges, self.could_surge) {
            (true, _) => {
                Finding::warn(&pdb.id, message, "none needed: `nodes.surge` starts its pod elsewhere first")
            }
            (false, true) => Finding::block(
                &pdb.id,
                message,
                "set `nodes.surge: true`, which starts its pod elsewhere first",
            ),
            (false, false) => Finding::block(
                &pdb.id,
                message,
                format!("{}; a waiver lets the run start, but moves no node", pdb.fix()),
            ),
        }
    }
}
