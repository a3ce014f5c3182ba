//! Finds every cluster, add-on, node group and EC2NodeClass in the code, and what sets its version.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::slice;

use super::Topic;
use super::blocks::Origin;
use super::follow::{ExprResolver, LocatedExpr, Scope};
use super::project::has_suffix;
use crate::code::Kind;

pub const TERRAGRUNT: &str = "terragrunt.hcl";
const DEEPEST_MODULE: usize = 6;
const MOST_MODULES: usize = 1000;

/// A cluster, add-on, node group or EC2NodeClass found in the code, with the expressions that set one of its values.
pub struct DeclaredObject {
    pub topic: Topic,
    /// This and `name` are `None` where the code computes them.
    pub cluster: Option<String>,
    pub name: Option<String>,
    /// Whether the live name may be `name` with a suffix that Terraform generated.
    pub is_prefix: bool,
    /// Empty if the code does not set the value.
    pub values: Vec<LocatedExpr>,
}

/// Whether Terraform loads this variable file automatically.
pub fn is_automatic(file: &Path) -> bool {
    let is_default = ["terraform.tfvars", "terraform.tfvars.json"].iter().any(|name| file == Path::new(name));
    is_default || file.components().count() == 1 && has_suffix(file, &[".auto.tfvars", ".auto.tfvars.json"])
}

/// `var_file` is the file that `-var-file` would name, if any.
pub fn survey(follower: &ExprResolver, var_file: Option<&PathBuf>) -> Vec<DeclaredObject> {
    let mut files: Vec<_> =
        follower.project.list(Path::new(""), 0).into_iter().filter(|file| is_automatic(file)).collect();
    files.sort_by_key(|file| file.to_string_lossy().contains(".auto."));
    let mut inputs: Vec<_> =
        files.iter().chain(var_file).rev().flat_map(|file| follower.open_alone(file)).collect();
    let mut survey = Survey { follower, found: Vec::new(), modules: 0 };
    let terragrunt = Path::new(TERRAGRUNT);
    let mut configs =
        if follower.project.has(terragrunt) { follower.open_alone(terragrunt) } else { Vec::new() };
    configs.extend(configs.first().map(|own| included(follower, own)).unwrap_or_default());
    // Terragrunt passes its inputs in the environment, which every file overrides.
    inputs.extend(configs.iter().flat_map(|config| config.find(&["inputs"])));
    let source = configs.iter().find_map(|config| follower.text_of(config, &["terraform", "source"]));
    match follower.origin(source.as_deref().unwrap_or("."), Path::new(""), inputs.clone()) {
        Origin::Local(root) => survey.module(&root, 0),
        Origin::Eks => survey.eks(&inputs),
        Origin::EksGroup | Origin::Other => {}
    }
    survey.found
}

fn included(follower: &ExprResolver, config: &LocatedExpr) -> Vec<LocatedExpr> {
    let blocks = config.find(&["include"]);
    let labelled = blocks
        .iter()
        .flat_map(|block| block.node.entries().iter().flat_map(|label| block.find(&[&label.name, "path"])));
    let paths = labelled.chain(config.find(&["include", "path"])).filter_map(|path| follower.text(&path));
    paths.flat_map(|path| follower.open_alone(Path::new(&path))).collect()
}

struct Survey<'a> {
    follower: &'a ExprResolver<'a>,
    found: Vec<DeclaredObject>,
    modules: usize,
}

