//! STS, IAM and EC2, which take forms and answer in XML.

use std::time::Duration;

use quick_xml::escape::escape;

use super::{Answer, Call, Failure, ec2};
use crate::sim::images::Image;
use crate::sim::objects::{after, stamp, text};

pub fn answer(call: &mut Call, action: &str) -> Answer<String> {
    let account = &call.world.scenario.cluster.account;
    let partition = call.world.scenario.cluster.partition();
    let result = match action {
        "GetCallerIdentity" => format!(
            "<Arn>arn:{partition}:iam::{account}:user/operator</Arn>\
             <UserId>AIDASIMULATED</UserId><Account>{account}</Account>"
        ),
        "AssumeRole" => assume_role(call)?,
        "DescribeImages" => return describe_images(call),
        _ => return ec2::answer(call, action),
    };
    Ok(format!(
        "<{action}Response xmlns=\"https://sts.amazonaws.com/doc/2011-06-15/\">\
         <{action}Result>{result}</{action}Result></{action}Response>"
    ))
}

pub fn error(service: &str, Failure { code, message, .. }: &Failure) -> String {
    let error = format!("<Error><Code>{code}</Code><Message>{}</Message></Error>", escape(message));
    match service {
        "ec2" => format!("<Response><Errors>{error}</Errors><RequestID>0</RequestID></Response>"),
        _ => format!("<ErrorResponse>{error}<RequestId>0</RequestId></ErrorResponse>"),
    }
}

fn assume_role(call: &Call) -> Answer<String> {
    let (account, arn) =
        (&call.world.scenario.cluster.account, call.query.get("RoleArn").unwrap_or_default());
    let Some(role) = arn.strip_prefix(&call.world.scenario.cluster.role_arn("")) else {
        return Err(Failure::new(
            403,
            "AccessDenied",
            format!("User is not authorized to perform: sts:AssumeRole on resource: {arn}"),
        ));
    };
    let (role, session) = (escape(role), escape(call.query.get("RoleSessionName").unwrap_or_default()));
    let partition = call.world.scenario.cluster.partition();
    let expires =
        stamp(after(call.now, Duration::from_secs(call.query.parsed("DurationSeconds").unwrap_or(3600))));
    Ok(format!(
        "<Credentials><AccessKeyId>ASIASIMULATED</AccessKeyId><SecretAccessKey>simulated</SecretAccessKey>\
         <SessionToken>simulated</SessionToken><Expiration>{}</Expiration></Credentials>\
         <AssumedRoleUser><Arn>arn:{partition}:sts::{account}:assumed-role/{role}/{session}</Arn>\
         <AssumedRoleId>AROASIMULATED:{session}</AssumedRoleId></AssumedRoleUser>",
        text(&expires)
    ))
}

/// An unknown id fails the whole call if it is asked for by name, and is only left out by a filter.
fn describe_images(call: &Call) -> Answer<String> {
    let (query, images) = (&call.query, &call.world.images);
    let under = |prefix: &str| -> Vec<&str> {
        query.0.iter().filter(|(key, _)| key.starts_with(prefix)).map(|(_, value)| value.as_str()).collect()
    };
    let ids = under("ImageId.");
    if let Some(id) = ids.iter().find(|id| images.by_id(id).is_none()) {
        return Err(Failure::new(
            400,
            "InvalidAMIID.NotFound",
            format!("The image id '[{id}]' does not exist"),
        ));
    }
    let mut found: Vec<_> =
        images.newest_first().filter(|image| ids.is_empty() || ids.contains(&image.id.as_str())).collect();
    for (filter, name) in query.0.iter().filter_map(|(key, name)| Some((key.strip_suffix(".Name")?, name))) {
        let values = under(&format!("{filter}.Value."));
        match name.as_str() {
            "image-id" => found.retain(|image| values.contains(&image.id.as_str())),
            "state" => found.retain(|_| values.contains(&"available")),
            "name" => found.retain(|image| values.iter().any(|pattern| image.is_named(pattern))),
            "tag-key" => found.retain(|image| values.iter().any(|key| image.tags.contains_key(*key))),
            tag if tag.starts_with("tag:") => found.retain(|image| {
                image.tags.get(&tag[4..]).is_some_and(|value| values.contains(&value.as_str()))
            }),
            _ => {
                return Err(Failure::new(
                    400,
                    "InvalidParameterValue",
                    format!("The filter '{name}' is invalid"),
                ));
            }
        }
    }
    let items: String = found.into_iter().map(|image| item(image)).collect();
    Ok(format!(
        "<DescribeImagesResponse xmlns=\"http://ec2.amazonaws.com/doc/2016-11-15/\">\
         <requestId>0</requestId><imagesSet>{items}</imagesSet></DescribeImagesResponse>"
    ))
}

fn item(image: &Image) -> String {
    format!(
        "<item><imageId>{}</imageId><imageState>available</imageState><architecture>{}</architecture>\
         <name>{}</name><creationDate>{:.3}</creationDate></item>",
        escape(&image.id),
        image.arch.in_ec2(),
        escape(&image.name),
        image.created,
    )
}
