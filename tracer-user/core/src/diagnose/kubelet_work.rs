//! The kubelet's work that leaves no mount: resource claims, and volumes that are only folders or devices.

use super::{Case, Diagnosis};

pub fn unprepared_claim(_case: &Case) -> Option<Diagnosis> {
    None
}

pub fn unremoved_volume(_case: &Case) -> Option<Diagnosis> {
    None
}
