//! What most files of the command line need. It holds nothing that imports it in turn.

pub use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
pub use std::fs;
pub use std::io::{self, Read, Write};
pub use std::path::{Path, PathBuf};
pub use std::time::{Duration, Instant};

pub use anyhow::{Context, Result, bail, ensure};
pub use console::{style, truncate_str};
pub use itertools::Itertools as _;
pub use kprov_cluster::operations::Purpose;
pub use kprov_kit::atomic::{self, found};
pub use kprov_lang::{Diagnostic, Diagnostics, Kind, Severity, Str, Value};
pub use kprov_planner::{
    Action, Address, CancellationToken, Change, Drift, Engine, Event, Events, FileSet, Health, Input, Mode, ObjectKey,
    Operation, Options, Outcome, Plan, Selector,
};
pub use kprov_state::{Condition, Keys, Location, PlanFile, State, Store, workdir};
pub use serde::Serialize;
pub use serde_json::{Value as Json, json};

pub(crate) use crate::exit::Exit;
pub(crate) use crate::terminal::{self, one_line, printable};
