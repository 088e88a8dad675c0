//! The vocabulary that the contract takes from the crates below it.

pub use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
pub use std::marker::PhantomData;
pub use std::sync::Arc;
pub use std::time::Duration;

pub use anyhow::{Result, bail};
pub use async_trait::async_trait;
pub use itertools::Itertools;
pub use kprov_lang::{Diagnostic, Span, Str, Type, Value};
pub use kprov_state::{Address, Object, ObjectKey, State, Unit};
pub use parking_lot::Mutex;
pub use serde::{Deserialize, Serialize};
