//! Why a real cluster cannot host the simulator.

use std::path::PathBuf;

/// An error from setting up the simulator on a real API server.
#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error(
        "cannot use the kubeconfig {path:?}; give one whose current context is a test cluster on loopback"
    )]
    Kubeconfig { path: PathBuf, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("the simulator would write its own kubeconfig over {0:?}; choose another --dir")]
    KubeconfigInTheWay(PathBuf),
    #[error(
        "the current context of {path:?} is the server {host:?}, which is not on loopback; the simulator \
         creates nodes and workloads, so give it a test cluster on 127.0.0.1"
    )]
    NotLoopback { path: PathBuf, host: String },
    #[error("cannot list {what} at {server}; check that it is up and that the kubeconfig's user is an admin")]
    Unreadable { server: String, what: &'static str, source: CallError },
    #[error(
        "the cluster at {server} has nodes of its own, such as {node:?}; the simulator plays every node, so \
         give it a new control plane that has none"
    )]
    HasNodes { server: String, node: String },
    #[error("the cluster at {server} lacks Karpenter's CRDs ({missing}); install them with `kubectl apply`")]
    NoCrds { server: String, missing: String },
    #[error(
        "the faults `watches`, `taint-added` and `taint-removed` need the built-in API server; leave them out \
         of the scenario, or leave out --kubeconfig"
    )]
    Fault,
    #[error("cannot create the scenario's {kind} {id}; start again from a new, empty cluster")]
    NotCreated { kind: &'static str, id: String, source: CallError },
    #[error("the cluster did not come up: {0}; check that its controller manager and scheduler are running")]
    NeverUp(String),
}

/// An error from one request to the real API server.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{message} (HTTP {code})")]
    Refused { code: u16, message: String },
    #[error(transparent)]
    Unanswered(#[from] Box<dyn std::error::Error + Send + Sync>),
}
