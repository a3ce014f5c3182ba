//! Would a PDB keep Karpenter from ever choosing a node?

use std::collections::{BTreeMap, BTreeSet};

use super::Subject;
use crate::model::*;

pub fn blocks_eviction(subject: &Subject) -> Seen<Vec<Finding>> {
    let fleet = Fleet::of(subject.seen)?;
    let mut held: BTreeMap<&ObjectRef, (&Pdb, BTreeSet<&NodeName>)> = BTreeMap::new();
    for member in fleet.members.iter().filter(|member| subject.lags(member.node)) {
        for pod in member.moving_pods() {
            for pdb in fleet.pdbs_over(pod).filter(|pdb| pdb.holds(pod)) {
                held.entry(&pdb.id).or_insert((pdb, BTreeSet::new())).1.insert(&member.node.name);
            }
        }
    }
    let finding = |(pdb, nodes): (&Pdb, BTreeSet<_>)| {
        let message =
            format!("it allows no disruption ({}), so it would hold {}", pdb.figures(), some_of(nodes));
        Finding::block(&pdb.id, message, pdb.fix())
    };
    Ok(held.into_values().map(finding).collect())
}
