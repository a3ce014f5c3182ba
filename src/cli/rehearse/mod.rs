//! `ekslift rehearse`: the real runner against a twin of the cluster, on a clock that skips every wait.

mod drill;
mod player;
mod remedy;
mod stage;

pub(crate) use stage::Stage;
