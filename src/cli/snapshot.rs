//! `ekslift snapshot`

use std::path::PathBuf;

use ekslift_adapters::snapshot;
use ekslift_model::snapshot::Kind;
use ekslift_model::text::{count, shell_word, size};
use ekslift_report::{GOOD, PLAIN};
use serde_json::json;

use super::context::Globals;
use super::exit::Outcome;
use super::outfile::Outfile;
use super::{offline, outfile, output};
use crate::Exit;

const SNAPSHOT: outfile::Kind = outfile::Kind { name: "a snapshot", opens: snapshot::is_snapshot };

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, such as prod.snapshot.gz
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Replace every name with a made-up one, so that the file can go with a bug report
    #[arg(long, alias = "anonymise")]
    anonymize: bool,
}

pub async fn run(globals: &Globals, Args { out, anonymize }: Args) -> Outcome {
    let context = globals.context().await?;
    let file = Outfile::claim(&out, SNAPSHOT)?;
    let network = context.network().await?;
    let mut snapshot =
        Box::pin(ekslift_runner::capture(network, &context.playbook, &context.versions)).await?;
    if anonymize {
        snapshot::anonymize(&mut snapshot);
    }
    let bytes = snapshot::pack(&snapshot, &out)?;
    file.write(&bytes)?;

    let (cluster, nodes, pods) =
        (&snapshot.facts.cluster, snapshot.count(Kind::Node), snapshot.count(Kind::Pod));
    let document = json!({
        "file": out.to_string_lossy(),
        "bytes": bytes.len(),
        "cluster": cluster.name,
        "version": cluster.version,
        "taken_at": snapshot.taken_at,
        "anonymized": anonymize,
        "nodes": nodes,
        "pods": pods,
        "missing": snapshot.gaps().iter().map(|gap| &gap.call).collect::<Vec<_>>(),
    });
    context.format.print(&document, |page| {
        let alias = if anonymize { format!(" as {}", cluster.name) } else { String::new() };
        page.put(GOOD, "wrote").line(
            PLAIN,
            format_args!(
                " {} ({}): {}{alias} on {}, with {} and {}",
                out.display(),
                size(bytes.len() as u64),
                context.playbook.cluster.name,
                cluster.version,
                count(nodes, "node"),
                count(pods, "pod")
            ),
        );
    });
    offline::warn_of_gaps(&snapshot);
    let file = shell_word(&out.to_string_lossy());
    match anonymize {
        true => output::next(format_args!("read it before you send it: `gzip -dc {file}`")),
        false => {
            output::next(format_args!("`{} plan --snapshot {file}` needs no credentials", context.ekslift))
        }
    }
    Ok(Exit::Done)
}
