//! `tls_signer`.

use kprov_contract::prelude::*;
use kprov_kit::tls::{Signer, Stage, pem, x509};
use kprov_lang::{Marks, Type, holds_private_key};
use openssl::pkey::PKey;

use super::chain::Chain;
use super::shared::{Tls, keep_same_pem};
use crate::codes::UNUSABLE_CA;

impl Resource<Signer> for Tls {
    fn plan(&self, draft: &mut Draft<Signer>) -> Result<(), Diagnostic> {
        keep_same_pem(draft, Signer::PUBLIC_PEM);
        keep_same_pem(draft, Signer::PRIVATE_KEY_PEM);
        let new = Parts::of(draft.value(Signer::PUBLIC_PEM), draft.value(Signer::PRIVATE_KEY_PEM));
        let new = new.map_err(|error| unusable(draft, &error))?;
        let Some(prior) = draft.prior() else {
            new.check(draft)?;
            set(draft, Stage::Stable, &new, None);
            return Ok(());
        };
        let Signer { name, stage, id, signing_public_pem, .. } = prior.decode()?;
        let signing = Parts::stored(prior, Signer::SIGNING_PUBLIC_PEM, Signer::SIGNING_PRIVATE_KEY_PEM);
        let changed = new.public != Parts::stored(prior, Signer::PUBLIC_PEM, Signer::PRIVATE_KEY_PEM).public;
        if changed {
            new.check(draft)?;
        }
        if holds_private_key(signing_public_pem.get()?) {
            let message =
                format!("the key of the CA `{name}` was delivered with its certificate, to nodes and in kubeconfigs");
            let help =
                format!("this apply takes it off the nodes; then make a new CA and run `kprov rotate ca {name}`");
            let warning = draft.at(Signer::PUBLIC_PEM, Diagnostic::warning(message).code(UNUSABLE_CA.name).help(help));
            draft.warn(warning);
        }
        let command = if Signer::is_authority(prior) { format!("ca {name}") } else { "service-account-key".into() };

        match (stage.get()?, changed, draft.request.advances(id.get()?)) {
            (Stage::Stable, false, _) => set(draft, Stage::Stable, &new, None),
            (Stage::Trusting, false, false) => set(draft, Stage::Trusting, &signing, Some(&new)),
            (Stage::Reissuing, false, false) => {
                let old = prior.value(Signer::TRUSTED_PEMS).items().get(1);
                let old = old.map(|old| Parts { public: first_certificate(old), ..signing });
                set(draft, Stage::Reissuing, &new, old.as_ref());
            }
            (Stage::Stable, true, false) => {
                let why = format!("this plan would replace the signer `{name}`, and cut off all that it has signed");
                let help = format!("run `kprov rotate {command}` to change it in stages, or undo the edit");
                return Err(draft.invalid(Signer::PUBLIC_PEM, why).help(help));
            }
            (Stage::Stable, true, true) if x509::has_expired(signing_public_pem.get()?, draft.now) => {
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
                let help = format!("undo the edit and run `kprov rotate {command}`");
                return Err(draft.invalid(Signer::PUBLIC_PEM, message).help(help));
            }
        }
        if Signer::is_rotating(prior) && !draft.changes(Signer::STAGE) {
            let why = format!("the rotation of `{name}` is not finished, so two keys are trusted");
            draft.warn(Diagnostic::warning(why).help(format!("run `kprov rotate {command}` for its next stage")));
        }
        Ok(())
    }

    async fn create(&self, ctx: &Context, planned: Signer) -> Result<Signer> {
        Ok(Signer { id: ctx.key().into(), ..planned })
    }
}

/// A replaced signer starts out stable, which would skip the stages that are left.
pub fn check(plan: &Plan) -> Vec<Diagnostic> {
    let rotating = plan.changes_of::<Signer>().filter(|change| change.before().is_some_and(Signer::is_rotating));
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
    fn of(public: &Value, private: &Value) -> Result<Parts> {
        // A certificate is not secret for having shared a file with its key.
        let sensitive = public.marks().sensitive && !public.as_str().is_some_and(holds_private_key);
        let marks = Marks { sensitive, ..Marks::default() };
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
    fn stored(signer: Partial<Signer>, public: Field<Signer, Str>, private: Field<Signer, Str>) -> Parts {
        let (public, private) = (signer.value(public), signer.value(private));
        let read = Parts::of(public, private);
        let (public, private) =
            read.map_or_else(|_| (first_certificate(public), private.clone()), |it| (it.public, it.private));
        Parts { public, private, issuers: signer.value(Signer::ISSUER_PEMS).clone(), chain: None }
    }

    fn check(&self, draft: &Draft<Signer>) -> Result<(), Diagnostic> {
        self.chain.iter().try_for_each(|chain| chain.check(draft.now)).map_err(|error| unusable(draft, &error))
    }
}

fn first_certificate(text: &Value) -> Value {
    let alone = text.as_str().and_then(|text| x509::to_pem([&x509::certificate(text).ok()?]).ok());
    alone.map_or_else(|| text.clone(), Value::from)
}

fn unusable(draft: &Draft<Signer>, error: &anyhow::Error) -> Diagnostic {
    let error = draft.invalid(Signer::PUBLIC_PEM, format!("cannot use {}: {error:#}", draft.value(Signer::NAME)));
    error.code(UNUSABLE_CA.name).help("give a CA's certificate, with only its issuers beside it, and its own key")
}

/// Plans to sign with one key, and to trust it and `also`.
fn set(draft: &mut Draft<Signer>, stage: Stage, signing: &Parts, also: Option<&Parts>) {
    let trusted = || [signing].into_iter().chain(also);
    let issuers = trusted().flat_map(|parts| parts.issuers.items()).sorted_by_key(|it| it.as_str()).dedup().cloned();
    let issuers = match trusted().find(|parts| parts.issuers.is_unknown()) {
        Some(parts) => parts.issuers.clone(),
        None => Value::list(Type::String, issuers).marked(signing.issuers.marks()),
    };
    draft.set(Signer::STAGE, stage);
    draft.set_value(Signer::TRUSTED_PEMS, Value::list(Type::String, trusted().map(|parts| parts.public.clone())));
    draft.set_value(Signer::ISSUER_PEMS, issuers);
    draft.set_value(Signer::SIGNING_PUBLIC_PEM, signing.public.clone());
    draft.set_value(Signer::SIGNING_PRIVATE_KEY_PEM, signing.private.clone());
}
