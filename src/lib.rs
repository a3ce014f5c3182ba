//! Takes an Amazon EKS cluster up one Kubernetes minor version without an outage.

mod checks;
mod clock;
mod machine;
mod model;
mod plan;
mod playbook;
mod sim;
mod store;
