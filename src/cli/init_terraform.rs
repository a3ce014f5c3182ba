//! `ekslift init --terraform DIR`

use std::path::{Path, PathBuf};

use super::exit::{Exit, Fault};
use super::{asking, output};
use crate::model::{Observation, Place, Seen, optional};
use crate::report::{BOLD, PLAIN, Page, WARN};
use crate::terraform::{self, Answer, Discovery, Sought, Topic};

/// The folder as the playbook must name it: from the playbook's own folder, so that both can move together.
pub fn folder(dir: &Path, playbook: &Path) -> Result<PathBuf, Fault> {
    let hint = "name the folder in which you run `terraform plan`";
    let root = dir.canonicalize().map_err(|cause| {
        Fault::new(Exit::BadInput, format!("cannot read {}: {cause}", dir.display()), hint)
    })?;
    if !terraform::is_root_module(&root) {
        return Err(Fault::new(
            Exit::BadInput,
            format!("{} holds no .tf file and no terragrunt.hcl", dir.display()),
            hint,
        ));
    }
    let home = Path::new(".").join(playbook).parent().and_then(|folder| folder.canonicalize().ok());
    let Some(home) = home else { return Ok(root) };
    let shared = root.components().zip(home.components()).take_while(|(one, other)| one == other).count();
    let up = home.components().skip(shared).map(|_| std::path::Component::ParentDir);
    let relative: PathBuf = up.chain(root.components().skip(shared)).collect();
    Ok(if relative.as_os_str().is_empty() { ".".into() } else { relative })
}

/// A part that cannot be read is left out, as it is from the rest of the playbook.
pub fn sought(seen: &Observation) -> Seen<Vec<Sought>> {
    let cluster = seen.cluster()?;
    let mut sought = vec![Sought::new(Topic::Cluster, &cluster.name, cluster.version)];
    let addons = optional(seen.addons())?.into_iter().flatten();
    sought.extend(addons.map(|(name, addon)| Sought::new(Topic::Addon, name, &addon.version)));
    let classes = optional(seen.classes_in_use())?.into_iter().flatten();
    sought.extend(classes.map(|class| Sought::new(Topic::Class, &class.name, &class.selector)));
    sought.extend(optional(seen.node_groups())?.into_iter().flatten().flat_map(Sought::of_group));
    Ok(sought)
}

/// At a terminal, asks about each value that the code left open.
pub fn settle(discovery: &mut Discovery, dir: &Path) {
    for fault in &discovery.unread {
        output::note(fault);
    }
    if !asking::is_possible() {
        return;
    }
    for (sought, answer) in &mut discovery.answers {
        if let Answer::Ask { why, candidates } = answer
            && let Some(place) = ask(sought, why, candidates, dir)
        {
            *answer = Answer::Found(place);
        }
    }
}

fn ask(sought: &Sought, why: &str, candidates: &[Place], dir: &Path) -> Option<Place> {
    let mut page = Page::default();
    page.end().put(BOLD, format_args!("Cannot place {sought}")).line(PLAIN, format_args!(": {why}."));
    for (at, place) in candidates.iter().enumerate() {
        page.line(PLAIN, format_args!("  {}  {place}", at + 1));
    }
    output::progress(&page);
    let choices = if candidates.is_empty() { "FILE KEY" } else { "A number, FILE KEY" };
    loop {
        output::progress(
            Page::default().put(BOLD, format_args!("{choices}, or Enter to leave a TODO:")).put(PLAIN, " "),
        );
        let reply = Some(asking::typed_line()).filter(|reply| !reply.trim().is_empty())?;
        match understand(reply.trim(), sought, candidates, dir) {
            Ok(place) => return Some(place),
            Err(fault) => output::progress(Page::default().line(WARN, fault)),
        }
    }
}

fn understand(reply: &str, sought: &Sought, candidates: &[Place], dir: &Path) -> Result<Place, String> {
    if let Ok(number) = reply.parse::<usize>() {
        let chosen = number.checked_sub(1).and_then(|at| candidates.get(at));
        return chosen.cloned().ok_or_else(|| format!("{number} is not in the list"));
    }
    let (file, key) = reply.rsplit_once(' ').filter(|_| !dir.join(reply).is_file()).unwrap_or((reply, ""));
    let place =
        Place { file: file.trim().into(), key: key.parse().map_err(|bad| format!("{bad}"))?, document: None };
    let bytes =
        std::fs::read(dir.join(&place.file)).map_err(|cause| format!("cannot read {file}: {cause}"))?;
    if sought.topic != Topic::Class
        && terraform::read_value(&place, &bytes).map_err(|error| error.message)? != sought.now
    {
        return Err(format!("{place} is not {}", sought.now));
    }
    Ok(place)
}
