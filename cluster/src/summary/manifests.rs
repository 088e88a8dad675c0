//! A set of manifests as its objects, and the fields that change in each.

use kprov_kubernetes::kubernetes::documents::{self, Document};
use kprov_state::InstanceKey;

use super::fields::{Edit, edits};
use super::node::cell;
use crate::prelude::*;

pub struct Manifest<'a> {
    pub change: &'a Change,
    /// Those that come, go or change. An error is what to show of YAML that is secret or not yet known.
    pub objects: Result<Vec<ObjectChange>, String>,
    pub unchanged: usize,
    /// The changes to its other arguments.
    pub settings: Vec<Edit>,
}

pub struct ObjectChange {
    /// Its kind, and then its name.
    pub id: String,
    /// Whether it is there before the plan, and after it.
    pub exists: [bool; 2],
    pub edits: Vec<Edit>,
    /// Those that a new workload runs.
    pub images: Vec<String>,
    /// Its pods are replaced, and whether they have an emptyDir.
    pub restarts: Option<bool>,
}

impl<'a> Manifest<'a> {
    /// The attributes that its objects stand for.
    pub const TEXT: [&'static str; 2] = [Manifests::YAML.name, Manifests::OBJECTS.name];

    pub fn of(change: &'a Change) -> Option<Manifest<'a>> {
        let set = change.of::<Manifests>()?;
        let rest = |side: Partial<Manifests>| {
            let hidden = Self::TEXT.into_iter().chain([Manifests::CLUSTER.name, Manifests::FIELD_MANAGER.name]);
            hidden.fold(side.whole().clone(), |rest, name| rest.with(name, Value::null()))
        };
        let settings =
            set.before().zip(set.after()).map(|(old, new)| edits(&rest(old), &rest(new))).unwrap_or_default();
        let (mut objects, mut unchanged) = (compare([set.before(), set.after()]), 0);
        if let Ok(objects) = &mut objects {
            unchanged = objects.len();
            objects.retain(|object| object.exists != [true, true] || !object.edits.is_empty());
            unchanged -= objects.len();
            let spared = Noted::by(change, ["leaves", "hands"]);
            objects.retain(|object| object.exists[1] || !spared.0.contains(&object.id));
        }
        Some(Manifest { change, objects, unchanged, settings })
    }

    /// What is said of its step, but for what its objects show.
    pub fn notes(&self) -> impl Iterator<Item = &'a String> + use<'a, '_> {
        let shown = Noted(self.objects.iter().flatten().map(|object| object.id.clone()).collect());
        let is_shown = move |note: &str| {
            ["changes", "deletes"].iter().any(|verb| subject(note, verb).is_some_and(|id| shown.has(&id)))
        };
        self.change.effects.notes.iter().filter(move |note| !is_shown(note))
    }
}

/// Objects as notes and documents name them. A note has the namespace that one went to, though its document may not.
struct Noted(HashSet<String>);

impl Noted {
    fn by(change: &Change, verbs: [&str; 2]) -> Noted {
        let ids = change.effects.notes.iter().flat_map(|note| verbs.iter().filter_map(|verb| subject(note, verb)));
        Noted(ids.flat_map(|id| [without_namespace(&id), id]).collect())
    }

    fn has(&self, id: &str) -> bool {
        self.0.contains(id) || self.0.contains(&without_namespace(id))
    }
}

/// The kind and the name that follow this verb.
fn subject(note: &str, verb: &str) -> Option<String> {
    let mut words = note.split(' ');
    (words.next() == Some(verb)).then(|| words.take(2).join(" "))
}

fn without_namespace(id: &str) -> String {
    id.split_once(' ').zip(id.rsplit_once('/')).map_or(id.into(), |((kind, _), (_, name))| format!("{kind} {name}"))
}

pub fn addons<'a>(changes: &[&'a Change]) -> Vec<(String, Option<Manifest<'a>>)> {
    let addon = |change: &&'a Change| {
        let address = &change.object.address;
        let name = if let InstanceKey::Name(name) = &address.key { name } else { &address.name };
        (name.to_string(), change.acts().then(|| Manifest::of(change)).flatten())
    };
    let has_text = |set: ChangeOf<Manifests>| {
        [set.before(), set.after()].into_iter().flatten().any(|it| it.text(Manifests::YAML) != Some(""))
    };
    let sets = changes.iter().filter(|change| change.of::<Manifests>().is_some_and(has_text));
    sets.filter(|set| set.before.is_some() || set.after.is_some()).map(addon).collect()
}

