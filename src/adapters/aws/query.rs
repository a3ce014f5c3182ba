//! The AWS Query protocol: form-encoded requests, and paginated XML replies.

use ekslift_model::ApiError;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::error::incomplete;
use super::services::Api;
use super::small_client::SmallClient;

/// The parameters of an AWS request, for a form body or a query string.
#[derive(Clone, Default)]
pub struct Form(pub Vec<(String, String)>);

impl Form {
    pub const MOST_FILTER_VALUES: usize = 200;

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.0.push((key.into(), value.to_string()));
        self
    }

    /// Adds `KEY.1`, `KEY.2` and so on.
    pub fn list(self, key: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        (1..).zip(values).fold(self, |form, (number, value)| form.with(&format!("{key}.{number}"), value))
    }

    /// An EC2 filter. A request by id fails if any one resource is missing, whereas a filter only leaves it out.
    pub fn filter(name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::default().with("Filter.1.Name", name).list("Filter.1.Value", values)
    }
}

/// An XML list: of `item` elements in EC2, and of `member` elements in other services.
#[derive(Deserialize)]
pub struct List<T> {
    #[serde(default = "Vec::new", alias = "member")]
    pub item: Vec<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { item: Vec::new() }
    }
}

/// A reply from a service other than EC2, whose fields are wrapped in an element named after the action.
#[derive(Deserialize)]
pub struct Wrapped<T> {
    #[serde(
        rename = "DescribeAlarmsResult",
        alias = "DescribeLoadBalancersResult",
        alias = "DescribeTagsResult",
        alias = "DescribeTargetGroupsResult",
        alias = "DescribeTargetHealthResult"
    )]
    pub result: T,
}

/// One page of a paginated Query protocol reply.
pub trait Page: DeserializeOwned {
    type Item;
    /// The request parameter that carries the page token.
    const TOKEN: &str = "NextToken";

    /// The page's items, and the token of the next page.
    fn open(self) -> (Vec<Self::Item>, Option<String>);
}

impl<P: Page> Page for Wrapped<P> {
    type Item = P::Item;
    const TOKEN: &str = P::TOKEN;

    fn open(self) -> (Vec<P::Item>, Option<String>) {
        self.result.open()
    }
}

impl SmallClient {
    /// The items of every page. Only a missing token ends the list, because a page before the last may be empty.
    pub async fn pages<P: Page>(
        &self,
        api: &Api,
        action: &str,
        form: Form,
    ) -> Result<Vec<P::Item>, ApiError> {
        let (mut all, mut sent) = (Vec::new(), None);
        loop {
            let form = sent.iter().fold(form.clone(), |form, token| form.with(P::TOKEN, token));
            let (items, token) = self.query::<P>(api, action, &form).await?.open();
            all.extend(items);
            match token.filter(|token| !token.is_empty()) {
                None => return Ok(all),
                token if token == sent => return Err(incomplete(&api.permission(action), "page token")),
                token => sent = token,
            }
        }
    }
}
