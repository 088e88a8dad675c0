//! Manifests as their objects, and the fields that change in each.

use kprov_cluster::summary::{Manifest, ObjectChange};

use super::brief::{self, capped, sign, wrapped};
use crate::prelude::*;
use crate::render::count;

const MOST_FIELDS: usize = 20;
/// The most lines for the objects of one kind that come or go.
const MOST_OF_A_KIND: usize = 3;

pub fn objects(manifest: &Manifest) -> Vec<String> {
    let objects = match &manifest.objects {
        Ok(objects) => objects,
        Err(what) => return vec![format!("objects: {what}")],
    };
    let mut lines = Vec::new();
    let kind = |object: &ObjectChange| object.id.split(' ').next().unwrap_or_default().to_owned();
    let sorted = objects.iter().sorted_by_key(|object| (object.exists == [true, true], object.exists));
    for ((exists, kind), group) in &sorted.chunk_by(|object| (object.exists, kind(object))) {
        if exists == [true, true] {
            for object in group {
                lines.push(format!("{} {}", sign(exists, true), one_line(&object.id)));
                let fields = capped(object.edits.iter().flat_map(brief::lines).collect(), MOST_FIELDS, "line");
                lines.extend(fields.into_iter().map(|line| format!("    {line}")));
            }
            continue;
        }
        let name = |object: &ObjectChange| {
            let images =
                if object.images.is_empty() { String::new() } else { format!(" ({})", object.images.join(", ")) };
            one_line(&format!("{}{images}", &object.id[kind.len()..]))
        };
        let names = wrapped(&format!("{} {} ", sign(exists, true), one_line(&kind)), group.map(name));
        // What is deleted is named in full.
        lines.extend(if exists[0] { names } else { capped(names, MOST_OF_A_KIND, "line") });
    }
    if manifest.unchanged > 0 {
        lines.push(style(format!("  ({} unchanged)", count(manifest.unchanged, "object"))).dim().to_string());
    }
    lines
}
