//! Writes pins into a playbook's text, and refuses any edit that changes more than those pins.

use ekslift_core::checks;
use ekslift_model::Minor;
use ekslift_model::text::all_of;
use ekslift_playbook::{ClassAmis, GroupTarget, Playbook, VersionPolicy};
use ekslift_terraform::mapping::{
    Field, {self},
};
use similar::TextDiff;

use super::Pin;

/// A playbook file with the pins written into it, and the diff from the original.
pub struct Edited {
    pub bytes: Vec<u8>,
    /// Empty if the playbook has these pins already.
    pub diff: String,
}

/// `name` is the file's path, and `to` the minor that the pins are for. The error completes "cannot edit it: ...".
pub fn edit(name: &str, bytes: &[u8], pins: &[Pin], to: Minor) -> Result<Edited, String> {
    let read = |bytes: &[u8]| {
        ekslift_playbook::parse(name, bytes, &checks::ids()).ok().map(|loaded| loaded.playbook)
    };
    let mut playbook = read(bytes).ok_or("it is no longer valid")?;
    let (mut edited, hop) = (bytes.to_vec(), section(&playbook, to));
    for pin in pins {
        if hop.is_none() && is_overruled(&playbook, pin) {
            return Err(format!("`hops.\"{to}\".{}` would overrule its pin, and has to go", pin.key()));
        }
        let wanted =
            if hop.is_some() { with_on_hop(playbook.clone(), pin, to) } else { with(playbook.clone(), pin) };
        if wanted == playbook {
            continue;
        }
        if str::from_utf8(bytes).is_err() {
            return Err("it is not in UTF-8".into());
        }
        let (path, fields) = fields(pin, &playbook, hop.as_deref());
        let new = fields.iter().try_fold(edited, |bytes, field| mapping::set(&bytes, &path, field));
        edited = new.filter(|new| read(new).as_ref() == Some(&wanted)).ok_or_else(|| {
            format!(
                "`{}` cannot be set without changing something else, as where an anchor shares a value",
                pin.key()
            )
        })?;
        playbook = wanted;
    }
    let [old, new] = [bytes, &edited[..]].map(|bytes| {
        String::from_utf8_lossy(bytes)
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .trim_end()
            .to_owned()
            + "\n"
    });
    let diff =
        TextDiff::from_lines(&old, &new).unified_diff().context_radius(1).header(name, name).to_string();
    Ok(Edited { bytes: edited, diff })
}

/// The pins as YAML, for a playbook that has to be edited by hand.
pub fn to_paste(pins: &[Pin], playbook: &Playbook, to: Minor) -> String {
    const SEED: &str = "format: 1\n";
    let (mut bytes, hop) = (SEED.as_bytes().to_vec(), section(playbook, to));
    for (path, fields) in pins.iter().map(|pin| fields(pin, playbook, hop.as_deref())) {
        for field in &fields {
            bytes = mapping::set(&bytes, &path, field).unwrap_or(bytes);
        }
    }
    String::from_utf8_lossy(&bytes).replacen(SEED, "", 1)
}

/// The key under `hops` for `to`. `None` for the last hop, whose pins go at the top level.
fn section(playbook: &Playbook, to: Minor) -> Option<String> {
    (to < playbook.to).then(|| to.to_string())
}

fn with_on_hop(mut playbook: Playbook, pin: &Pin, to: Minor) -> Playbook {
    let hop = playbook.hops.entry(to).or_default();
    match pin.clone() {
        Pin::Addon { name, version, .. } => _ = hop.addons.insert(name, VersionPolicy::Exact(version)),
        Pin::Class { name, images } => _ = hop.classes.insert(name, images),
        Pin::Group { name, release_version } => {
            hop.groups.insert(name, GroupTarget::ReleaseVersion(release_version));
        }
    }
    playbook
}

fn is_overruled(playbook: &Playbook, pin: &Pin) -> bool {
    playbook.hops.get(&playbook.to).is_some_and(|last| match pin {
        Pin::Addon { name, .. } => last.addons.contains_key(name),
        Pin::Class { name, .. } => last.classes.contains_key(name),
        Pin::Group { name, .. } => last.groups.contains_key(name),
    })
}

fn with(mut playbook: Playbook, pin: &Pin) -> Playbook {
    match pin.clone() {
        Pin::Addon { name, version, via } => {
            let settings = playbook.addons.entry(name).or_default();
            (settings.version, settings.via) = (VersionPolicy::Exact(version), via);
        }
        Pin::Class { name, images } => _ = playbook.nodes.classes.insert(name, images),
        Pin::Group { name, release_version } => {
            playbook.nodes.groups.insert(name, GroupTarget::ReleaseVersion(release_version));
        }
    }
    playbook
}

fn fields<'a>(pin: &'a Pin, playbook: &Playbook, hop: Option<&'a str>) -> (Vec<&'a str>, Vec<Field>) {
    let field = |key, value: String, rival| Field { key, value, rival };
    let (path, fields) = match pin {
        Pin::Addon { name, version, via } => {
            let mut fields = vec![field("version", version.to_string(), None)];
            if !via.is_empty() || (hop.is_none() && !playbook.addon(name).via.is_empty()) {
                fields.push(field("via", format!("[{}]", all_of(via)), None));
            }
            (vec!["addons", &**name], fields)
        }
        Pin::Class { name, images } => {
            let field = match images {
                ClassAmis::Alias(alias) => field("alias", alias.clone(), Some("ami_ids")),
                ClassAmis::AmiIds(ids) => field("ami_ids", format!("[{}]", all_of(ids)), Some("alias")),
            };
            (vec!["nodes", "classes", &**name], vec![field])
        }
        Pin::Group { name, release_version } => {
            let field = field("release_version", release_version.clone(), Some("launch_template_version"));
            (vec!["nodes", "groups", &**name], vec![field])
        }
    };
    (hop.into_iter().flat_map(|minor| ["hops", minor]).chain(path).collect(), fields)
}