impl Survey<'_> {
    fn instances(&self, scope: &Rc<Scope>, kind: &str) -> Vec<LocatedExpr> {
        let named = |blocks: LocatedExpr| {
            blocks.node.entries().iter().flat_map(|it| blocks.find(&[&it.name])).collect::<Vec<_>>()
        };
        let blocks = self.follower.declared(scope, &[kind]).into_iter().flat_map(named);
        blocks.flat_map(|block| self.follower.instances(&block)).collect()
    }

    fn note(
        &mut self,
        topic: Topic,
        cluster: &Option<String>,
        name: &Option<String>,
        values: Vec<LocatedExpr>,
    ) {
        self.found.push(DeclaredObject {
            topic,
            cluster: cluster.clone(),
            name: name.clone(),
            is_prefix: false,
            values,
        });
    }

    fn module(&mut self, scope: &Rc<Scope>, depth: usize) {
        let follower = self.follower;
        let text = |block: &LocatedExpr, argument| follower.text_of(block, &[argument]);
        for block in self.instances(scope, "aws_eks_cluster") {
            let name = text(&block, "name");
            self.note(Topic::Cluster, &name, &name, follower.first_of(&block, &["version"]));
        }
        for block in self.instances(scope, "aws_eks_addon") {
            let version = follower.first_of(&block, &["addon_version"]);
            self.note(Topic::Addon, &text(&block, "cluster_name"), &text(&block, "addon_name"), version);
        }
        for block in self.instances(scope, "aws_eks_node_group") {
            let is_set = |argument| !follower.first_of(&block, &[argument]).is_empty();
            let name = match (is_set("node_group_name"), is_set("node_group_name_prefix")) {
                (true, _) => text(&block, "node_group_name"),
                (_, true) => text(&block, "node_group_name_prefix"),
                _ => Some("terraform-".into()),
            };
            let values = [&["version"][..], &["release_version"], &["launch_template", "version"]];
            self.group(
                text(&block, "cluster_name"),
                name,
                values.map(|names| follower.get(slice::from_ref(&block), names)),
            );
        }
        for (kind, argument) in [("kubernetes_manifest", "manifest"), ("kubectl_manifest", "yaml_body")] {
            for manifest in follower.get(&self.instances(scope, kind), &[argument]) {
                if text(&manifest, "kind").as_deref() == Some("EC2NodeClass") {
                    self.note(
                        Topic::Class,
                        &None,
                        &follower.text_of(&manifest, &["metadata", "name"]),
                        self.amis(&manifest),
                    );
                }
            }
        }
        for call in self.instances(scope, "module") {
            self.modules += 1;
            match follower.origin_of(&call) {
                Origin::Local(child) if depth < DEEPEST_MODULE && self.modules < MOST_MODULES => {
                    self.module(&child, depth + 1)
                }
                Origin::Eks => self.eks(&[call]),
                Origin::EksGroup => {
                    let is_21 = text(&call, "version")
                        .is_some_and(|it| it.trim_start_matches(['~', '>', '=', ' ', 'v']).starts_with("21"));
                    self.eks_group(text(&call, "cluster_name"), text(&call, "name"), &[call], is_21)
                }
                Origin::Local(_) | Origin::Other => {}
            }
        }
    }

    fn group(&mut self, cluster: Option<String>, name: Option<String>, values: [Vec<LocatedExpr>; 3]) {
        for (topic, values) in
            [Topic::GroupVersion, Topic::GroupRelease, Topic::GroupTemplate].into_iter().zip(values)
        {
            self.found.push(DeclaredObject {
                topic,
                cluster: cluster.clone(),
                name: name.clone(),
                is_prefix: true,
                values,
            });
        }
    }

    /// The first of these arguments that the first of these objects sets.
    fn input(&self, objects: &[LocatedExpr], arguments: &[&str]) -> Vec<LocatedExpr> {
        objects
            .iter()
            .map(|it| self.follower.first_of(it, arguments))
            .find(|found| !found.is_empty())
            .unwrap_or_default()
    }

    fn input_text(&self, objects: &[LocatedExpr], arguments: &[&str]) -> Option<String> {
        let [only] = &self.input(objects, arguments)[..] else { return None };
        self.follower.text(only)
    }

    /// Each entry of a map, with the name that the module gives it.
    fn entries(&self, maps: &[LocatedExpr]) -> Vec<(Option<String>, Vec<LocatedExpr>)> {
        let entry = |map: &LocatedExpr, key: String| {
            let entry = self.follower.get(slice::from_ref(map), &[&key]);
            (
                if self.input(&entry, &["name"]).is_empty() {
                    Some(key)
                } else {
                    self.input_text(&entry, &["name"])
                },
                entry,
            )
        };
        maps.iter()
            .flat_map(|map| self.follower.keys(map).into_iter().map(move |key| entry(map, key)))
            .collect()
    }

    /// Surveys a call of terraform-aws-modules/eks. Its version 21 renamed these inputs, and no version has both names.
    fn eks(&mut self, inputs: &[LocatedExpr]) {
        let cluster = self.input_text(inputs, &["name", "cluster_name"]);
        self.note(
            Topic::Cluster,
            &cluster,
            &cluster,
            self.input(inputs, &["kubernetes_version", "cluster_version"]),
        );
        for (name, addon) in self.entries(&self.input(inputs, &["addons", "cluster_addons"])) {
            self.note(Topic::Addon, &cluster, &name, self.input(&addon, &["addon_version"]));
        }
        let is_set = |argument: &str| !self.input(inputs, &[argument]).is_empty();
        let is_21 = is_set("kubernetes_version") || is_set("name") && !is_set("cluster_name");
        let defaults = self.input(inputs, &["eks_managed_node_group_defaults"]);
        for (name, group) in self.entries(&self.input(inputs, &["eks_managed_node_groups"])) {
            self.eks_group(cluster.clone(), name, &[group, defaults.clone()].concat(), is_21);
        }
    }

    fn eks_group(
        &mut self,
        cluster: Option<String>,
        name: Option<String>,
        inputs: &[LocatedExpr],
        is_21: bool,
    ) {
        // `use_latest_ami_release_version` overrides a pinned release, and is on by default since module version 21.
        let is_21 = is_21 || !self.input(inputs, &["kubernetes_version"]).is_empty();
        let takes_newest =
            self.input_text(inputs, &["use_latest_ami_release_version"]).map_or(is_21, |it| it == "true");
        let release = if takes_newest { Vec::new() } else { self.input(inputs, &["ami_release_version"]) };
        let version = self.input(inputs, &["kubernetes_version", "cluster_version"]);
        self.group(cluster, name, [version, release, self.input(inputs, &["launch_template_version"])]);
    }

    /// Where an EC2NodeClass's AMIs are written. If the selector terms are literal, that is the whole manifest, since
    /// changing an alias to ids also needs `amiFamily`.
    fn amis(&self, manifest: &LocatedExpr) -> Vec<LocatedExpr> {
        let follower = self.follower;
        if manifest.find(&["spec", "amiSelectorTerms"]).iter().any(|terms| terms.node.literal().is_some()) {
            return vec![manifest.clone()];
        }
        let narrowed = |terms: LocatedExpr| match &terms.node.kind {
            _ if terms.node.literal().is_some() => vec![terms],
            Kind::For { collection, .. } => follower.follow(&terms.part(collection)),
            Kind::List(items) if items.len() == 1 => self.input(&terms.find(&["0"]), &["alias", "id"]),
            _ => vec![terms.made(Kind::Opaque)],
        };
        let release = |alias: LocatedExpr| match &alias.node.kind {
            Kind::Template(parts)
                if let [family, release] = &parts[..]
                    && family.text().is_some_and(|it| it.ends_with('@')) =>
            {
                follower.follow(&alias.part(release))
            }
            _ => vec![alias],
        };
        follower
            .get(slice::from_ref(manifest), &["spec", "amiSelectorTerms"])
            .into_iter()
            .flat_map(narrowed)
            .flat_map(release)
            .collect()
    }
}
