//! Asks a provider what it would make of one instance. A run asks no question twice, so several can be asked ahead.

use kprov_contract::dynamic::Inquiry;
use sha2::{Digest, Sha256};

use crate::catalog::Kind;
use crate::common::*;
use crate::diff::{Question, merge_with};
use crate::run::Phase;
use crate::sketch::Sketch;
use crate::tape::{Asked, Tape};
use crate::{contract, ephemeral};

pub(crate) struct Consultation {
    /// An instance is planned several times in a run, so its questions are told apart by all that they hold.
    pub question: String,
    kind: Arc<Kind>,
    ctx: Context,
    prior: Option<Value>,
    written: Value,
    /// The arguments, but for the changes that are ignored.
    config: Value,
}

impl Question<'_> {
    /// `None` unless its type asks.
    pub fn consultation(&self) -> Option<Consultation> {
        if self.scene.phase == Phase::Validating || !self.kind.resource().asks() {
            return None;
        }
        let (config, private, applying) = (self.heeded(), self.prior_private(), self.scene.phase == Phase::Applying);
        // A saved plan cannot know what is write-only again, so the plan's question leaves it out, and apply asks anew.
        let lasting = ephemeral::without_write_only(&self.kind.schema.attributes, &config);
        let is_anew = applying && (self.kind.client.is_renewed() || lasting != config);
        let content = (self.prior.cloned().map(Sketch), Sketch(lasting), &private, is_anew);
        let digest = Sha256::digest(serde_json::to_vec(&content).expect("values are plain data"));
        Some(Consultation {
            question: format!("plan {} {}", self.address, hex::encode(digest)),
            kind: self.kind.clone(),
            ctx: self.context().with_private(private).applying(applying),
            prior: self.prior.cloned(),
            written: self.config.clone(),
            config,
        })
    }

    pub fn context(&self) -> Context {
        let given = [self.config].into_iter().chain(self.prior).cloned().collect();
        Context::new(self.scene.world.clone(), self.address.clone()).hiding(given).locating(Some(self.block.locator()))
    }
}

impl Consultation {
    pub async fn answer(&self, tape: &Tape) -> Result<Asked, Diagnostic> {
        let Consultation { kind, ctx, prior, written, config, .. } = self;
        let live = async {
            kind.client.connect_to_plan(ctx.dir()).await?;
            kind.resource().validate(ctx, written).await?;
            let proposed = &merge_with(&kind.schema.attributes, config, prior.as_ref(), Value::null_of);
            let reply = kind.resource().ask(ctx, Inquiry { prior: prior.as_ref(), config, proposed }).await?;
            let planned = Sketch(ephemeral::without_write_only(&kind.schema.attributes, &reply.planned));
            Ok(Asked { planned, replace: reply.replace, is_loose: reply.is_loose, private: ctx.private() })
        };
        tape.ask_plan(&self.question, ctx.is_applying(), live).await.map_err(|error| {
            let mut error = contract::explain(&error, &[written].into_iter().chain(prior).collect_vec());
            if !ctx.is_applying() && !kind.client.is_settled() {
                let remedy = format!("the settings of `{}` are not known yet; if it needs them to plan, first apply what they read, with -target", kind.client.key);
                error.help = Some(error.help.take().into_iter().chain([remedy]).join("\n"));
            }
            error
        })
    }
}
