//! AMIs: their public parameters in SSM, and their descriptions in EC2.

use std::collections::BTreeMap;

use ekslift_model::aws::{Ami, Arch, Platform, Variant};
use ekslift_model::{AmiId, ApiError};
use serde::Deserialize;
use serde_json::json;

use super::Reader;
use super::query::{Form, List};
use super::services::{EC2, SSM};

const MOST_PARAMETERS_A_CALL: usize = 10;

impl Reader {
    pub async fn parameters(&self, names: &[String]) -> Result<BTreeMap<String, AmiId>, ApiError> {
        let mut found = BTreeMap::new();
        for names in names.chunks(MOST_PARAMETERS_A_CALL) {
            let reply: Parameters =
                self.small.json(&SSM, "GetParameters", &json!({ "Names": names })).await?;
            found.extend(reply.parameters.into_iter().map(|parameter| (parameter.name, parameter.value)));
        }
        Ok(found)
    }

    pub async fn images(&self, ids: &[AmiId]) -> Result<Vec<Ami>, ApiError> {
        let mut found = Vec::new();
        for ids in ids.chunks(Form::MOST_FILTER_VALUES) {
            let form = Form::filter("image-id", ids).with("IncludeDeprecated", true);
            found.extend(self.small.query::<Images>(&EC2, "DescribeImages", &form).await?.images_set.item);
        }
        let ami = |item: ImageItem| {
            let platform = Platform { arch: Arch::parse(&item.architecture)?, variant: Variant::default() };
            Some(Ami { id: item.image_id, name: item.name, platform })
        };
        Ok(found.into_iter().filter_map(ami).collect())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Parameters {
    parameters: Vec<Parameter>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Parameter {
    name: String,
    value: AmiId,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Images {
    images_set: List<ImageItem>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ImageItem {
    image_id: AmiId,
    name: String,
    architecture: String,
}
