//! The most instances that the run adds at once. Pools and groups go one at a time, so each is judged alone.

use std::collections::{BTreeMap, BTreeSet};

use super::Subject;
use crate::model::*;
use crate::playbook::WaveSize;

pub struct Batch<'a> {
    /// Such as `a wave of pool general`.
    pub name: String,
    pub size: usize,
    /// The old ones, which their replacements are taken to resemble.
    pub instances: Vec<&'a Instance>,
    pub source: Source<'a>,
}

pub enum Source<'a> {
    Pool(&'a PoolName),
    Group(&'a NodeGroup),
}

impl Batch<'_> {
    /// The most that it could need at once, and the least that any one new node needs.
    pub fn demand(&self, need: impl Fn(&Instance) -> Option<u32>) -> Option<(u32, u32)> {
        let mut needs: Vec<_> = self.instances.iter().filter_map(|instance| need(instance)).collect();
        needs.sort_unstable();
        // A group's surge may outnumber the group.
        let nodes =
            (self.size * needs.len()).div_ceil(self.instances.len().max(1)).max(self.size.min(needs.len()));
        Some((needs.iter().rev().cycle().take(nodes).sum(), *needs.first()?))
    }
}

/// EC2 is asked only if there is a node to replace.
pub fn all<'a>(subject: &Subject<'a>) -> Seen<Vec<Batch<'a>>> {
    let seen = subject.seen;
    let mut pools: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in seen.nodes()?.values().filter(|node| node.kind.drifts() && subject.is_due(node)) {
        node.pool.iter().for_each(|pool| pools.entry(pool).or_default().push(node));
    }
    let mut batches = Vec::new();
    let mut add = |name, size, nodes: &[&Node], source| -> Seen<()> {
        let running = seen.instances()?;
        let instances = nodes.iter().filter_map(|node| running.get(node.instance_id()?)).collect();
        batches.push(Batch { name, size, instances, source });
        Ok(())
    };
    for (pool, nodes) in pools {
        let size = WaveSize::largest(&subject.playbook.nodes.waves, nodes.len());
        add(
            format!("the largest wave of pool {pool} ({})", count(size, "node")),
            size,
            &nodes,
            Source::Pool(pool),
        )?;
    }
    for group in seen.node_groups()? {
        let nodes = seen.nodes_of(&group.name)?;
        if group.launches_first && !nodes.is_empty() && subject.group_is_behind(group)? {
            let zones = nodes.iter().map(|node| &node.zone).collect::<BTreeSet<_>>().len();
            let size = (2 * zones).max(group.max_unavailable.unwrap_or(1));
            let name = format!("the roll of group {} (up to {} more)", group.name, count(size, "node"));
            add(name, size, &nodes, Source::Group(group))?;
        }
    }
    Ok(batches)
}
