//! The simulator against the real Karpenter's behaviour, the traps of EKS, and its own rule watcher.

mod rig;
mod scenarios;
