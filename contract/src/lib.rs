//! The contract between the engine and providers.
//!
//! The engine validates configuration against a [`Schema`], proposes a [`Draft`], diffs it, orders the steps and
//! journals them. A provider refines the draft, and reads and changes the world. The engine checks each answer: planned
//! values that were known must hold, and no unknown may remain.
//!
//! Attributes and facts have names that the compiler checks:
//!
//! ```
//! # use kprov_contract::prelude::*;
//! # #[derive(Schema)] struct Record { fqdn: String }
//! fn name(record: Partial<Record>) -> Option<Fact> { record.text(Record::FQDN).map(facts::dns_name) }
//! ```
//! ```compile_fail
//! # use kprov_contract::prelude::*;
//! # #[derive(Schema)] struct Record { fqdn: String }
//! fn name(record: Partial<Record>) -> Option<Fact> { record.text(Record::FQND).map(facts::dns_name) }
//! ```
//! ```compile_fail
//! # use kprov_contract::prelude::*;
//! # #[derive(Schema)] struct Record { fqdn: String }
//! fn name(record: Partial<Record>) -> Option<Fact> { record.text(Record::FQDN).map(facts::dns_nmae) }
//! ```

extern crate self as kprov_contract;

mod change;
mod claim;
pub mod code;
mod common;
mod context;
mod disruption;
pub mod dynamic;
mod effects;
mod event;
mod fact;
pub mod facts;
mod mistyped;
pub mod nesting;
mod outlook;
pub mod plugin;
mod provider;
mod registry;
pub mod request;
mod review;
mod schema;
pub mod secrecy;
pub mod standing;
mod typed;
pub mod versions;
pub mod waivers;
mod world;

pub use change::{Action, Change, ChangeOf, Drift, Health, IDENTIFYING, Plan, Remains, Turn, TurnKind, Wave};
pub use claim::{Argument, Claim, Erased};
pub use code::Code;
pub use context::{Attester, Context, Interrupted, Locator, Poll, Refused};
pub use disruption::{Consent, Disruption, Harm};
pub use dynamic::Observed;
pub use effects::{Effects, Need, Provision, Related};
pub use event::{Event, Events, Operation};
pub use fact::{Fact, FactKind, Trigger};
pub use kprov_derive::{Choice, Schema};
pub use kprov_lang as lang;
pub use mistyped::Likeness;
pub use outlook::{Insight, Outlook, Precedence, Remark};
pub use provider::{Class, Offers, Provider, ReadRequest};
pub use registry::{ModuleLibrary, Registry};
pub use request::Request;
pub use review::{Blocks, Look, Planned, Review, Rules};
pub use schema::{Attr, Nested, Nesting, Role, Schema, local_path};
pub use typed::*;
pub use world::{Premises, World};

/// What the file of a resource needs.
pub mod prelude {
    pub use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
    pub use std::path::{Path, PathBuf};
    pub use std::sync::Arc;
    pub use std::time::{Duration, Instant};

    pub use anyhow::{Context as _, Result, anyhow, bail, ensure};
    pub use async_trait::async_trait;
    pub use itertools::Itertools;
    pub use kprov_lang::{Diagnostic, Str, Value};
    pub use parking_lot::Mutex;

    pub use crate::{
        Action, Block, Change, ChangeOf, Choice, Claim, Computed, Context, DataSource, Disruption, Draft, Erased, Fact,
        FactKind, Field, Harm, Health, Includes, Interrupted, Marked, Need, Observed, Offers, Outlook, Partial, Plan,
        Poll, Provider, Provision, Ref, Refused, Related, Resource, Schema, Shape, Stored, Text, Trigger, Typed, facts,
        offers,
    };
}
