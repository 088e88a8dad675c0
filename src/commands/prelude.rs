//! What the file of a verb needs.

pub(super) use crate::arguments::on_by_default;
pub(super) use crate::flags::{Planning, Run};
pub(super) use crate::inputs::Variables;
pub(super) use crate::job::Job;
pub(super) use crate::locking::{Asker, Locking};
pub(super) use crate::prelude::*;
pub(super) use crate::session::RUNTIME;
pub(super) use crate::view::{View, diagnostics_of};
pub(super) use crate::{new_files, render, session, signals};