fn compare(sides: [Option<Partial<Manifests>>; 2]) -> Result<Vec<ObjectChange>, String> {
    let is_secret = sides.iter().flatten().any(|set| set.value(Manifests::YAML).marks().sensitive);
    let mut parsed = [Vec::new(), Vec::new()];
    for (documents, set) in parsed.iter_mut().zip(sides).filter_map(|(documents, set)| Some((documents, set?))) {
        let (yaml, names) = (set.value(Manifests::YAML), set.value(Manifests::OBJECTS));
        let is_hidden = set.whole().marks().sensitive || names.marks().sensitive;
        let text = yaml.as_str().filter(|_| !is_hidden).and_then(|text| documents::parse(text).ok());
        *documents =
            text.ok_or_else(|| if yaml.is_unknown() { yaml.to_string() } else { kprov_lang::SENSITIVE.into() })?;
    }
    let secrets = parsed.each_ref().map(|documents| documents::secret_forms(documents)).concat();
    let screened =
        |text: &String| secrets.iter().fold(text.clone(), |text, form| text.replace(form, kprov_lang::SENSITIVE));

    let mut paired = BTreeMap::<_, (String, [Option<&Document>; 2])>::new();
    for (time, (documents, set)) in parsed.iter().zip(sides).enumerate() {
        // The resource has listed the same objects, with any secret taken out of their names.
        let names = set.map_or(&[][..], |set| set.value(Manifests::OBJECTS).items());
        for (at, document) in documents.iter().enumerate() {
            let pair = paired.entry((&document.id.kind, document.id.key())).or_default();
            pair.0 = names.get(at).map_or_else(|| format!("{} {}", document.id.kind, kprov_lang::SENSITIVE), cell);
            pair.1[time] = Some(document);
        }
    }
    let object = |(id, [before, after]): (String, [Option<&Document>; 2])| {
        let differing = before.zip(after).filter(|(old, new)| old.body != new.body);
        let mut edits = differing
            .map(|(old, new)| edits(&Value::from_json(&old.body), &Value::from_json(&new.body)))
            .unwrap_or_default();
        // Any value in YAML that is secret as a whole may be what made it so.
        for edit in edits.iter_mut().filter(|_| is_secret) {
            edit.path = edit.path.iter().map(screened).collect();
            (edit.before, edit.after) =
                (edit.before.take().map(Value::sensitive), edit.after.take().map(Value::sensitive));
        }
        let pod = after.filter(|_| before.is_none() && !is_secret).map(|new| &new.body["spec"]["template"]["spec"]);
        let containers = pod.and_then(|pod| pod["containers"].as_array()).into_iter().flatten();
        let images = containers.filter_map(|container| container["image"].as_str().map(String::from)).collect();
        let rolls = |(old, new): &(&Document, &Document)| {
            let is_manual = new.body["spec"]["updateStrategy"]["type"] == "OnDelete";
            old.id.group() == "apps" && !is_manual && old.body["spec"]["template"] != new.body["spec"]["template"]
        };
        let restarts = differing.filter(rolls).map(|(old, _)| {
            let volumes = old.body["spec"]["template"]["spec"]["volumes"].as_array();
            volumes.into_iter().flatten().any(|volume| volume.get("emptyDir").is_some())
        });
        ObjectChange { id, exists: [before.is_some(), after.is_some()], edits, images, restarts }
    };
    Ok(paired.into_values().map(object).collect())
}
