//! Launch templates. Of Karpenter's only the names are kept: a fleet's overrides say all that a launch needs.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::aws::xml::list;
use crate::aws::{Answer, Call, Failure};
use crate::groups::{Group, GroupLaunchSpec, template_id_of};

fn summary(name: &str) -> Value {
    json!({"launchTemplateId": template_id_of(name), "launchTemplateName": name})
}

pub fn require(call: &Call, name: &str) -> Answer<()> {
    let message = "At least one of the launch templates specified in the request does not exist.";
    match call.world.fleet.templates.contains(name) {
        true => Ok(()),
        false => Err(Failure::new(400, "InvalidLaunchTemplateName.NotFoundException", message)),
    }
}

pub fn describe(call: &Call) -> Answer {
    let asked = list(&call.query, "LaunchTemplateName");
    asked.iter().try_for_each(|name| require(call, name))?;
    let found =
        call.world.fleet.templates.iter().filter(|name| asked.is_empty() || asked.contains(&name.as_str()));
    Ok(json!({"launchTemplates": found.map(|name| summary(name)).collect::<Value>()}))
}

/// Describes versions of a managed node group's launch template. One unknown version fails the whole call.
pub fn versions(call: &Call) -> Answer {
    let (world, id) = (&*call.world, call.query.get("LaunchTemplateId").unwrap_or_default());
    let mut groups = world.eks.groups.values().filter(|group| group.build.template_version.is_some());
    let Group { spec, .. } = groups.find(|group| group.template_id() == id).ok_or_else(|| {
        Failure::new(400, "InvalidLaunchTemplateId.NotFound", "The launch template does not exist.")
    })?;
    let describe = |asked: &str| {
        let number = match (asked, asked.parse()) {
            ("$Default", _) => 1,
            ("$Latest", _) => Group::NEWEST_TEMPLATE,
            (_, Ok(number @ 1..=Group::NEWEST_TEMPLATE)) => number,
            _ => {
                let message = format!("Could not find launch template version {asked} for template {id}.");
                return Err(Failure::new(400, "InvalidLaunchTemplateId.VersionNotFound", message));
            }
        };
        let data = json!({
            "imageId": spec.custom_image.then(|| GroupLaunchSpec::custom(spec, number, &world.scenario, &world.images).image),
            "userData": spec.user_data.as_ref().map(|text| BASE64_STANDARD.encode(text)),
        });
        Ok(json!({"launchTemplateId": id, "versionNumber": number, "launchTemplateData": data}))
    };
    let versions = list(&call.query, "LaunchTemplateVersion").into_iter().map(describe);
    Ok(json!({"launchTemplateVersionSet": versions.collect::<Answer>()?}))
}

pub fn create(call: &mut Call) -> Answer {
    let name = call.query.get("LaunchTemplateName").unwrap_or_default();
    if !call.world.fleet.templates.insert(name.into()) {
        let message = "Launch template name already in use.";
        return Err(Failure::new(400, "InvalidLaunchTemplateName.AlreadyExistsException", message));
    }
    Ok(json!({"launchTemplate": summary(name)}))
}

pub fn delete(call: &mut Call) -> Answer {
    let (name, id) = (call.query.get("LaunchTemplateName"), call.query.get("LaunchTemplateId"));
    let is_meant = |each: &String| name == Some(each) || id == Some(&template_id_of(each));
    match call.world.fleet.templates.extract_if(.., is_meant).next() {
        Some(name) => Ok(json!({"launchTemplate": summary(&name)})),
        None => {
            Err(Failure::new(400, "InvalidLaunchTemplateId.NotFound", "The launch template does not exist."))
        }
    }
}
