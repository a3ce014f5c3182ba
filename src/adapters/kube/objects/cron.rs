//! Parses a NodePool budget's schedule. Karpenter's cron dialect and our parser each accept things the other rejects.

use croner::Cron;

/// Each field's least and greatest value, and the names of its values.
const FIELDS: [(usize, usize, &str); 5] = [
    (0, 59, ""),
    (0, 23, ""),
    (1, 31, ""),
    (1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    (0, 6, "sun mon tue wed thu fri sat"),
];

/// `None` for a schedule that the CRD accepts but Karpenter cannot parse: Sunday as 7, `sat-sun`, `L`, six fields.
pub fn schedule(text: &str) -> Option<Cron> {
    if text.starts_with('@') {
        return text.replace("@midnight", "@daily").parse().ok();
    }
    let fields: [&str; 5] = text.split_whitespace().collect::<Vec<_>>().try_into().ok()?;
    let plain = |(field, bounds): (&str, (usize, usize, &str))| {
        let parts = field.split(',').filter(|part| !part.is_empty()).map(|part| in_numbers(part, bounds));
        Some(parts.collect::<Option<Vec<_>>>()?.join(","))
    };
    fields.into_iter().zip(FIELDS).map(plain).collect::<Option<Vec<_>>>()?.join(" ").parse().ok()
}

fn in_numbers(part: &str, (least, most, names): (usize, usize, &str)) -> Option<String> {
    let value = |word: &str| {
        let named =
            || Some(least + names.split_whitespace().position(|name| name.eq_ignore_ascii_case(word))?);
        word.parse().ok().or_else(named)
    };
    let (range, step) = part.split_once('/').unwrap_or((part, "1"));
    let step = step.parse::<usize>().ok().filter(|step| *step > 0)?;
    let (first, last) = match range.split_once('-') {
        _ if matches!(range, "*" | "?") && step == 1 => return Some("*".into()),
        _ if matches!(range, "*" | "?") => (least, most),
        Some((first, last)) => (value(first)?, value(last)?),
        None => (value(range)?, if range == part { value(range)? } else { most }),
    };
    (least <= first && first <= last && last <= most).then(|| match step {
        _ if last - first < step => first.to_string(),
        1 => format!("{first}-{last}"),
        _ => format!("{first}-{last}/{step}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_karpenter_reads_is_read_and_no_more() {
        for (written, meant) in [
            ("0 9 * * Mon-Fri", "0 9 * * 1-5"),
            ("0 0/6 ? dec sat,sun", "0 0-23/6 * 12 6,0"),
            ("*/15 1 1 * *", "0-59/15 1 1 * *"),
        ] {
            assert_eq!(schedule(written).as_ref().map(Cron::as_str), Some(meant));
        }
        assert!(schedule("@midnight").is_some());
        for unread in
            ["0 0 * * 6-7", "0 0 * * sat-sun", "0 22-4 * * *", "0 0 L * *", "0 0 * * 5#2", "0 0 9 * * *"]
        {
            assert!(schedule(unread).is_none(), "{unread}");
        }
    }
}
