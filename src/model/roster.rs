//! Which nodes a run has seen, so that its journal can say when each came and went.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Minor, Node, NodeKind, NodeName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub name: NodeName,
    pub kind: NodeKind,
    /// Its pool or managed group.
    pub owner: Option<String>,
    pub minor: Option<Minor>,
    /// Tells two nodes of one name apart, since EC2 reuses addresses.
    pub born: Option<Timestamp>,
}

impl Sighting {
    fn of(node: &Node) -> Self {
        let owner = node.owner().map(String::from);
        Self { name: node.name.clone(), kind: node.kind, owner, minor: node.minor, born: node.born }
    }
}

/// What differs from the roster. `left` applies first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turnover {
    pub left: Vec<NodeName>,
    /// New nodes, and known ones whose version or owner has changed.
    pub came: Vec<Sighting>,
}

#[derive(Clone, Debug, Default)]
pub struct Roster(BTreeMap<NodeName, Sighting>);

impl Roster {
    pub fn get(&self, node: &NodeName) -> Option<&Sighting> {
        self.0.get(node)
    }

    pub fn has_lost_any(&self, nodes: &BTreeMap<NodeName, Node>) -> bool {
        self.lost(nodes).next().is_some()
    }

    pub fn turnover(&self, nodes: &BTreeMap<NodeName, Node>) -> Option<Turnover> {
        let came = nodes.values().map(Sighting::of).filter(|now| self.0.get(&now.name) != Some(now));
        let turnover = Turnover { left: self.lost(nodes).cloned().collect(), came: came.collect() };
        (turnover != Turnover::default()).then_some(turnover)
    }

    pub fn apply(&mut self, Turnover { left, came }: &Turnover) {
        left.iter().for_each(|name| _ = self.0.remove(name));
        self.0.extend(came.iter().map(|node| (node.name.clone(), node.clone())));
    }

    /// Both are in order of name, so one walk through each will do.
    fn lost(&self, nodes: &BTreeMap<NodeName, Node>) -> impl Iterator<Item = &NodeName> {
        let mut nodes = nodes.values().peekable();
        let is_gone = move |known: &&Sighting| {
            while nodes.next_if(|node| node.name < known.name).is_some() {}
            nodes.next_if(|node| node.name == known.name).is_none_or(|node| node.born != known.born)
        };
        self.0.values().filter(is_gone).map(|known| &known.name)
    }
}
