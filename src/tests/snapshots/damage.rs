//! A file that is not a sound snapshot is refused, and says why. One that is only odd harms nothing.

use std::io::Write;
use std::sync::Arc;

use ekslift_model::snapshot::Snapshot;
use serde_json::{Value, json};

use super::{open, packed, plan_from, text_of, twin_of};
use crate::tests::world::simulate;
use crate::tests::{minutes, scenario};

fn sound() -> Snapshot {
    simulate(scenario("mixed"), async |world| world.snapshot().await)
}

fn zipped(bytes: &[u8]) -> Vec<u8> {
    let mut file = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    file.write_all(bytes).unwrap();
    file.finish().unwrap()
}

/// The text, with one field of one line set.
fn edited(text: &str, line: usize, path: &str, value: Value) -> Vec<u8> {
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    let mut object: Value = lines[line].parse().unwrap();
    *object.pointer_mut(path).unwrap_or_else(|| panic!("no {path} in {}", lines[line])) = value;
    lines[line] = object.to_string();
    lines.join("\n").into_bytes()
}

#[test]
fn each_kind_of_bad_file_gets_its_own_refusal() {
    let snapshot = sound();
    let (file, text) = (packed(&snapshot), text_of(&snapshot));
    let (header, last) = (text.lines().next().unwrap(), text.lines().count());
    let deployment = text.lines().position(|line| line.contains("\"strategy\"")).unwrap();
    let mut flipped = file.clone();
    *flipped.iter_mut().nth_back(6).unwrap() ^= 1;
    let bomb = [zipped(format!("{header}\n").as_bytes()), zipped(&vec![b' '; 1 << 20]).repeat(513)].concat();
    let without_last = text.trim_end().rsplit_once('\n').unwrap().0;

    let cases: [(Vec<u8>, &str); _] = [
        (Vec::new(), "is not a snapshot"),
        (b"format: 1\n".to_vec(), "is not a snapshot"),
        (zipped(b"{\"format\": 1}\n"), "is not a snapshot"),
        (file[..file.len() / 2].to_vec(), "it is cut short"),
        (file[..40].to_vec(), "it is cut short"),
        (flipped, "it does not unpack"),
        (without_last.into(), &format!("line {last} is missing")),
        (format!("{text}{{}}\n").into(), "is one more than its header lists"),
        (
            b"{\"ekslift_snapshot\": 2, \"all\": \"new\"}\n".to_vec(),
            "of format 2, and this ekslift reads up to format 1",
        ),
        (bomb, "it unpacks to more than 512"),
        (format!("{without_last}\n{}", "[".repeat(100_000)).into(), "recursion limit"),
        (format!("{without_last}\n\"{}\"", "a".repeat(3 << 20)).into(), "is longer than 2"),
        (edited(&text, 0, "/objects/Pod", json!(u64::MAX)), "more than 200000 pods"),
        (edited(&text, 0, "/taken_at", json!("9999-01-01T00:00:00Z")), "its date is absurd"),
        (edited(&text, 1, "/cluster/name", json!("../up")), "its cluster's name or ARN"),
        (edited(&text, 1, "/minors/end", json!("1.65535")), "its versions are absurd"),
        (
            edited(&text, 1, "/subnets", json!({"Err": {"kind": "busy", "call": "", "message": ""}})),
            "records a failure",
        ),
        (edited(&text, 1, "/addons", json!(7)), "line 2 cannot be read"),
        (edited(&text, deployment, "/spec/replicas", json!(2_000_000_000)), "more than 200000 replicas"),
        (edited(&text, deployment, "/spec/template", json!([])), "`template` is of the wrong type"),
        (edited(&text, deployment, "/metadata/name", json!("")), "has a Deployment with no name"),
        (text.replacen("\"Node\":", "\"Nod\":", 1).into(), "it has no list of the kind Node"),
    ];
    for (bytes, cause) in cases {
        let refusal = open(&bytes).map(drop).expect_err(cause);
        assert!(refusal.contains(cause), "{refusal:?} does not say {cause:?}");
    }
}

#[test]
fn a_file_that_was_unpacked_or_has_grown_is_read_all_the_same() {
    let snapshot = sound();
    let text = text_of(&snapshot);
    let resaved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let grown = text.replacen("\"objects\":{", "\"more\":1,\"objects\":{\"Widget\":1,", 1) + "{}\n";
    for file in [resaved, grown.replace("\"spec\":{\"", "\"spec\":{\"novel\":1,\"")] {
        assert_eq!(open(file.as_bytes()).unwrap().objects, snapshot.objects);
    }
}

/// Drops or replaces one part of `value`, chosen at random.
fn spoil(value: &mut Value, dice: &mut fastrand::Rng) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let key = fields.keys().nth(dice.usize(..fields.len())).unwrap().clone();
            if dice.u8(..4) == 0 { _ = fields.remove(&key) } else { spoil(&mut fields[&key], dice) }
        }
        Value::Array(items) if !items.is_empty() => {
            let index = dice.usize(..items.len());
            spoil(&mut items[index], dice)
        }
        Value::String(text) => *text = dice.choice(["", "dangling", "-1", "9e99Gi", "é/É"]).unwrap().into(),
        Value::Number(_) => *value = dice.choice([0, 1, 17]).unwrap().into(),
        _ => {}
    }
}

#[test]
fn dangling_references_and_nonsense_crash_neither_the_checks_nor_the_twin() {
    let (text, mut opened) = (text_of(&sound()), 0);
    for seed in 0..12 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut lines: Vec<String> = text.lines().map(String::from).collect();
        for line in lines.iter_mut().skip(2) {
            let mut object: Value = line.parse().unwrap();
            (0..3).for_each(|_| spoil(&mut object, &mut dice));
            // Only what the loader lets through is of interest here.
            let is_named = object["metadata"]["name"].as_str().is_some_and(|name| !name.is_empty());
            let dates = |text: &str| text.matches("Z\"").count();
            if is_named && dates(&object.to_string()) == dates(line) {
                *line = object.to_string();
            }
        }
        let Ok(snapshot) = open(lines.join("\n").as_bytes()).map(Arc::new) else { continue };
        opened += 1;
        snapshot.caveats();
        simulate(twin_of(&snapshot), async |twin| {
            assert!(!plan_from(twin, &snapshot).await.findings.is_empty());
            twin.pass(minutes(1)).await;
        });
    }
    assert!(opened >= 6, "only {opened} were let through");
}
