//! Takes an Amazon EKS cluster up one Kubernetes minor version without an outage.

mod aws;
mod checks;
mod clock;
mod kube;
mod machine;
mod model;
mod plan;
mod playbook;
mod sim;
mod store;
