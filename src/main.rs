//! The command line: arguments in, events rendered out, no decisions.

#[macro_use]
mod terminal;

mod arguments;
mod commands;
mod exit;
mod flags;
mod inputs;
mod job;
mod locking;
mod new_files;
mod prelude;
mod progress;
mod render;
mod session;
mod signals;
mod starter;
mod timeline;
mod view;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::commands::Arguments;
use crate::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Evaluation recurses as deep as a configuration's chain of references is long.
const STACK_BYTES: usize = 256 << 20;

fn main() -> ExitCode {
    kprov_kit::init();
    let exit = match Arguments::try_parse_from(arguments::normalise(&Arguments::command(), std::env::args_os())) {
        Ok(arguments) => {
            let worker = std::thread::Builder::new().name("kprov".into()).stack_size(STACK_BYTES);
            worker.spawn(|| run(arguments)).expect("a thread can start").join().unwrap_or(Exit::FAILURE)
        }
        Err(usage) => {
            let _ = usage.print();
            // Not clap's own 2, which would tell a pipeline that there are changes.
            if usage.use_stderr() { Exit::FAILURE } else { Exit::SUCCESS }
        }
    };
    exit.0.into()
}

fn assume_memory() -> Result<()> {
    let Some(text) = std::env::var_os("KPROV_MEMORY_GIB").filter(|text| !text.is_empty()) else { return Ok(()) };
    let gib = text.to_str().and_then(|text| text.trim().parse().ok()).filter(|gib| *gib > 0);
    let invalid = || format!("KPROV_MEMORY_GIB must be a whole number of GiB, such as 16, not {text:?}");
    gib.map(kprov_lang::budget::assume_memory).with_context(invalid)
}

fn choose_modules() -> Result<()> {
    let Some(dir) = std::env::var_os("KPROV_MODULES_DIR").filter(|dir| !dir.is_empty()) else { return Ok(()) };
    kprov_templates::read_from(dir.as_ref()).with_context(|| format!("cannot use KPROV_MODULES_DIR, {dir:?}"))
}

fn run(arguments: Arguments) -> Exit {
    terminal::choose_colors(arguments.no_color);
    let view = arguments.command.view();
    let enter = |dir| std::env::set_current_dir(dir).with_context(|| format!("cannot change to the directory {dir:?}"));
    let ready = assume_memory().and_then(|()| arguments.chdir.iter().try_for_each(enter));
    let result = ready.and_then(|()| choose_modules()).and_then(|()| arguments.command.run());
    result.and_then(|exit| terminal::check_output().map(|()| exit)).unwrap_or_else(|error| {
        view.failure(error);
        Exit::FAILURE
    })
}
