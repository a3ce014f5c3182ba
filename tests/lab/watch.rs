//! A watch on the real server. It sees every change, where polling could miss a short dip.

use serde_json::Value;

use crate::control_plane::ControlPlane;
use crate::onlooker::text;
use crate::support::{Ran, Running};

pub struct Watch {
    listed: Vec<Value>,
    kubectl: Running,
}

impl Watch {
    pub fn start(plane: &ControlPlane, path: &str) -> Self {
        let list = Ran::of(&mut plane.kubectl(&format!("get --raw={path}"))).exits(0).json();
        let version = text(&list["metadata"]["resourceVersion"]);
        let joint = if path.contains('?') { '&' } else { '?' };
        let watch = format!("get --raw={path}{joint}watch=true&resourceVersion={version}");
        Self {
            listed: list["items"].as_array().unwrap().clone(),
            kubectl: Running::spawn(&mut plane.kubectl(&watch)),
        }
    }

    /// What there was at the start, and the events since.
    pub fn end(self) -> (Vec<Value>, Vec<Value>) {
        let watched = self.kubectl.kill();
        assert_eq!(watched.code, None, "the watch ended early: {}", watched.stderr);
        // The last line may be half written.
        (self.listed, watched.stdout.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }
}
