//! The HTML report, from real recordings, as Chromium shows it.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use xtask::backends::chromium::Browser;
use xtask::faults::{self, healthy, pod_running};
use xtask::lab::{Lab, Pod};
use xtask::tracer::{self, Tracer};

use crate::{delete, steps};

/// The page that `replay --html` makes of the recording that `record` writes.
pub fn report(record: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<NamedTempFile> {
    let page = NamedTempFile::with_suffix(".html")?;
    let mut replay = Command::new(tracer::binary()?)
        .args(["replay", "-o", "json", "-", "--html"])
        .arg(page.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()?;
    record(&mut BufWriter::new(replay.stdin.take().context("no input")?))?;
    ensure!(replay.wait()?.success(), "the replay failed");
    Ok(page)
}

pub fn assert_no_problems(browser: &Browser) {
    assert_eq!(browser.problems(), Vec::<&Value>::new());
}

#[test]
fn the_report_puts_the_stuck_pod_first_and_works_by_keyboard_in_any_theme_and_width() -> Result<()>
{
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    delete(&lab, &tracer, &lab.run_pod(&healthy("quick"))?)?;
    let fault = faults::threaded_cgroup(&lab, "vm")?;
    let slow = lab.run_pod(&pod_running("slow", &["stubborn"]).grace(1))?;
    let forced = delete(&lab, &tracer, &slow)?;
    let finding = tracer.stuck(&fault.pod)?;
    let recording = tracer.stop()?.recording;
    let page = report(|out| Ok(out.write_all(recording.as_bytes())?))?;

    let source = fs::read_to_string(page.path())?;
    let found_by_grep: Vec<_> =
        source.lines().filter(|line| line.contains(&fault.pod.uid)).collect();
    assert!(matches!(found_by_grep[..], [line] if line.contains("threaded-cgroup")));

    let mut browser = Browser::open(&lab, page.path())?;
    assert_eq!(browser.texts(".name")?, ["default/vm", "default/slow", "default/quick"]);
    assert_eq!(browser.texts("#statuses button")?, ["1 stuck", "1 forced", "1 clean"]);
    let cause = |line: &Value| {
        let doubt = if line["certainty"] == "likely" { " (likely)" } else { "" };
        format!("{}{doubt}", line["cause"].as_str().unwrap())
    };
    assert_eq!([&finding["cause"], &forced["cause"]], ["threaded-cgroup", "shutdown-overrun"]);
    assert_eq!(browser.texts(".cause")?, [cause(&finding), cause(&forced), String::new()]);
    assert_eq!(
        browser.texts("#stuck tbody .step")?,
        ["signal", "grace", "exit", "report", "delete"]
    );
    assert_eq!(
        browser.texts("tr[data-state=stuck] :is(.step, .note)")?,
        ["delete", "never completed"]
    );
    let reaches_the_end = "{ const bar = document.querySelector('.track .bar[data-state=stuck]');
        (bar.offsetLeft + bar.offsetWidth) / bar.parentElement.offsetWidth > 0.99 }";
    assert_eq!(browser.value(reaches_the_end)?, true);
    // Evidence that only repeats a quote is shown as that quote.
    let shown = browser.texts(".evidence li, .quote")?;
    for item in finding["evidence"].as_array().unwrap().iter().flat_map(Value::as_str) {
        let words = item.rsplit(": ").next().unwrap();
        assert!(shown.iter().any(|text| text.contains(words)), "{item}: {shown:#?}");
    }
    assert_eq!(browser.texts(".runbook")?, ["More: termtrace explain threaded-cgroup"]);
    assert!(browser.texts(".remedy")?[0].contains(finding["remedy"].as_str().unwrap()));
    // Two containers and two sandboxes were deleted. The stuck delete has no duration yet.
    assert_eq!(
        (latency_count(&mut browser, "delete")?, latency_count(&mut browser, "teardown")?),
        ("4".into(), "2".into())
    );

    for key in ["Tab", "Tab", "Enter"] {
        browser.press(key)?;
    }
    assert_eq!(browser.texts(".name")?, ["default/slow"]);
    browser.press("Enter")?;
    browser.press("/")?;
    browser.fill(&slow.uid)?;
    assert_eq!(browser.texts("#matches, .name")?, ["1 of 3 match", "default/slow"]);
    assert_eq!(latency_count(&mut browser, "teardown")?, "1");
    browser.fill("DEFAULT/")?;
    // Past the stuck pod, the flame graph, three workloads and the choice of order, to a teardown.
    for key in ["Tab"; 7].into_iter().chain(["Enter"]) {
        browser.press(key)?;
    }
    browser.until("document.querySelector('#others .waterfall .bar[data-state=forced]')")?;

    let brightness = "['backgroundColor', 'color'].map(part =>
        getComputedStyle(document.body)[part].match(/\\d+/g).every(channel => channel > 127))";
    for (scheme, page_and_text) in [("light", [true, false]), ("dark", [false, true])] {
        browser.prefer(scheme)?;
        assert_eq!(browser.value(brightness)?, json!(page_and_text), "{scheme}");
    }
    assert_fits_a_phone(&mut browser)?;
    assert_no_problems(&browser);
    Ok(())
}

