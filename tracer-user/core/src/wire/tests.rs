#![allow(clippy::disallowed_methods, reason = "the schema is a file")]

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{Line, Milliseconds, Name};
use crate::model::cause::StepName;

fn schema() -> Value {
    let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    generator.into_root_schema_for::<Line>().to_value()
}

#[test]
fn the_published_schema_is_that_of_the_types() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/output.schema.json");
    let generated = format!("{:#}\n", schema());
    if std::env::var_os("TERMTRACE_UPDATE_EXPECTED").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == generated;
    assert!(is_current, "docs/output.schema.json is stale: run `cargo xtask record --expected`");
}

#[test]
fn every_type_is_listed() {
    let schema = schema();
    let variants = schema["oneOf"].as_array().or(schema["anyOf"].as_array()).unwrap();
    let types: Vec<&Value> =
        variants.iter().map(|line| &line["properties"]["type"]["const"]).collect();
    assert_eq!(types, Line::TYPES);
}

#[test]
fn what_a_newer_termtrace_adds_is_kept() {
    let wait = json!({"duration_ms": 3.4, "summary": "", "culprit": null, "chain": [], "depth": 2});
    let step = json!({"name": "claims", "state": "paused", "waits": [wait], "turns": [3]});
    let sent = json!({"type": "stuck", "step": "claims", "cause": "driver-absent", "certainty": "proven", "steps": [step]});
    let line: Line = serde_json::from_value(sent).unwrap();
    let Line::Stuck(stuck) = &line else { panic!("{line:?}") };
    assert_eq!(stuck.step, Name::<StepName>::Newer("claims".into()));

    let passed_on = serde_json::to_value(&line).unwrap();
    assert_eq!([&passed_on["cause"], &passed_on["certainty"]], ["driver-absent", "proven"]);
    for field in ["name", "state", "waits", "turns"] {
        assert_eq!(passed_on["steps"][0][field], step[field]);
    }

    let newer = r#"{"type":"weather","what":"pods","reason":"forbidden"}"#;
    assert_eq!(serde_json::from_str::<Line>(newer).unwrap().to_string(), newer);
}

#[test]
fn a_damaged_finding_is_an_error_and_no_line_to_ignore() {
    for damaged in
        [r#"{"type":"stuck","steps":7}"#, r#"{"type":"teardown","start":"soon"}"#, "{}", "7"]
    {
        assert!(serde_json::from_str::<Line>(damaged).is_err(), "{damaged}");
    }
}

#[test]
fn any_duration_is_read_back_to_the_microsecond() {
    let mut random = fastrand::Rng::with_seed(10);
    for _ in 0..10_000 {
        let digits = random.u32(1..13);
        let written = Milliseconds { nanos: 1000 * random.u64(..10_u64.pow(digits)) };
        let text = serde_json::to_string(&written).unwrap();
        assert_eq!(serde_json::from_str::<Milliseconds>(&text).unwrap(), written, "{text}");
    }
}
