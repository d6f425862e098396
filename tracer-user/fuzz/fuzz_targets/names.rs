//! Mount points, command lines and the arguments of plugins, in which a pod has a say.
#![no_main]

use termtrace_core::model::identity::is_container_id;
use termtrace_core::model::names;

const ID: &str = "c0ffee0123456789c0ffee0123456789c0ffee0123456789c0ffee0123456789";
const UID: &str = "f72055a8-691a-4c8f-acea-f0b7a679cb4c";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The fuzzer would seldom spell a whole id, so one character stands for it.
    let text = String::from_utf8_lossy(input).replace('@', ID).replace('#', UID);
    if let Some(volume) = names::pod_volume(&text) {
        assert!(text.starts_with(volume.kubelet_root));
        assert!(!volume.pod_uid.contains('/') && !volume.name.contains('/'));
    }
    if let Some(sandbox) = names::sandbox_of_image_volume(&text) {
        assert!(is_container_id(sandbox));
    }
    if let Some(command) = names::runtime_command(&text) {
        assert!(is_container_id(&command.container));
    }
    if let Some(command) = names::plugin_command("DEL", ID, &text) {
        assert!(text.contains(&command.pod.name) && !command.pod.name.contains(';'));
    }
    if let Some(pod) = names::pod_of_log_folder(&text) {
        assert_eq!(format!("{}_{}_{}", pod.namespace, pod.name, pod.uid), text);
    }
});
