//! Pagination. Pages are short on purpose, to catch a client that reads only the first.

use serde_json::{Value, json};

use super::xml::invalid;
use super::{Answer, Call, Failure};
use crate::Fault;
use crate::query::Query;

/// The page that `token` asks for, and the next one's token. A page may be shorter than was asked.
pub fn page<T>(mut items: Vec<T>, token: Option<&str>, longest: usize) -> Answer<(Vec<T>, Option<String>)> {
    let start = token.map_or(Some(0), |token| token.strip_prefix("from ")?.parse().ok());
    let start = start.ok_or_else(|| Failure::new(400, "InvalidNextToken", "The token is not valid"))?;
    let end = items.len().min(longest.max(1).saturating_add(start));
    let next = (end < items.len()).then(|| format!("from {end}"));
    Ok((items.drain(start.min(end)..end).collect(), next))
}

/// How many items a page is to have: `parameter`, which may be up to `limit`, but never many.
pub fn page_size(query: &Query, parameter: &str, limit: usize) -> Answer<usize> {
    const LONGEST: usize = 25;
    match query.parsed(parameter).unwrap_or(limit) {
        asked if (1..=limit).contains(&asked) => Ok(asked.min(LONGEST)),
        _ => Err(invalid(format!("{parameter} must be from 1 to {limit}"))),
    }
}

impl Call<'_> {
    /// One page of an EKS list, under `key`. It is in no useful order, since EKS promises none.
    pub(super) fn page(&self, key: &str, mut items: Vec<Value>) -> Answer {
        const LONGEST_PAGE: usize = 4;
        if self.world.faults.0.contains(&Fault::StaleLists) && items.first().is_some_and(Value::is_string) {
            items.push("deleted".into());
        }
        let asked = self.query.parsed("maxResults").or(self.body["maxResults"].as_u64()).unwrap_or(100);
        if !(1..=100).contains(&asked) {
            return Err(Failure::invalid_parameter("maxResults needs to be from 1 to 100"));
        }
        let start = match self.query.get("nextToken").or(self.body["nextToken"].as_str()) {
            Some(token) => token.parse().ok().filter(|start| *start <= items.len()),
            None => Some(0),
        };
        let start = start.ok_or_else(|| Failure::invalid_parameter("The nextToken is not valid"))?;
        let end = items.len().min(start + LONGEST_PAGE.min(asked as usize));
        let token = (end < items.len()).then(|| end.to_string());
        self.shuffle(&mut items);
        let mut page = json!({"nextToken": token});
        page[key] = items.drain(start..end).collect();
        Ok(page)
    }

    pub(super) fn shuffle(&self, items: &mut [Value]) {
        fastrand::Rng::with_seed(self.world.scenario.seed).shuffle(items);
    }
}
