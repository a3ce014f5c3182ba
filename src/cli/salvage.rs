//! A context for `halt` and `status`, which must work while someone has the playbook half edited.

use ekslift_adapters::store::StateDir;
use ekslift_core::machine::Run;
use ekslift_model::Minor;
use ekslift_playbook::{ClusterSettings, Loaded, Playbook, VersionData};
use ekslift_runner::{ClusterState, Recall, local_status};

use super::context::{Context, Globals};
use super::locate::Ask;
use super::output;
use crate::CliError;

/// With a playbook that does not load, this works from its `cluster` section, or else from the one open run here.
pub async fn context(globals: &Globals, ask: Ask) -> Result<Context, CliError> {
    let error = match globals.load_playbook() {
        Ok(loaded) => return globals.context_of(loaded, ask).await,
        Err(error) => error,
    };
    let Some(cluster) = ekslift_playbook::cluster_in(&globals.playbook).or_else(|| only_open_run(globals))
    else {
        return Err(error);
    };
    let file = globals.playbook.display();
    output::note(format_args!("{file} cannot be used as it is, so this goes by the run of {}", cluster.name));
    let mut playbook = stand_in(cluster);
    let loaded = Loaded { playbook: playbook.clone(), versions: VersionData::built_in() };
    let context = globals.context_of(loaded, ask).await?;
    if let Some(Run { playbook: hop, .. }) = last_run(&context.state_dir, &playbook) {
        let whole = hop.whole_upgrade();
        playbook = Playbook { from: Some(whole.from), to: whole.to, settings: hop.settings, ..playbook };
    }
    Ok(Context { playbook, ..context })
}

/// Its target is no real minor. A run that is found brings its own.
fn stand_in(cluster: ClusterSettings) -> Playbook {
    let mut playbook = Playbook::minimal(cluster.name.clone(), Minor::new(1));
    playbook.cluster = cluster;
    playbook
}

fn last_run(dir: &StateDir, playbook: &Playbook) -> Option<Run> {
    Recall { runs: dir, cluster: &ClusterState::default(), playbook }.latest(|_| true).ok()?
}

/// If what is left of the playbook names anything, it has to mention the run's cluster.
fn only_open_run(globals: &Globals) -> Option<ClusterSettings> {
    let text = std::fs::read(&globals.playbook).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let text = text.ok().filter(|text| text.contains("name"));
    let dirs =
        std::fs::read_dir(globals.state_root().ok()?).ok()?.flatten().map(|it| StateDir::new(it.path()));
    let open =
        dirs.filter(|dir| local_status(dir).is_ok_and(|status| status.is_some_and(|it| it.state.is_open())));
    let runs = open.filter_map(|dir| last_run(&dir, &stand_in(ClusterSettings::default())));
    let clusters = runs.map(|run| run.playbook.bound_to(&run.identity).settings.cluster);
    let mut meant = clusters.filter(|cluster| text.as_ref().is_none_or(|text| text.contains(&*cluster.name)));
    meant.next().filter(|_| meant.next().is_none())
}
