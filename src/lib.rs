//! Takes an Amazon EKS cluster up one Kubernetes minor version without an outage.

mod clock;
mod model;
mod playbook;
mod sim;
mod store;
