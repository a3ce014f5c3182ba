//! Where pods may go: the rules that the scheduler and Karpenter have in common, and what makes them quick.
//!
//! | Part | Lasts | Job |
//! |---|---|---|
//! | `Ledger` | as long as the objects | Each node's room, each owner's pods, and the sizes of instance seen |
//! | `Board` | one turn | The ledger, with tentative pod moves and node launches |
//! | `Fit` | one run of like pods | Whether, and how well, such a pod goes on a host |
//!
//! Nodes that differ only in name share a `Profile`, and pods that are alike share their `PodConstraints`, so most
//! questions are answered once for many.

mod board;
mod cohorts;
mod fit;
mod ledger;
mod owner_pods;
mod shapes;
mod tally;

pub use self::board::{Board, Judge, Site};
pub use self::fit::Fit;
pub use self::ledger::{Ledger, Profile};
pub use self::shapes::{Shape, describes_instance};
use crate::objects::Pod;

/// Whether one `Fit` serves both.
pub fn are_alike(one: &Pod, other: &Pod) -> bool {
    one.needs.key == other.needs.key && !one.needs.volume
}
