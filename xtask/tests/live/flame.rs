//! The report's profile and the waits in its waterfall, as Chromium shows them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::backends::chromium::Browser;
use xtask::lab::Lab;

use crate::html::{assert_fits_a_phone, assert_no_problems, report};
use crate::profiled::{
    FIXED, Profiled, hostile_names, milliseconds, record_a_wait_for_a_lock, renamed,
};

/// The left edge and the width of each match, as fractions of its parent's width.
fn places(browser: &mut Browser, selector: &str) -> Result<Vec<(f64, f64)>> {
    let places = browser.value(&format!(
        "[...document.querySelectorAll({})].map(e => {{
            const [own, all] = [e, e.parentElement].map(it => it.getBoundingClientRect());
            return [(own.left - all.left) / all.width, own.width / all.width] }})",
        Value::from(selector)
    ))?;
    Ok(serde_json::from_value(places)?)
}

fn frame(name: &str) -> String {
    format!(".frame[aria-label^='{name},']")
}

/// To within a pixel or so.
#[track_caller]
fn assert_at(browser: &mut Browser, name: &str, left: f64, width: f64) {
    let found = places(browser, &frame(name)).unwrap()[0];
    let is_there = (found.0 - left).abs() < 0.001 && (found.1 - width).abs() < 0.001;
    assert!(is_there, "{name} is at {found:?}, not at ({left}, {width})");
}

fn focused(browser: &mut Browser) -> Result<String> {
    Ok(browser.texts(":focus")?.concat())
}

