//! Claims, volumes and their attachments, which Kubernetes holds for as long as they are in use.

use super::hold::{Hold, Relation};
use super::reader::{Listing, Reader, Unread};
use crate::diagnose::finalizers::kubectl;
use crate::model::answer::{Culprit, Link};
use crate::model::cause::Cause;
use crate::model::diagnosis::{Basis, Diagnosis};
use crate::model::inquiry::Select;
use crate::model::objects::{Object, PodDetails, resource};

/// A finding names no more of an object's other users.
const MOST_NAMED: usize = 8;
/// What goes with a claim, whichever finalizer was its last.
pub const CLAIM_AND_DATA: &str =
    "the claim, and with a reclaim policy of Delete the data on its volume";

/// As the PVC protection controller judges it. A pod that has finished still counts, and one that
/// was never scheduled does not.
fn uses(pod: &Object, claim: &Object) -> bool {
    let Some(details) = pod.pod().filter(|details| !details.node.is_empty()) else { return false };
    if details.claims.contains(&claim.name.name) {
        return true;
    }
    let is_shut_down = pod.deletion.is_some_and(|deletion| deletion.grace_seconds == 0);
    !is_shut_down
        && details.ephemeral_claims.contains(&claim.name.name)
        && claim.reference_to(pod).is_some()
}

/// The pods that use a claim, and whether those are sure to be all.
pub fn users<'a>(reader: &mut Reader<'a>, claim: &Object) -> (Vec<&'a Object>, bool) {
    let mut pods = reader.list(resource::POD, Some(&claim.name.namespace), Select::Storage);
    pods.objects.retain(|pod| uses(pod, claim));
    (pods.objects, pods.unread.is_empty())
}

pub fn claim_protection<'a>(reader: &mut Reader<'a>, claim: &Object, name: &'a str) -> Hold<'a> {
    let hold = Hold::of_controller(name, "PVC protection controller");
    match users(reader, claim) {
        (pods, _) if !pods.is_empty() => hold.waiting_for(Relation::Pod, pods),
        (_, false) => hold.unread("pods"),
        (_, true) => hold.noting("no pod that is on a node uses it").safe_to_remove(CLAIM_AND_DATA),
    }
}

pub fn bound_claim<'a>(
    reader: &mut Reader<'a>,
    volume: &Object,
) -> Result<Option<&'a Object>, Unread<'a>> {
    match &volume.volume().ok_or(Unread::Lacking)?.claim {
        Some(claim) if !claim.uid.is_empty() => reader.get_again(claim),
        _ => Ok(None),
    }
}

pub fn volume_protection<'a>(reader: &mut Reader<'a>, volume: &Object, name: &'a str) -> Hold<'a> {
    let hold = Hold::of_controller(name, "PV protection controller");
    match bound_claim(reader, volume) {
        Ok(Some(claim)) => hold.waiting_for(Relation::Claim, vec![claim]),
        Err(_) => hold.unread("claims"),
        Ok(None) => hold
            .noting("it is bound to no claim")
            .safe_to_remove("the cluster's record of the storage, which may then stay behind"),
    }
}

/// Its removal by hand is never offered: the disk would stay attached, and no other node could use it.
pub fn attacher<'a>(reader: &mut Reader<'a>, object: &'a Object, name: &'a str) -> Hold<'a> {
    let advice = "The CSI driver's external-attacher removes it once the volume is detached: check that the driver's controller runs, and read its log.";
    let mut hold = Hold::advising(name, advice.into());
    if object.name.resource != resource::ATTACHMENT {
        return waiting_for_attachments(reader, object, hold);
    }
    let Some(attachment) = object.attachment() else { return hold };
    let (volume, node) = (&attachment.volume, &attachment.node);
    hold.culprit = Some(Culprit::driver(&attachment.driver));
    hold = hold.noting(format!("{} has not detached {volume} from node {node}", attachment.driver));
    if let Ok(None) = reader.probe_object(resource::NODE, "", node) {
        hold = hold.noting(format!("node {node} is no longer in the cluster"));
    }
    let Some(error) = &attachment.detach_error else { return hold };
    let advice = "Correct what the driver reports, and it tries again. Without the finalizer, the disk would stay attached.";
    Hold { advice: advice.into(), basis: Basis::Proof, ..hold }.quoting(&attachment.driver, error)
}

