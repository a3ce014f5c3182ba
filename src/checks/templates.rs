//! Is a managed group's launch template what its roll needs? Part of `node-group-health`.

use super::Subject;
use crate::model::*;

pub fn judge(subject: &Subject, group: &NodeGroup) -> Seen<Option<Finding>> {
    let (Some(present), Some(target)) = (&group.template, subject.target_template(group)) else {
        return Ok(None);
    };
    let (name, to, TemplateRef { id, version }) = (&group.name, subject.playbook.to, &target);
    if !group.is_custom() {
        let latest =
            subject.seen.launch_template(&present.at("$Latest"))?.as_ref().map(|latest| latest.number);
        return Ok(match latest {
            None => {
                Some(Finding::block(name, format!("its launch template {id} is gone"), "replace the group"))
            }
            Some(latest) if latest.to_string() == *version => None,
            Some(latest) => Some(Finding::warn(
                name,
                format!(
                    "it is on version {version} of launch template {id}, and version {latest} is pending"
                ),
                "roll that change out by itself first: ekslift keeps the version, but Terraform may bring it along",
            )),
        });
    }

    let key = subject.playbook.key_for_hop(&format!("nodes.groups.{name}.launch_template_version"));
    let fix = format!("publish a version with a {to} image, and name it in `{key}`");
    let block = |message: String| Ok(Some(Finding::block(name, message, &fix)));
    let Some(template) = subject.seen.launch_template(&target)? else {
        return block(format!("launch template {id} has no version {version}"));
    };
    // After the bump, the same version finishes a roll that failed.
    if target == *present && !subject.is_bumped()? {
        return block(format!(
            "it runs a custom AMI, and is on version {version} of its launch template already"
        ));
    }
    let Some(image) = &template.image else { return Ok(None) };
    match subject.seen.images(&vec![image.clone()])?.first() {
        None => {
            block(format!("version {version} of its launch template has {image}, which does not exist here"))
        }
        Some(found) if found.minor().is_some_and(|minor| minor != to) => block(format!(
            "version {version} of its launch template has {image} ({}), which is not built for {to}",
            found.name
        )),
        Some(_) => Ok(None),
    }
}
