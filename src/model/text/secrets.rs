//! Redacts secrets, by pattern alone, from text that another program wrote.

use std::sync::LazyLock;

use regex::Regex;

pub const REDACTED: &str = "***";

/// Matches a mention of user data. When Karpenter cannot parse user data, its error goes on to quote the data.
const USER_DATA: &str = r#"(?i)(?:^|[\s"(])user[ _]?data(?:$|[^-a-z0-9])"#;

/// Each pattern for a secret, and the text that replaces a match.
const SECRET_PATTERNS: [(&str, &str); 11] = [
    (r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY.*", REDACTED),
    (r#"://[^\s"]*@"#, "://"),
    (r#"(://[^\s?"]*\?|hooks\.slack\.com/)[^\s"]+"#, "${1}***"),
    (r#"(Bearer|Basic) +[^\s"]+"#, "${1} ***"),
    (r#"k8s-aws-v1\.[^\s"]*|eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_.-]+|A[KS]IA[A-Z0-9]{16}"#, REDACTED),
    // A bare colon does not match here, so that errors such as `ExpiredToken: ...` stay readable.
    (
        r#"(?i)((?:pass(?:word|wd|phrase)|(?:\b|_)(?:pass|pwd)|secret|token|signature|credentials?|(?:api|access|private|secret)[-_]?key)(?:\\?["']\s*:|\s*=)\s*)(?:\\?"[^"]*"|'[^']*'|[^\s,"]+)"#,
        "${1}***",
    ),
    (
        r#"(?i)((?:passw(?:or)?d|[-_]secret|[-_]token|(?:api|access|private|secret)[-_]?key): *)(?:"[^"]*"|[^\s"]+)"#,
        "${1}***",
    ),
    // After a plain `token:` or `secret:` a sentence usually follows, so match only a value that is quoted, has a
    // digit or ends the line.
    (r#"(?im)(\b(?:token|secret): +)(?:"[^"]*"|[^\s"]*\d[^\s"]*|[^\s"]+$)"#, "${1}***"),
    // A connection string of Go's MySQL driver.
    (r#"[^\s"':=]+:[^\s"']+@(tcp|unix)\("#, "***@${1}("),
    (r#"(--[a-z-]*(?:password|secret|token) +)[^\s"]+"#, "${1}***"),
    // User data and certificates travel in base64.
    (r"[A-Za-z0-9+/]{100,}=*", REDACTED),
];

/// The byte offset just after the first mention of user data, if there is one.
pub fn after_user_data(text: &str) -> Option<usize> {
    static MENTION: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(USER_DATA).ok());
    MENTION.as_ref().map_or(Some(0), |mention| mention.find(text).map(|found| found.end()))
}

/// Redacts tokens, keys, passwords, the credentials and queries of URLs, and whatever follows a mention of user data.
pub fn scrubbed(text: &str) -> String {
    static PATTERNS: LazyLock<Option<Vec<Regex>>> =
        LazyLock::new(|| SECRET_PATTERNS.iter().map(|(shape, _)| Regex::new(shape).ok()).collect());
    let Some(patterns) = PATTERNS.as_ref() else { return REDACTED.into() };
    let mut text = match after_user_data(text).filter(|end| *end < text.len()) {
        Some(end) => format!("{} {REDACTED}", text[..end].trim_end()),
        None => text.to_owned(),
    };
    for (pattern, (_, left)) in patterns.iter().zip(SECRET_PATTERNS) {
        if pattern.is_match(&text) {
            text = pattern.replace_all(&text, left).into_owned();
        }
    }
    text
}

/// The name of an environment variable that is not set. One with small letters may be the secret itself, pasted in
/// place of its name, so only its start is shown.
pub fn variable_name(name: &str) -> String {
    match name.contains(char::is_lowercase) {
        true => name.chars().take(4).chain("...".chars()).collect(),
        false => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shape_of_secret_is_struck() {
        for (text, left) in [
            ("via http://me:p@ss/w@proxy:3128 failed", "via http://proxy:3128 failed"),
            (
                r#"Post "https://sts.example/?X-Amz-Signature=ab": EOF"#,
                r#"Post "https://sts.example/?***": EOF"#,
            ),
            ("to hooks.slack.com/services/T0/B0/x", "to hooks.slack.com/***"),
            ("sent Bearer abc and k8s-aws-v1.xyz", "sent Bearer *** and ***"),
            ("as ASIAIOSFODNN7EXAMPLE with eyJhbGciOiJub25l.eyJzdWIi.c2ln", "as *** with ***"),
            ("AWS_SECRET_ACCESS_KEY=a/b next", "AWS_SECRET_ACCESS_KEY=*** next"),
            (r#"{"SessionToken": "a b", "c": 1}"#, r#"{"SessionToken": ***, "c": 1}"#),
            ("bootstrap-token = 'a.b' and Password: c", "bootstrap-token = *** and Password: ***"),
            (
                "{'password': 'x'} SECRET_KEY=x DB_PASS=x Pwd=x;",
                "{'password': ***} SECRET_KEY=*** DB_PASS=*** Pwd=***",
            ),
            ("open app:x@tcp(db:3306)/shop", "open ***@tcp(db:3306)/shop"),
            (
                "client_secret: x, token: a1 {User:app Password:x}",
                "client_secret: *** token: *** {User:app Password:***",
            ),
            ("join --discovery-token a.b now", "join --discovery-token *** now"),
            ("key -----BEGIN RSA PRIVATE KEY-----\nab\n", "key ***"),
            (&*format!("got {}==", "IyEv".repeat(25)), "got ***"),
            ("parsing custom user data input: \"export A=b\"", "parsing custom user data ***"),
        ] {
            assert_eq!(scrubbed(text), left);
        }
    }

    #[test]
    fn what_explains_a_failure_is_left_whole() {
        for text in [
            "api error ExpiredToken: The security token included in the request is expired",
            "failed to fetch token: connection refused, and bypass=true",
            "secret \"db\" not found for class custom-userdata-v2",
            "Get \"https://10.100.0.1:443/version\": dial tcp: i/o timeout",
            &*format!("pulling registry.example/app@sha256:{}", "ab".repeat(32)),
        ] {
            assert_eq!(scrubbed(text), text);
        }
    }
}
