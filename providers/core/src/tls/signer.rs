//! `tls_signer`.

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use kprov_contract::Plan;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Role, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::tls::exposure::is_authority;
use kprov_kit::tls::{pem, x509};
use kprov_lang::{Diagnostic, Marks, Severity, Type, Value, holds_private_key};
use openssl::pkey::PKey;

use super::chain::Chain;
use crate::codes::UNUSABLE_CA;

/// How far a signer is in changing from one key to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// One key signs, and only it is trusted.
    Stable,
    /// The old key signs, and both are trusted.
    Trusting,
    /// The new key signs, and both are trusted.
    Reissuing,
}

impl Stage {
    /// The stage of a `tls_signer` object.
    pub fn of(signer: &Value) -> Stage {
        let all = [Stage::Trusting, Stage::Reissuing];
        all.into_iter().find(|stage| stage.name() == signer.text("stage")).unwrap_or(Stage::Stable)
    }

    fn name(self) -> &'static str {
        match self {
            Stage::Stable => "stable",
            Stage::Trusting => "trusting",
            Stage::Reissuing => "reissuing",
        }
    }
}

pub struct Signer;

#[async_trait]
impl Resource for Signer {
    fn schema(&self) -> Schema {
        let doc = "A CA or signing key that changes only by `kprov rotate`, in stages: trust both, reissue, drop the old. \
                   Any other plan that would change it fails.";
        Schema::new(
            "tls_signer",
            doc,
            [
                Attr::required("name", Type::String, "What `kprov rotate` calls it."),
                Attr::required("public_pem", Type::String, "The CA certificate or public key that should be in use. A CA's issuers may be with it, and a private key is left out."),
                Attr::required("private_key_pem", Type::String, "Its private key.").sensitive(),
                Attr::computed("stage", Type::String, "`stable`, or during a rotation `trusting` or `reissuing`."),
                Attr::computed("signing_public_pem", Type::String, "The certificate or public key that signs now."),
                Attr::computed("signing_private_key_pem", Type::String, "The key that signs now.").sensitive(),
                Attr::computed("trusted_pems", Type::list(Type::String), "What to trust now, the signing one first."),
                Attr::computed("issuer_pems", Type::list(Type::String), "The certificates above the trusted ones, for clients that need a root."),
                Attr::computed("id", Type::String, "Names this signer in state."),
            ],
        )
        .role(Role::Logical)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        x509::keep_same_pem(draft, "public_pem");
        x509::keep_same_pem(draft, "private_key_pem");
        let new = Parts::of(draft.planned()).map_err(|error| unusable(draft, &error))?;
        let Some(prior) = draft.prior else {
            new.check(draft)?;
            set(draft, Stage::Stable, &new, None);
            return Ok(());
        };
        let (name, configured) = (prior.text("name"), Parts::stored(prior, "public_pem", "private_key_pem"));
        let signing = Parts::stored(prior, "signing_public_pem", "signing_private_key_pem");
        let changed = new.public != configured.public;
        if changed {
            new.check(draft)?;
        }
        if holds_private_key(prior.text("signing_public_pem")) {
            let message =
                format!("the key of the CA `{name}` was delivered with its certificate, to nodes and in kubeconfigs");
            let mut warning = draft.invalid("public_pem", message).code(UNUSABLE_CA.name);
            warning.severity = Severity::Warning;
            draft.warn(warning.help(format!(
                "this apply takes it off the nodes; then make a new CA and run `kprov rotate ca {name}`"
            )));
        }
        let command = if is_authority(prior) { format!("ca {name}") } else { "service-account-key".into() };

        match (Stage::of(prior), changed, draft.request.advances(prior.text("id"))) {
            (Stage::Stable, false, _) => set(draft, Stage::Stable, &new, None),
            (Stage::Trusting, false, false) => set(draft, Stage::Trusting, &signing, Some(&new)),
            (Stage::Reissuing, false, false) => {
                let old = prior
                    .attr("trusted_pems")
                    .items()
                    .get(1)
                    .map(|old| Parts { public: first_certificate(old), ..signing });
                set(draft, Stage::Reissuing, &new, old.as_ref());
            }
            (Stage::Stable, true, false) => {
                let message =
                    format!("this plan would replace the signer `{name}`, and cut off all that it has signed");
                let help = format!("run `kprov rotate {command}` to change it in stages, or undo the edit");
                return Err(draft.invalid("public_pem", message).help(help));
            }
            (Stage::Stable, true, true) if x509::has_expired(prior.text("signing_public_pem"), draft.now) => {
                draft.note("the old CA has expired, so the new one takes over at once");
                set(draft, Stage::Stable, &new, None);
            }
            (Stage::Stable, true, true) => {
                draft.note("stage 1 of 3: trust both the old and the new");
                set(draft, Stage::Trusting, &signing, Some(&new));
            }
            (Stage::Trusting, false, true) => {
                draft.note("stage 2 of 3: sign with the new, and reissue what the old one signed");
                set(draft, Stage::Reissuing, &new, Some(&signing));
            }
            (Stage::Reissuing, false, true) => {
                draft.note("stage 3 of 3: stop trusting the old");
                set(draft, Stage::Stable, &new, None);
            }
            (Stage::Trusting, true, _) if new.public == signing.public => {
                draft.note("abandons the rotation");
                set(draft, Stage::Stable, &new, None);
            }
            (_, true, _) => {
                let message = format!("the signer `{name}` cannot change again until its rotation is finished");
                return Err(draft
                    .invalid("public_pem", message)
                    .help(format!("undo the edit and run `kprov rotate {command}`")));
            }
        }
        if Stage::of(prior) != Stage::Stable && !draft.changes("stage") {
            let warning =
                Diagnostic::warning(format!("the rotation of `{name}` is not finished, so two keys are trusted"));
            draft.warn(warning.help(format!("run `kprov rotate {command}` for its next stage")));
        }
        Ok(())
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        Ok(planned.with("id", ctx.key()))
    }
}

