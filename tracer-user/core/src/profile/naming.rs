//! Takes out of names what differs from one pod of a workload to the next.

use crate::model::api::Workload;
use crate::model::identity::PodName;

/// The letters from which Kubernetes generates the ends of names. They can spell no word.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";
/// The length and the dashes of a container's id, of a UID, and of a static pod's UID.
const ID_SHAPES: [(usize, &[usize]); 3] = [(64, &[]), (36, &[8, 13, 18, 23]), (32, &[])];
/// A CronJob ends the names of its Jobs with the minutes since 1970.
const SCHEDULE_DIGITS: usize = 8;

/// Where the API has named no owner, pods go together if only the ends of their names differ.
pub fn workload_of(pod: &PodName, owner: Option<&Workload>) -> Workload {
    match owner {
        Some(workload) => across_runs(workload.clone()),
        None => Workload { kind: "Pod".into(), name: pod_pattern(&pod.name) },
    }
}

/// All the Jobs of one CronJob are one workload, such as `backup-*`.
pub fn across_runs(workload: Workload) -> Workload {
    if workload.kind == "Job"
        && let Some((stem, end)) = workload.name.rsplit_once('-')
        && end.len() == SCHEDULE_DIGITS
        && end.bytes().all(|byte| byte.is_ascii_digit())
    {
        return Workload { name: format!("{stem}-*"), ..workload };
    }
    workload
}

fn pod_pattern(name: &str) -> String {
    let is_generated = |part: &str| part.chars().all(|letter| GENERATED.contains(letter));
    match name.rsplit_once('-') {
        Some((stem, end)) if end.len() == 5 && is_generated(end) => match stem.rsplit_once('-') {
            // A Deployment's pods also have the hash of their template.
            Some((stem, hash)) if (6..=10).contains(&hash.len()) && is_generated(hash) => {
                format!("{stem}-*")
            }
            _ => format!("{stem}-*"),
        },
        // A StatefulSet numbers its pods.
        Some((stem, end)) if end.parse::<u32>().is_ok() => format!("{stem}-*"),
        _ if name.is_empty() => "(unnamed)".into(),
        _ => name.into(),
    }
}

/// The text with `*` for each UID and container id in it.
pub fn without_ids(text: &str) -> String {
    let (mut general, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(letter) = rest.chars().next() {
        let (shown, len) = match length_of_id(rest.as_bytes()) {
            Some(len) => ('*', len),
            None => (letter, letter.len_utf8()),
        };
        general.push(shown);
        rest = &rest[len..];
    }
    general
}

/// Of the id that the text starts with. Ids have fixed lengths, so the `d` of `pod` is no part of one.
fn length_of_id(text: &[u8]) -> Option<usize> {
    let fits = |len: usize, dashes: &[usize]| {
        let is_in_place = |(place, byte): (usize, &u8)| match dashes.contains(&place) {
            // systemd writes a UID with underscores.
            true => matches!(byte, b'-' | b'_'),
            false => byte.is_ascii_hexdigit(),
        };
        text.get(..len).is_some_and(|id| id.iter().enumerate().all(is_in_place))
            && !text.get(len).is_some_and(u8::is_ascii_hexdigit)
    };
    ID_SHAPES.iter().find(|(len, dashes)| fits(*len, dashes)).map(|(len, _)| *len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_generated_end_of_a_pods_name_is_left_out() {
        for (name, pattern) in [
            ("web-7d9f8c6b5-x2kqz", "web-*"),
            ("node-exporter-x2kqz", "node-exporter-*"),
            ("db-12", "db-*"),
            ("web-admin", "web-admin"),
            ("web", "web"),
        ] {
            assert_eq!(pod_pattern(name), pattern);
        }
    }

    #[test]
    fn any_id_in_any_text_becomes_a_star_and_the_rest_stays() {
        let mut random = fastrand::Rng::with_seed(14);
        for _ in 0..2000 {
            let (mut text, mut expected) = (String::new(), String::new());
            for _ in 0..random.usize(..6) {
                let word =
                    random.choice(["/run/", " é ", "/cafe-2/", "-eth0/lab-", "/pod"]).unwrap();
                let shapes: [&[usize]; 3] = [&[32], &[8, 4, 4, 4, 12], &[64]];
                let (shape, dash) = (shapes[random.usize(..3)], ["-", "_"][random.usize(..2)]);
                let digits = |len: &usize| (0..*len).map(|_| random.digit(16)).collect();
                let id = shape.iter().map(digits).collect::<Vec<String>>().join(dash);
                text += &format!("{word}{id}");
                expected += &format!("{word}*");
            }
            assert_eq!(without_ids(&text), expected);
        }
    }
}
