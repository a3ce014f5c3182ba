//! The files through which clients find a served cluster, and its records.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;

use super::ServeError;
use crate::scenario::{ClusterSpec, Scenario};
use crate::world::World;

const ENV: &str = "env";
const KUBECONFIG: &str = "kubeconfig";
const REQUESTS: &str = "requests.jsonl";
const HISTORY: &str = "history.jsonl";
const BREACHES: &str = "breaches.txt";

/// The directory that holds a served cluster's kubeconfig, `env` file, playbook and records.
pub struct ServeDir(PathBuf);

impl ServeDir {
    /// Clears what an earlier cluster left, above all `env`, whose presence says that this one is up.
    pub fn create(path: &Path) -> Result<Self, ServeError> {
        let failed = |source| ServeError::Write { path: path.into(), source };
        fs::create_dir_all(path).map_err(failed)?;
        let dir = Self(std::path::absolute(path).map_err(failed)?);
        for name in [ENV, BREACHES] {
            match fs::remove_file(dir.0.join(name)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(failed(error)),
                _ => {}
            }
        }
        dir.write(REQUESTS, "")?;
        dir.write(HISTORY, "")?;
        Ok(dir)
    }

    /// Writes a file atomically, since a client may be waiting for it.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf, ServeError> {
        let (path, partial) = (self.0.join(name), self.0.join(format!(".{name}.partial")));
        match fs::write(&partial, text).and_then(|()| fs::rename(&partial, &path)) {
            Ok(()) => Ok(path),
            Err(source) => Err(ServeError::Write { path, source }),
        }
    }

    pub fn would_overwrite(&self, kubeconfig: &Path) -> bool {
        let [ours, theirs] = [&self.0.join(KUBECONFIG), kubeconfig].map(|path| path.canonicalize().ok());
        ours.is_some() && ours == theirs
    }

    pub fn write_kubeconfig(
        &self,
        ClusterSpec { name, .. }: &ClusterSpec,
        server: &str,
        authority_pem: &str,
        token: &str,
    ) -> Result<PathBuf, ServeError> {
        let authority = BASE64_STANDARD.encode(authority_pem);
        let text = format!(
            "apiVersion: v1
kind: Config
clusters:
  - name: {name:?}
    cluster:
      server: {server}
      certificate-authority-data: {authority}
users:
  - name: {name:?}
    user:
      token: {token}
contexts:
  - name: {name:?}
    context:
      cluster: {name:?}
      user: {name:?}
current-context: {name:?}
"
        );
        self.write(KUBECONFIG, &text)
    }

    /// Call this last: clients take the `env` file as the sign that the cluster is up.
    pub fn write_env(
        &self,
        Scenario { cluster, real_karpenter, .. }: &Scenario,
        aws_url: &str,
        kubeconfig: &Path,
    ) -> Result<PathBuf, ServeError> {
        let variables = [
            ("AWS_ENDPOINT_URL", aws_url),
            ("AWS_REGION", &cluster.region),
            ("AWS_DEFAULT_REGION", &cluster.region),
            ("AWS_ACCESS_KEY_ID", "AKIASIMULATED"),
            ("AWS_SECRET_ACCESS_KEY", "simulated"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("KUBECONFIG", &kubeconfig.to_string_lossy()),
        ];
        let for_karpenter = [
            ("CLUSTER_NAME", cluster.name.as_str()),
            // Take the version from EKS, and the prices that are built in.
            ("EKS_CONTROL_PLANE", "true"),
            ("ISOLATED_VPC", "true"),
            ("DISABLE_LEADER_ELECTION", "true"),
        ];
        let mut variables = variables.to_vec();
        if *real_karpenter {
            variables.extend(for_karpenter);
        }
        let lines =
            variables.into_iter().map(|(name, value)| format!("export {name}={}\n", shell_word(value)));
        self.write(ENV, &lines.collect::<String>())
    }

    /// Moves the world's records into their files.
    pub fn append_records(&self, world: &mut World) {
        self.append(REQUESTS, world.requests.drain(..).map(json_line).collect());
        self.append(HISTORY, world.history.drain(..).map(json_line).collect());
        self.append(BREACHES, world.watcher.breaches.drain(..).map(|breach| breach + "\n").collect());
    }

    fn append(&self, name: &str, lines: String) {
        if lines.is_empty() {
            return;
        }
        let file = OpenOptions::new().append(true).create(true).open(self.0.join(name));
        if let Err(error) = file.and_then(|mut file| file.write_all(lines.as_bytes())) {
            tracing::warn!(file = name, %error, "records were lost");
        }
    }
}

fn json_line(record: impl Serialize) -> String {
    serde_json::to_string(&record).map_or_else(|_| String::new(), |line| line + "\n")
}

fn shell_word(text: &str) -> String {
    let is_plain =
        text.chars().all(|character| character.is_ascii_alphanumeric() || "/:._-".contains(character));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
