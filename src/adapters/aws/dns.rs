//! Route 53: hosted zones and their records.

use std::time::Duration;

use ekslift_model::aws::{DnsRecord, HostName, Zone};
use ekslift_model::{ApiError, ZoneId};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Reader;
use super::error::incomplete;
use super::query::Form;
use super::services::ROUTE_53;

/// Route 53 allows five calls a second for the whole account, which ExternalDNS needs too.
const PAUSE: Duration = Duration::from_millis(300);

impl Reader {
    pub async fn zones(&self) -> Result<Vec<Zone>, ApiError> {
        let zone = |item: ZoneItem| Zone {
            id: ZoneId::new(item.id.trim_start_matches("/hostedzone/")),
            name: unescaped(&item.name),
            private: item.config.private_zone,
        };
        let pages = self.route_53::<Zones>("ListHostedZones", "/hostedzone", 100).await?;
        Ok(pages.into_iter().flat_map(|page| page.hosted_zones.hosted_zone).map(zone).collect())
    }

    pub async fn records(&self, zone: &ZoneId) -> Result<Vec<DnsRecord>, ApiError> {
        let record = |item: RecordItem| {
            let canonical =
                if item.r#type == "CNAME" { item.resource_records.resource_record.first() } else { None };
            let target = item.alias_target.dns_name.as_ref().or(canonical.map(|record| &record.value));
            let target = target.map(|target| HostName::of_target(target));
            DnsRecord { name: unescaped(&item.name), kind: item.r#type, target }
        };
        let path = format!("/hostedzone/{zone}/rrset");
        let pages = self.route_53::<Records>("ListResourceRecordSets", &path, 300).await?;
        Ok(pages
            .into_iter()
            .flat_map(|page| page.resource_record_sets.resource_record_set)
            .map(record)
            .collect())
    }

    async fn route_53<P: Page>(&self, action: &str, path: &str, size: usize) -> Result<Vec<P>, ApiError> {
        let (mut pages, mut from) = (Vec::new(), Form::default());
        loop {
            let page: P =
                self.small.rest(&ROUTE_53, action, path, &from.clone().with("maxitems", size)).await?;
            let next = page.next();
            pages.push(page);
            self.clock.sleep(PAUSE).await;
            match next {
                None => return Ok(pages),
                Some(next) if next.0 == from.0 => {
                    return Err(incomplete(&ROUTE_53.permission(action), "page marker"));
                }
                Some(next) => from = next,
            }
        }
    }
}

/// Route 53 writes `*` as an octal escape.
fn unescaped(name: &str) -> HostName {
    HostName::new(&name.replace(r"\052", "*"))
}

trait Page: DeserializeOwned {
    /// The query parameters for the next page, or `None` on the last page.
    fn next(&self) -> Option<Form>;
}

fn form_of_present(parameters: &[(&str, &Option<String>)]) -> Form {
    Form(parameters.iter().filter_map(|&(key, value)| Some((key.into(), value.clone()?))).collect())
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Zones {
    hosted_zones: ZoneList,
    #[serde(default)]
    is_truncated: bool,
    next_marker: Option<String>,
}

impl Page for Zones {
    fn next(&self) -> Option<Form> {
        self.is_truncated.then(|| form_of_present(&[("marker", &self.next_marker)]))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ZoneList {
    hosted_zone: Vec<ZoneItem>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ZoneItem {
    id: String,
    name: String,
    config: ZoneConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ZoneConfig {
    private_zone: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Records {
    resource_record_sets: RecordList,
    #[serde(default)]
    is_truncated: bool,
    next_record_name: Option<String>,
    next_record_type: Option<String>,
    next_record_identifier: Option<String>,
}

impl Page for Records {
    /// Sends all three markers, or a page that ends among weighted records would be read for ever.
    fn next(&self) -> Option<Form> {
        self.is_truncated.then(|| {
            form_of_present(&[
                ("name", &self.next_record_name),
                ("type", &self.next_record_type),
                ("identifier", &self.next_record_identifier),
            ])
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RecordList {
    resource_record_set: Vec<RecordItem>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RecordItem {
    name: String,
    r#type: String,
    alias_target: AliasTarget,
    resource_records: Values,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AliasTarget {
    #[serde(rename = "DNSName")]
    dns_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Values {
    resource_record: Vec<RecordValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RecordValue {
    value: String,
}