/// Changes the data of a page that `termtrace` has written.
fn edit(page: &Path, id: &str, change: impl FnOnce(&mut Value)) -> Result<()> {
    let source = fs::read_to_string(page)?;
    let (before, rest) = source.split_once(&format!(r#"id="{id}">"#)).context("no data")?;
    let (data, after) = rest.split_once("</script>").context("no end")?;
    let mut data = serde_json::from_str(data)?;
    change(&mut data);
    Ok(fs::write(page, format!(r#"{before}id="{id}">{data}</script>{after}"#))?)
}

#[test]
fn widths_are_times_and_the_mouse_the_keyboard_and_the_filter_zoom() -> Result<()> {
    let profiled = Profiled::of(&FIXED)?;
    let (victim, slow) = (&profiled.profiles[0], &profiled.profiles[1]);
    let [all_ms, victim_ms, slow_ms] =
        [profiled.total_ms(), milliseconds(&victim["total_ms"]), milliseconds(&slow["total_ms"])];
    let [signal_ms, delete_ms] = [0, 1].map(|it| milliseconds(&victim["steps"][it]["duration_ms"]));
    let wait = &victim["steps"][1]["waits"][0];
    let (wait_ms, wait) = (milliseconds(&wait["duration_ms"]), wait["summary"].as_str().unwrap());

    let lab = Lab::start()?;
    let browser = &mut Browser::open(&lab, &profiled.file("page.html"))?;
    assert_eq!(browser.texts("h2, .notice, #statuses button")?, ["Time by workload"]);
    assert_at(browser, "default/pod/victim", 0.0, victim_ms / all_ms);
    assert_at(browser, "default/pod/slow", victim_ms / all_ms, slow_ms / all_ms);
    assert_at(browser, wait, signal_ms / all_ms, wait_ms / all_ms);
    browser.hover(&frame(wait))?;
    browser.until(&format!("document.querySelector('#frame-name').textContent === {wait:?}"))?;
    let [of_all, of_victim] = [all_ms, victim_ms].map(|ms| (1000.0 * wait_ms / ms).round() / 10.0);
    let seconds = (wait_ms / 100.0).floor() / 10.0;
    assert_eq!(
        browser.texts("#frame-time")?,
        [format!("{seconds:.1} s, {of_all}% of all, {of_victim}% of default/pod/victim")]
    );

    browser.click(&frame("delete (app)"))?;
    assert_at(browser, "delete (app)", 0.0, 1.0);
    assert_at(browser, wait, 0.0, wait_ms / delete_ms);
    assert_eq!(browser.texts(".frame[data-kind=workload]")?, ["default/pod/victim"]);
    assert_eq!(browser.texts(".frame[data-kind=unsampled]")?, ["not sampled"]);
    browser.press("Escape")?;
    assert_at(browser, "delete (app)", signal_ms / victim_ms, delete_ms / victim_ms);
    browser.click("#zoom-out")?;
    assert_at(browser, "default/pod/victim", 0.0, victim_ms / all_ms);

    browser.press("/")?;
    for (key, reached) in [
        ("Tab", "all teardowns"),
        ("ArrowDown", "default/pod/victim"),
        ("ArrowRight", "default/pod/slow"),
        ("ArrowDown", "grace (app)"),
        ("ArrowUp", "default/pod/slow"),
        ("Enter", "default/pod/slow"),
    ] {
        browser.press(key)?;
        assert_eq!(focused(browser)?, reached, "after {key}");
        assert_eq!(browser.texts("#frame-name")?, [reached]);
    }
    assert_at(browser, "default/pod/slow", 0.0, 1.0);
    browser.press("Tab")?;
    assert_eq!(focused(browser)?, "Show all");

    browser.press("/")?;
    browser.fill("VICTIM threaded")?;
    let shown = ["all that matches", "default/pod/victim", "delete (app)", wait];
    assert_eq!(browser.texts(".frame")?, shown);
    assert_eq!(browser.texts("#matches")?, ["1 of 4 workloads match"]);
    browser.fill("slow")?;
    assert_eq!(browser.texts(".title, .outcome")?, ["default/pod/slow", "4 forced"]);
    let advice = slow["saving"]["summary"].as_str().unwrap();
    assert!(browser.texts(".saving")?[0].ends_with(advice));
    assert_eq!(browser.texts("#profile dt")?, ["Teardowns", "p50", "p90", "p99", "Max"]);
    assert_fits_a_phone(browser)?;
    assert_no_problems(browser);
    Ok(())
}

/// The workloads are copies of a real one in a real page's data, all with the same time.
#[test]
fn each_of_two_thousand_workloads_can_be_reached_and_none_at_all_is_said() -> Result<()> {
    let page = Profiled::of(&FIXED)?;
    let page = &page.file("page.html");
    edit(page, "workloads", |workloads| {
        let mut all = vec![workloads[0].take(); 2000];
        for (number, workload) in all.iter_mut().enumerate() {
            workload["title"] = json!(format!("copy-{number}"));
        }
        all[0]["graceMs"] = json!([30_000, 1500, 4000]);
        all[0]["casualties"] = json!("2 connections reset, in 1 teardown.");
        *workloads = all.into();
    })?;
    edit(page, "run", |run| run["leftOut"] = json!({"teardowns": 7, "totalMs": 2500}))?;

    let lab = Lab::start()?;
    let browser = &mut Browser::open(&lab, page)?;
    assert!(browser.texts(".notice")?[0].contains("profile: 7 teardowns, with 2.5 s in all."));
    assert_eq!(
        browser.texts(".grace, .casualties, .more")?,
        [
            "Grace: of 30.0 s, usually 1.5 s is used, and 4.0 s at most.",
            "Casualties: 2 connections reset, in 1 teardown.",
            "Show 50 more (1,950 left)",
        ]
    );
    assert_eq!(browser.value("document.querySelectorAll('*').length < 3000")?, true);
    assert_at(browser, "2,000 smaller workloads", 0.0, 1.0);
    assert_eq!(browser.texts(".frame[data-kind=step]")?[0], "signal");
    browser.click(&frame("2,000 smaller workloads"))?;
    let widths: f64 = places(browser, ".frames:nth-child(3) > *")?.iter().map(|it| it.1).sum();
    assert!((widths - 1.0).abs() < 0.005, "the workloads fill {widths} of the row");
    browser.click(".frames:nth-child(3) > :last-child")?;
    browser.click(&frame("copy-1999"))?;
    assert_at(browser, "copy-1999", 0.0, 1.0);
    browser.click("#zoom-out")?;
    browser.click("#profile .body button")?;
    assert_at(browser, "copy-0", 0.0, 1.0);
    assert_fits_a_phone(browser)?;

    let settings = json!({"stuck_after_ns": 1, "node": ""});
    let header = json!({"format": "termtrace-recording", "version": 1, "termtrace": "", "settings": settings});
    browser.go_to(&Profiled::of(&[format!("{header}\n").as_bytes()])?.file("page.html"))?;
    let shown = browser.texts("h2, .notice, input, button")?;
    assert_eq!(shown, ["No teardown was seen, stuck or otherwise."]);
    assert_no_problems(browser);
    Ok(())
}

#[test]
fn a_sampled_wait_is_in_the_waterfall_and_the_flame_graph_and_hostile_names_stay_text() -> Result<()>
{
    let lab = Lab::start()?;
    let recording = record_a_wait_for_a_lock(&lab)?;
    let page = report(|out| Ok(out.write_all(recording.as_bytes())?))?;
    let browser = &mut Browser::open(&lab, page.path())?;
    // The filter finds it by its wait, and a single match begins open.
    browser.press("/")?;
    browser.fill("placeholder.lock")?;
    assert!(browser.texts(".links")?.iter().any(|chain| chain.contains(") → holder (pid ")));
    assert_eq!(browser.texts("#matches")?, ["1 of 1 teardown and 1 of 1 workload match"]);
    assert_stretches_tile_the_grace(browser)?;

    for (name, shown) in hostile_names() {
        let page = report(|out| Ok(out.write_all(renamed(&recording, &name).as_bytes())?))?;
        browser.go_to(page.path())?;
        browser.click("#profile summary .number")?;
        browser.until("document.querySelector('.shares')")?;
        let title = format!("{shown}/pod/{shown}");
        assert_eq!(browser.texts(".title, .frame[data-kind=workload]")?, [&*title; 2]);
        assert!(browser.texts(".frame[data-kind=step]")?.contains(&format!("grace ({shown})")));
        assert!(browser.texts(".frame[data-kind=process]")?.contains(&shown));
        browser.click(".frame[data-kind=wait][aria-label*='.lock']")?;
        let path = format!("/{shown}.lock");
        for place in ["#frame-name", ".shares td.waited", ".saving", ".wait .waited"] {
            assert!(browser.texts(place)?.concat().contains(&path), "{place}");
        }
        let effects = "[window.ran ?? 0, document.images.length, document.scripts.length]";
        assert_eq!(browser.value(effects)?, json!([0, 0, 4]));
        assert_fits_a_phone(browser)?;
        browser.resize(1280)?;
    }

    // As a line from another node has it, with no times for its waits. The casualty is made up.
    edit(page.path(), "entries", |entries| {
        entries[0]["casualties"] = json!("<b>worker</b> (pid 7) killed with no stop signal");
        for step in entries[0]["steps"].as_array_mut().unwrap() {
            step[7].as_array_mut().unwrap().iter_mut().for_each(|it| it["periods"] = json!([]));
        }
    })?;
    browser.go_to(page.path())?;
    assert_eq!(browser.texts(".stretch.unplaced")?.len(), browser.texts(".wait")?.len());
    assert_eq!(
        browser.texts("#others .casualties")?,
        ["Casualties: <b>worker</b> (pid 7) killed with no stop signal."]
    );
    assert_no_problems(browser);
    Ok(())
}

/// A step's waits, with the time that was not sampled, cover its bar from end to end.
fn assert_stretches_tile_the_grace(browser: &mut Browser) -> Result<()> {
    let (start, length) = places(browser, ".track .bar[data-state=forced]")?[0];
    let after_the_bar = "tr:has(.bar[data-state=forced])";
    let own = format!("{after_the_bar} ~ .wait:not({after_the_bar} ~ :not(.wait) ~ *) .stretch");
    let mut stretches = places(browser, &own)?;
    stretches.sort_by(|one, other| one.0.total_cmp(&other.0));
    let mut end = start;
    for (left, width) in &stretches {
        // The shortest are drawn two pixels wide.
        assert!((left - end).abs() < 0.01, "{stretches:?} from {start}");
        end = left + width;
    }
    assert!((end - start - length).abs() < 0.01, "{stretches:?} for {length}");
    assert!(browser.texts(".unplaced")?.is_empty());
    Ok(())
}