/// A replaced signer starts out stable, which would skip the stages that are left.
pub fn check(plan: &Plan) -> Vec<Diagnostic> {
    let signers = plan.changes_of_untyped("tls_signer");
    let rotating = signers.filter(|change| change.before.as_ref().is_some_and(|old| Stage::of(old) != Stage::Stable));
    let refusal = Diagnostic::error("it cannot be replaced until its rotation is finished")
        .help("run `kprov rotate` for its next stage");
    rotating.filter(|change| change.removes() && change.puts()).map(|change| change.blame(refusal.clone())).collect()
}

/// A key and what vouches for it, each alone and as every program reads it.
struct Parts {
    public: Value,
    private: Value,
    /// A list.
    issuers: Value,
    chain: Option<Chain>,
}

impl Parts {
    fn of(signer: &Value) -> Result<Parts> {
        let (public, private) = (signer.attr("public_pem"), signer.attr("private_key_pem"));
        // A certificate is not secret for having shared a file with its key.
        let marks = Marks {
            sensitive: public.marks().sensitive && !holds_private_key(signer.text("public_pem")),
            ..Marks::default()
        };
        let (Some(public), Some(private)) = (public.as_str(), private.as_str()) else {
            let unknown = |ty| Value::unknown(ty).marked(&marks);
            let (public, private) = (unknown(Type::String), Value::unknown(Type::String));
            return Ok(Parts { public, private, issuers: unknown(Type::list(Type::String)), chain: None });
        };
        let key = x509::private_key(private).context("cannot read its private key")?;
        let (own, chain) = match pem::first(public, "PUBLIC KEY").ok().filter(|_| !public.contains("CERTIFICATE-----"))
        {
            Some((label, der)) => {
                let own = PKey::public_key_from_der(&der)
                    .or_else(|_| openssl::rsa::Rsa::public_key_from_der_pkcs1(&der).and_then(PKey::from_rsa));
                ensure!(own.is_ok_and(|own| own.public_eq(&key)), "its private key does not match its public key");
                (pem::encode(label, &der), None)
            }
            None => {
                let chain = Chain::new(public, private)?;
                (x509::to_pem([&chain.own])?, Some(chain))
            }
        };
        let issuers = chain.iter().flat_map(|chain| &chain.issuers).map(|issuer| x509::to_pem([issuer]));
        let (label, der) = pem::first(private, "PRIVATE KEY")?;
        Ok(Parts {
            public: Value::from(own).marked(&marks),
            private: pem::encode(label, &der).into(),
            issuers: Value::strings(issuers.collect::<Result<Vec<_>>>()?).marked(&marks),
            chain,
        })
    }

    /// State may hold the texts as they were given, whatever they were.
    fn stored(signer: &Value, public: &str, private: &str) -> Parts {
        let (public, private) = (signer.attr(public), signer.attr(private));
        let read = Parts::of(&Value::object([("public_pem", public.clone()), ("private_key_pem", private.clone())]));
        let (public, private) =
            read.map_or_else(|_| (first_certificate(public), private.clone()), |it| (it.public, it.private));
        Parts { public, private, issuers: signer.attr("issuer_pems").clone(), chain: None }
    }

    fn check(&self, draft: &Draft) -> Result<(), Diagnostic> {
        self.chain.iter().try_for_each(|chain| chain.check(draft.now)).map_err(|error| unusable(draft, &error))
    }
}

fn first_certificate(text: &Value) -> Value {
    let alone = text.as_str().and_then(|text| x509::to_pem([&x509::certificate(text).ok()?]).ok());
    alone.map_or_else(|| text.clone(), Value::from)
}

fn unusable(draft: &Draft, error: &anyhow::Error) -> Diagnostic {
    let error = draft.invalid("public_pem", format!("cannot use {}: {error:#}", draft.get("name")));
    error.code(UNUSABLE_CA.name).help("give a CA's certificate, with only its issuers beside it, and its own key")
}

/// Plans to sign with one key, and to trust it and `also`.
fn set(draft: &mut Draft, stage: Stage, signing: &Parts, also: Option<&Parts>) {
    let trusted = || [signing].into_iter().chain(also);
    let mut issuers: Vec<_> = trusted().flat_map(|parts| parts.issuers.items()).cloned().collect();
    issuers.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
    issuers.dedup();
    let issuers = match trusted().find(|parts| parts.issuers.is_unknown()) {
        Some(parts) => parts.issuers.clone(),
        None => Value::list(Type::String, issuers).marked(signing.issuers.marks()),
    };
    draft.set("stage", stage.name());
    draft.set("trusted_pems", Value::list(Type::String, trusted().map(|parts| parts.public.clone())));
    draft.set("issuer_pems", issuers);
    draft.set("signing_public_pem", signing.public.clone());
    draft.set("signing_private_key_pem", signing.private.clone());
}