pub fn attachments<'a>(reader: &mut Reader<'a>, volume: &Object) -> Listing<'a> {
    let mut listing = reader.list(resource::ATTACHMENT, None, Select::Storage);
    listing
        .objects
        .retain(|each| each.attachment().is_some_and(|its| its.volume == volume.name.name));
    listing
}

fn waiting_for_attachments<'a>(
    reader: &mut Reader<'a>,
    volume: &Object,
    hold: Hold<'a>,
) -> Hold<'a> {
    let attachments = attachments(reader, volume);
    if attachments.objects.is_empty() && !attachments.unread.is_empty() {
        return hold.unread("volume attachments");
    }
    hold.waiting_for(Relation::Attachment, attachments.objects)
}

/// Its removal by hand is never offered: storage that is to be deleted would stay behind, with its data.
pub fn provisioner<'a>(reader: &mut Reader<'a>, volume: &'a Object, name: &'a str) -> Hold<'a> {
    let advice = "The volume's provisioner removes it once it has deleted the storage: check that it runs, and read its log. \
        Without the finalizer, the storage would be left behind.";
    let mut hold = Hold::advising(name, advice.into());
    match bound_claim(reader, volume) {
        Ok(Some(claim)) => return hold.waiting_for(Relation::Claim, vec![claim]),
        Err(_) => return hold.unread("claims"),
        Ok(None) => {}
    }
    let driver = volume.volume().map(|details| &details.driver).filter(|name| !name.is_empty());
    hold.culprit = driver.map(|name| Culprit::driver(name));
    if volume.volume().is_some_and(|details| !details.is_deleted_with_claim) {
        let advice = "The volume's reclaim policy keeps its storage, so its provisioner has only to remove the finalizer: \
            check that it runs, and read its log.";
        return Hold { advice: advice.into(), ..hold };
    }
    for notice in reader.notices(volume, "VolumeFailedDelete").unwrap_or_default() {
        hold = Hold { basis: Basis::Proof, ..hold }.quoting(&notice.from, &notice.text);
    }
    // A provisioner deletes no volume that is attached.
    waiting_for_attachments(reader, volume, hold)
}

/// The object is held on purpose, for `users` that nobody has deleted. There is at least one.
pub fn in_use<'a>(
    reader: &mut Reader<'a>,
    object: &Object,
    relation: Relation,
    users: &[&'a Object],
) -> Diagnosis {
    let (name, user) = (&object.name, users[0]);
    let (summary, advice) = match relation {
        Relation::Claim => (
            format!("{name} is bound to {}, which nobody has deleted.", user.name),
            "The volume goes once that claim is deleted. Until then it keeps working, and its finalizer must stay.".into(),
        ),
        Relation::Attachment => (
            format!("{name} is still attached by {}.", user.name),
            "kube-controller-manager deletes the attachment once no pod on that node uses the volume. The finalizer must stay until then.".into(),
        ),
        _ => (format!("{name} is used by {}, which nobody has deleted.", user.name), free_from(user)),
    };
    let mut diagnosis =
        Diagnosis::new(Cause::ObjectInUse, summary, advice).proven(Culprit::of_object(&user.name));
    diagnosis.chain =
        vec![Link::waiting(name, relation.name()), Link::ending(&user.name, "not-deleted")];
    let others = users[1..].iter().take(MOST_NAMED);
    diagnosis.evidence.extend(others.map(|other| format!("it also waits for {}", other.name)));

    if let Some(attachment) = user.attachment() {
        return diagnosis.with([format!("it is attached to node {}", attachment.node)]);
    }
    if relation == Relation::Claim {
        let pods = self::users(reader, user).0.into_iter().take(MOST_NAMED);
        diagnosis.evidence.extend(pods.map(|pod| format!("{} uses the claim", pod.name)));
        if object.volume().is_some_and(|volume| volume.is_deleted_with_claim) {
            diagnosis
                .evidence
                .push("its reclaim policy is Delete, so its data goes with the claim".into());
        }
    }
    if user.pod().is_some_and(PodDetails::has_ended) {
        let lead = "The pod has finished, so it can be deleted";
        return diagnosis.forced_by(lead, kubectl("delete", &user.name), "the pod's logs");
    }
    diagnosis
}

fn free_from(pod: &Object) -> String {
    let how = match pod.pod().and_then(|details| details.pod.workload.as_ref()) {
        Some(workload) => format!("stop or change its {} {}", workload.kind, workload.name),
        None => "delete it when it has done its work".into(),
    };
    format!(
        "The claim goes once no pod uses it. To free it from this one, {how}. The finalizer must stay until then."
    )
}
