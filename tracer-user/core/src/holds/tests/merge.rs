//! Whose finding counts, when both the API and a node have one.

use serde_json::{Value, json};

use super::*;

/// The lines of the answer, when the node has printed these.
fn answer(objects: &[Object], question: Question, printed: &[String]) -> Vec<Value> {
    let mut inquiry = inquire(objects, question, DELETED + 60);
    let query = Box::new(Query::Node { name: "worker".into() });
    let reply = Box::new(Reply::Lines(Batch::whole(printed.into())));
    inquiry.observe(Observation { at: 0, event: Event::Replied { query, reply } });
    inquiry.answer().unwrap().lines.iter().map(|line| serde_json::to_value(line).unwrap()).collect()
}

fn stuck(uid: &str, step: &str, cause: &str) -> String {
    let pod = json!({"namespace": "prod", "name": uid, "uid": uid});
    let chain = json!([{"name": "sleep", "pid": 7}]);
    json!({"type": "stuck", "pod": pod, "step": step, "cause": cause, "chain": chain}).to_string()
}

#[test]
fn a_nodes_finding_is_not_hidden_by_a_finalizer() {
    for grace in [0, 30] {
        let lines = answer(
            &[pod("web", grace, &["example.com/x"])],
            about("web"),
            &[stuck("web", "volumes", "volume-busy")],
        );
        let [line] = &lines[..] else { panic!("{lines:#?}") };
        assert_eq!(
            [&line["cause"], &line["node"], &line["commands"]],
            [&json!("volume-busy"), &json!("worker"), &json!([])]
        );
    }
}

#[test]
fn where_the_node_sees_only_finalizers_the_dry_run_is_added() {
    let lines = answer(
        &[pod("web", 0, &["example.com/x"])],
        about("web"),
        &[stuck("web", "api-delete", "finalizer-held")],
    );
    assert!(
        lines.len() == 1 && lines[0]["evidence"].to_string().contains("was accepted"),
        "{lines:#?}"
    );
}

#[test]
fn what_waits_for_a_pod_gets_its_nodes_cause_and_other_pods_are_left_out() {
    let objects = [deleted(object("Namespace", "prod"), &[]), pod("web", 30, &[])];
    let printed =
        [stuck("web", "claims", "of-a-newer-agent"), stuck("other", "exit", "frozen-cgroup")];
    let names = |line: &Value| -> Vec<Value> {
        line["chain"].as_array().unwrap().iter().map(|link| link["name"].clone()).collect()
    };

    let lines = answer(&objects, about("namespace/prod"), &printed);
    assert_eq!(
        (lines.len(), &lines[0]["step"], names(&lines[0])),
        (1, &json!("claims"), ["prod", "web", "sleep"].map(Value::from).into())
    );
    let lines = answer(&objects, Question::Everything { namespace: None }, &printed);
    let namespace = lines.iter().find(|line| line["object"]["kind"] == "Namespace").unwrap();
    assert_eq!(
        (lines.len(), &namespace["cause"], names(namespace).len()),
        (3, &json!("of-a-newer-agent"), 3)
    );
}

#[test]
fn a_damaged_line_from_a_node_is_a_gap() {
    let lines = answer(
        &[],
        Question::Everything { namespace: None },
        &[stuck("web", "exit", "unknown")[..40].into()],
    );
    assert_eq!([&lines[0]["type"], &lines[0]["what"]], ["gap", "node worker"]);
}
