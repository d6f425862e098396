//! Whether an object still stands for something that is in use. Its kind decides that, and not the
//! names of its finalizers: the one that would have guarded it may be missing.

use super::reader::Reader;
use super::{pod, storage};
use crate::model::objects::{Object, resource};

/// Why the object must not be removed by hand, as a line of evidence.
pub fn objection(reader: &mut Reader, object: &Object) -> Option<String> {
    match object.name.resource.as_str() {
        resource::POD if pod::may_still_run(reader, object) => {
            Some("the kubelet has not said that its containers have ended".into())
        }
        resource::CLAIM => {
            let (pods, are_all) = storage::users(reader, object);
            first_of(&pods, are_all, "pods")
        }
        resource::VOLUME => of_volume(reader, object),
        resource::ATTACHMENT => Some("its disk may still be attached".into()),
        resource::RESOURCE_CLAIM => {
            Some(match object.status().and_then(|status| status.reserved_for.first()) {
                Some(pod) => format!("it is reserved for {pod}"),
                None => "its devices may still be allocated".into(),
            })
        }
        _ => None,
    }
}

fn of_volume(reader: &mut Reader, volume: &Object) -> Option<String> {
    match storage::bound_claim(reader, volume) {
        Ok(None) => {}
        Ok(Some(claim)) => return Some(format!("it is bound to {}", claim.name)),
        Err(_) => return Some("its claim could not be read".into()),
    }
    let attachments = storage::attachments(reader, volume);
    first_of(&attachments.objects, attachments.unread.is_empty(), "volume attachments")
}

fn first_of(users: &[&Object], are_all: bool, plural: &str) -> Option<String> {
    match users.first() {
        Some(user) => Some(format!("{} still uses it", user.name)),
        None if are_all => None,
        None => Some(format!("{plural} that could not be read may still use it")),
    }
}
