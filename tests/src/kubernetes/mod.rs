//! What it takes to run workloads on the test bed's control plane, which has no nodes.

mod kubelet;
mod namespace;

pub use kubelet::{Kubelet, PodLife};
pub use namespace::Namespace;