/// The finding is put into a real page's data, so that it has every part whatever the rules say.
#[test]
fn the_report_draws_a_chain_its_quotes_and_what_each_command_loses() -> Result<()> {
    const LINK: &str = "https://wiki.example/runbook#threaded-cgroup";
    let recording =
        include_bytes!("../../../tracer-user/tests/recordings/threaded-cgroup.jsonl.gz");
    let page = report(|out| Ok(out.write_all(recording)?))?;
    let source = fs::read_to_string(page.path())?;
    let (_, rest) = source.split_once(r#"id="entries">"#).context("no entries")?;
    let (data, _) = rest.split_once("</script>").context("no end")?;
    let mut entry = serde_json::from_str::<Value>(data)?[0].take();
    entry["status"] = json!("stuck");
    let mut finding = entry["findings"][0].take();
    finding["doubt"] = json!("likely");
    finding["culprit"] = json!("process agent");
    finding["chain"] = json!(["containerd", "calico", "agent"]);
    finding["quotes"] = json!(["shim says: busy"]);
    finding["commands"] = json!([["kill -CONT 7", ""], ["kill 7", "its leases"]]);
    finding["runbook"] = json!(LINK);
    let script = json!({"runbook": "javascript:alert(1)", "chain": [], "quotes": [], "commands": [],
        "evidence": [], "candidates": [], "summary": "", "remedy": "None.", "cause": "unknown"});
    entry["findings"] = json!([finding, script]);
    fs::write(page.path(), source.replace(data, &json!([entry]).to_string()))?;

    let lab = Lab::start()?;
    let mut browser = Browser::open(&lab, page.path())?;
    assert_eq!(browser.texts(".cause")?, ["threaded-cgroup (likely), unknown"]);
    assert_eq!(browser.texts(".chain .chain .chain, .quote")?, ["agent", "shim says: busy"]);
    assert_eq!(browser.texts(".culprit")?, ["Suspect, not proven: process agent"]);
    assert_eq!(
        browser.texts(".commands li")?,
        ["kill -CONT 7 loses nothing", "kill 7 loses its leases"]
    );
    assert_eq!(browser.value("[...document.links].map(link => link.href)")?, json!([LINK]));
    assert_fits_a_phone(&mut browser)?;
    assert_no_problems(&browser);
    Ok(())
}

fn latency_count(browser: &mut Browser, step: &str) -> Result<String> {
    let cells = browser.texts(".latency tbody :is(th, th + td)")?;
    let row = cells.chunks(2).find(|row| row[0] == step);
    Ok(row.with_context(|| format!("no {step} in {cells:?}"))?[1].clone())
}

pub fn assert_fits_a_phone(browser: &mut Browser) -> Result<()> {
    browser.resize(360)?;
    // A frame cuts its own label short.
    let sticking_out = "[...document.querySelectorAll('body *')]
        .filter(e => !e.matches('.frame bdi') && e.getBoundingClientRect().right > 360)
        .map(e => e.outerHTML.slice(0, 80))";
    assert_eq!(browser.value(sticking_out)?, json!([]));
    Ok(())
}

#[test]
fn hostile_names_stay_text() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    tracer.stuck(&faults::threaded_cgroup(&lab, "victim")?.pod)?;
    let mut recording = tracer.stop()?.recording;
    let markup =
        r#"</script><!--<script>window.ran=1</script><img src=x onerror="window.ran=1">&amp;"#;
    let hostile = format!("{markup}\u{202e}gpj\u{1b}[2J{}", "w".repeat(200));
    let shown = format!("{markup}\\u{{202e}}gpj\\u{{1b}}[2J{}", "w".repeat(200));
    let in_json = Value::from(hostile).to_string();
    // The pod, its namespace, its container, and a cgroup that the evidence names.
    for (key, name) in [("name", "victim"), ("namespace", "default"), ("name", "app")] {
        let field = format!(r#""{key}":"#);
        recording = recording.replace(&format!(r#"{field}"{name}""#), &(field + &in_json));
    }
    recording = recording.replace("housekeeping", &in_json[1..in_json.len() - 1]);
    let page = report(|out| Ok(out.write_all(recording.as_bytes())?))?;

    let mut browser = Browser::open(&lab, page.path())?;
    assert_eq!(browser.texts(".name")?, [format!("{shown}/{shown}")]);
    for place in ["tbody .owner", ".finding h3", ".summary", ".evidence"] {
        assert!(browser.texts(place)?[0].contains(&shown), "{place}");
    }
    // There the path is also quoted for a shell.
    assert!(browser.texts(".remedy")?[0].contains("<img src=x"));
    let effects = "[window.ran ?? 0, document.images.length, document.scripts.length]";
    assert_eq!(browser.value(effects)?, json!([0, 0, 4]));
    assert_fits_a_phone(&mut browser)?;
    assert_no_problems(&browser);

    // The policy would hold even if the page's own code slipped.
    assert!(browser.value("document.body.innerHTML = '<b>'").is_err());
    assert!(browser.value("fetch('data:,')").is_err());
    Ok(())
}

/// A pod's whole life in a recording, to be repeated under other identifiers.
struct Life {
    /// Each event's time, and its text cut where a copy's number goes.
    events: Vec<(u64, Vec<String>)>,
}

impl Life {
    fn new(lines: &[&str], pod: &Pod) -> Result<Self> {
        // Half of the lines, and so of the replay's time, with no effect on a clean teardown.
        let chatter = ["\"tick\"", "\"runtime_started\"", "\"State\"", "\"Connect\""];
        let lines = lines.iter().filter(|line| !chatter.iter().any(|word| line.contains(word)));
        let event = |line: &&str| {
            let observation: Value = serde_json::from_str(&line.replace("\"end\"", "\"tick\""))?;
            let mut text = observation["event"].to_string().replace(&pod.name, "copy-\0");
            for id in [&pod.uid, &pod.sandbox_id, &pod.containers[0].id] {
                text = text.replace(id, &format!("\0{}", &id[4..]));
            }
            let pieces = text.split('\0').map(str::to_owned).collect();
            Ok((observation["at"].as_u64().context("no time")?, pieces))
        };
        Ok(Self { events: lines.map(event).collect::<Result<_>>()? })
    }

    fn write(&self, out: &mut dyn Write, copy: u64) -> io::Result<()> {
        let length = self.events[self.events.len() - 1].0 - self.events[0].0 + 1_000_000_000;
        let number = format!("{copy:04}");
        self.events.iter().try_for_each(|(at, pieces)| {
            writeln!(out, r#"{{"at":{},"event":{}}}"#, at + copy * length, pieces.join(&number))
        })
    }
}

#[test]
fn five_thousand_teardowns_are_drawn_lazily_and_the_rest_are_counted() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start_with(tracer::termtrace(&lab)?, &["--stuck-after", "1h"])?;
    let pod = lab.run_pod(&healthy("original"))?;
    let original = delete(&lab, &tracer, &pod)?;
    let recording = tracer.stop()?.recording;
    let lines: Vec<&str> = recording.lines().collect();
    let ready = lines.iter().position(|line| line.contains(r#"{"ready""#)).context("not ready")?;
    let life = Life::new(&lines[ready + 1..], &pod)?;
    let page = report(|out| {
        writeln!(out, "{}", lines[..=ready].join("\n"))?;
        Ok((0..5020).try_for_each(|copy| life.write(out, copy))?)
    })?;

    let mut browser = Browser::open(&lab, page.path())?;
    assert_eq!(browser.texts("#statuses button")?, ["0 stuck", "5,000 clean"]);
    assert!(browser.texts(".notice")?[0].contains(": 20 clean. A page holds 5,000"));
    assert_eq!(latency_count(&mut browser, "teardown")?, "5,000");
    assert_eq!((browser.texts(".name")?.len(), browser.texts(".waterfall")?.len()), (50, 0));
    assert_eq!(browser.value("document.querySelectorAll('*').length < 3000")?, true);

    browser.value("document.querySelector('#others .more').focus()")?;
    browser.press("Enter")?;
    assert_eq!(browser.texts(".more")?, ["Show 50 more (4,900 left)"]);
    assert_eq!(browser.texts(":focus .name")?, browser.texts(".name")?[50..51]);
    browser.press("/")?;
    browser.fill("copy-4321")?;
    assert_eq!(browser.texts(".name")?, ["default/copy-4321"]);
    assert_eq!(browser.texts(".waterfall tbody tr:not(.wait)")?.len(), steps(&original).len());
    assert_no_problems(&browser);
    Ok(())
}
