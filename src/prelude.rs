//! What most files of the command line need. It holds nothing that imports it in turn.

pub use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
pub use std::path::{Path, PathBuf};

pub use anyhow::{Context, Result, bail, ensure};
pub use console::style;
pub use kprov_lang::{Diagnostic, Severity, Str, Value};
pub use kprov_planner::{Action, Address, CancellationToken, Change, Engine, Mode, ObjectKey, Options, Plan};
pub use kprov_state::{Condition, Keys, State, Store, workdir};
pub use serde_json::{Value as Json, json};

pub(crate) use crate::terminal::{self, one_line, printable};
