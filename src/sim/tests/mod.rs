//! The simulator against the real Karpenter's behaviour, the traps of EKS, and its own rule watcher.

mod api_server;
mod critical_path;
mod ec2;
mod eks;
mod failures;
mod groups;
mod kinds;
mod pace;
mod placement;
mod recorded;
mod restarts;
mod rig;
mod rotation;
mod scenarios;
mod serving;
mod stuck;
mod watcher;
