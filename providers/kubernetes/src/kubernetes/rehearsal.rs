//! A set is tried on the API as a whole before any of it is written, so that a refusal leaves it as it was.

use futures::{StreamExt, stream};
use kprov_contract::prelude::*;
use reqwest::StatusCode;

use super::client::{Clients, Rejection};
use super::documents::{self, Document};
use super::objects::Objects;
use super::resources::Manifests;

const PARALLEL_TRIES: usize = 8;
/// How the API says that a field is set for an object's life.
const IMMUTABLE: [&str; 4] = ["immutable", "may not change", "cannot change", "updates to statefulset spec"];

/// Fails for a field that is unknown or cannot change. Any other failure may pass once the objects before it are there.
pub async fn rehearse(objects: &Objects<'_>, documents: &[&Document]) -> Result<()> {
    // The set may be about to change the schema of any other kind. CRDs such as the Gateway API's are in `k8s.io` too.
    let defined = documents::defined_groups(documents.iter().copied());
    let is_built_in = |document: &&Document| {
        let group = document.id.group();
        !group.contains('.') || (group.ends_with(".k8s.io") && !defined.contains(group))
    };
    let tries = documents.iter().copied().filter(is_built_in).map(|document| async move {
        let place = objects.locate(&document.id).await.ok()??;
        objects.apply(&place, &document.body, true).await.err().filter(is_invalid)
    });
    let refusals: Vec<_> = stream::iter(tries.collect::<Vec<_>>()).buffered(PARALLEL_TRIES).collect().await;
    refusals.into_iter().flatten().next().map_or(Ok(()), Err)
}

fn is_invalid(error: &anyhow::Error) -> bool {
    // A webhook chooses its own status, and may well judge an object by the others.
    error.downcast_ref::<Rejection>().filter(|it| !it.message.contains("admission webhook")).is_some_and(|it| {
        let is_immutable = IMMUTABLE.iter().any(|text| it.message.contains(text));
        (it.status == StatusCode::UNPROCESSABLE_ENTITY && is_immutable) || it.is_malformed()
    })
}

/// Names the objects that change, which a secret `yaml` would hide, and refuses a change that can never be made.
pub async fn foresee(clients: &Clients, outlook: &Outlook<'_>) {
    for (at, change) in outlook.changes_of::<Manifests>().filter(|(_, change)| change.action == Action::Update) {
        let (Some(Ok(mut set)), Some(new)) = (change.before().map(Partial::decode), change.after()) else { continue };
        let Some(yaml) = new.text(Manifests::YAML).filter(|yaml| **yaml != *set.yaml) else { continue };
        let [before, after] = [&*set.yaml, yaml].map(|yaml| documents::parse(yaml).unwrap_or_default());
        let bodies: HashMap<_, _> = before.iter().map(|document| (document.id.key(), &document.body)).collect();
        let changed: Vec<_> =
            after.iter().filter(|it| bodies.get(&it.id.key()).is_some_and(|body| **body != it.body)).collect();
        changed.iter().for_each(|document| outlook.note(at, format!("changes {}", document.id)));

        // While it is unknown, only the objects that name their own can be found.
        set.namespace = new.known(Manifests::NAMESPACE).unwrap_or_default();
        let ctx = outlook.context(at);
        if outlook.is_live().await
            && !matches!(change.health, Health::Unreachable(_))
            && let Err(refusal) = rehearse(&Objects::of(clients, &ctx, &set), &changed).await
            // An API server that this plan upgrades may come to know a field.
            && Rejection::of(&refusal, StatusCode::UNPROCESSABLE_ENTITY).is_some()
        {
            let object = &change.object;
            let message = format!("{object}: {}", documents::redact(format!("{refusal:#}"), &after));
            let secrets = kprov_contract::secrecy::secret_forms(new.value(Manifests::YAML));
            let message = secrets.iter().fold(message, |text, secret| text.replace(secret, kprov_lang::SENSITIVE));
            let help =
                format!("give the object a new name, or have the add-on's objects made anew with -replace='{object}'");
            outlook.report(at, Diagnostic::error(message).help(help));
        }
    }
}