#[cfg(test)]
mod tests {
    use ekslift_model::{AddonName, AddonVersion, ClusterName, GroupName, NodeClassName};

    use super::*;

    const HEAD: &str = "format: 1\ncluster: {name: prod}\nto: 1.35\n";

    const TO: Minor = Minor::new(35);

    fn pins() -> [Pin; 3] {
        let version = |number: &str| AddonVersion::new(format!("v1.{number}.0"));
        [
            Pin::Addon { name: AddonName::new("coredns"), version: version("14"), via: vec![version("13")] },
            Pin::Class {
                name: NodeClassName::new("main"),
                images: ClassAmis::Alias("al2023@v20260114".into()),
            },
            Pin::Group { name: GroupName::new("system"), release_version: "1.35.3-20260114".into() },
        ]
    }

    fn edited(text: &str, pins: &[Pin]) -> String {
        edit("p.yaml", text.as_bytes(), pins, TO)
            .map_or_else(|why| why, |it| String::from_utf8(it.bytes).unwrap())
    }

    #[test]
    fn each_way_of_writing_an_addon_keeps_its_layout_and_comments() {
        let cases = [
            ("", "addons:\n  coredns: {version: v1.14.0, via: [v1.13.0]}\n"),
            (
                "addons: # later\nbake: 1h\n",
                "addons: # later\n  coredns: {version: v1.14.0, via: [v1.13.0]}\nbake: 1h\n",
            ),
            ("addons: {}\n", "addons: {coredns: {version: v1.14.0, via: [v1.13.0]}}\n"),
            ("addons: ~ # none\n", "addons: {coredns: {version: v1.14.0, via: [v1.13.0]}} # none\n"),
            (
                "addons:\n  coredns:\nbake: 1h",
                "addons:\n  coredns: {version: v1.14.0, via: [v1.13.0]}\nbake: 1h",
            ),
            (
                "Addons:\n  CoreDNS: 'latest' # why\n",
                "Addons:\n  CoreDNS: {version: 'v1.14.0', via: [v1.13.0]} # why\n",
            ),
            (
                "addons:\n    vpc-cni: {version: minimal}  # für uns\n# end\n",
                "addons:\n    vpc-cni: {version: minimal}  # für uns\n    coredns: {version: v1.14.0, via: [v1.13.0]}\n# end\n",
            ),
            (
                "addons:\n  coredns:\n    version: \"v1.12.0\" # old\n    on_conflict: overwrite\n",
                "addons:\n  coredns:\n    version: \"v1.14.0\" # old\n    on_conflict: overwrite\n    via: [v1.13.0]\n",
            ),
            (
                "addons:\n  coredns:\n    via:\n      - v1.11.0\n    version: v1.12.0\n",
                "addons:\n  coredns:\n    via: [v1.13.0]\n    version: v1.14.0\n",
            ),
        ];
        for (before, after) in cases {
            assert_eq!(edited(&format!("{HEAD}{before}"), &pins()[..1]), format!("{HEAD}{after}"));
        }
    }

    #[test]
    fn amis_take_the_place_of_their_rivals_in_a_file_from_windows() {
        let windows = |text: &str| format!("\u{feff}{HEAD}{text}").replace('\n', "\r\n");
        let before = "nodes:\n  classes:\n    main:\n      ami_ids:\n      - ami-01234567 # old\n  soak: 5m\n\nbake: 1h\n";
        let after = "nodes:\n  classes:\n    main:\n      alias: al2023@v20260114 # old\n  soak: 5m\n  groups:\n    \
                     system: {release_version: 1.35.3-20260114}\n\nbake: 1h\n";
        assert_eq!(edited(&windows(before), &pins()[1..]), windows(after));
        assert_eq!(edit("p.yaml", windows(after).as_bytes(), &pins()[1..], TO).unwrap().diff, "");
    }

    #[test]
    fn the_commented_playbook_loses_no_comment() {
        let before = include_str!("../../../playbooks/1.34-to-1.35.yaml");
        let after = edited(before, &pins());
        let comments = |text: &str| -> Vec<String> {
            text.lines().filter_map(|it| Some(it.split_once('#')?.1.into())).collect()
        };
        assert!(after.contains("al2023@v20260114") && after.contains("via: [v1.13.0]"), "{after}");
        assert_eq!(comments(&after), comments(before));
    }

    #[test]
    fn what_cannot_be_edited_safely_is_refused_and_can_be_pasted() {
        let shared = format!("{HEAD}addons:\n  coredns: &both {{version: latest}}\n  vpc-cni: *both\n");
        assert!(edited(&shared, &pins()).starts_with("`addons.coredns` cannot be set"));
        let utf_16: Vec<u8> = format!("\u{feff}{HEAD}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(edit("p.yaml", &utf_16, &pins(), TO).err().unwrap(), "it is not in UTF-8");

        let pasted = to_paste(&pins(), &Playbook::minimal(ClusterName::new("prod"), TO), TO);
        assert_eq!(format!("{HEAD}{pasted}"), edited(HEAD, &pins()));
    }
}
