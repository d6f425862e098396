//! Cgroup paths, of which a workload chooses the end.
#![no_main]

use termtrace_core::model::identity::is_container_id;
use termtrace_core::model::names;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let path = String::from_utf8_lossy(input);
    assert!(names::cgroup_directory(&path).starts_with('/'));
    assert!(!names::is_in_container(&path, &path));
    let Some(found) = names::pod_cgroup(&path) else { return };
    assert!(path.replace('_', "-").contains(&found.pod_uid));
    if let Some(id) = found.container {
        assert!(is_container_id(&id) && names::file_name(&path).contains(&id));
        assert!(names::is_in_container(&format!("/node/{path}"), "/init.scope"));
    }
});
