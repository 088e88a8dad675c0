//! `kprov console`.

use kprov_lang::parse_expression;

use super::prelude::*;

/// At a terminal an error is shown and the session goes on. Otherwise it ends the run.
pub fn run(variables: &Variables) -> Result<Exit> {
    let engine = Engine::for_expressions(session::dir()?, kprov_cluster::registry(), RUNTIME.handle().clone())?;
    let engine = engine.in_workspace(workdir::workspaces::current()?);
    let inputs = variables.gather()?;
    let (state, interactive) = (session::read_state()?, terminal::is_interactive());
    let (mut lines, mut text) = (io::stdin().lines(), String::new());
    loop {
        if interactive {
            terminal::print(if text.is_empty() { "> " } else { "… " });
        }
        let line = lines.next().transpose().context("cannot read standard input")?;
        text.extend(line.iter().flat_map(|line| [kprov_lang::decode(line).text, "\n".into()]));
        if line.is_some() && is_unfinished(&text) {
            continue;
        }
        match std::mem::take(&mut text).trim_start() {
            command if command.trim_end() == "exit" => break,
            "" if line.is_none() => break,
            "" => {}
            text => match answer(&engine, &state, &inputs, text) {
                Ok(answer) => say!("{}", printable(&answer)),
                Err(errors) if interactive => View::Human.diagnostics(&errors.0),
                Err(errors) => return Err(errors.into()),
            },
        }
    }
    Ok(Exit::SUCCESS)
}

fn answer(engine: &Engine, state: &State, inputs: &[Input], text: &str) -> Result<String, Diagnostics> {
    let evaluate = |text| engine.evaluate(state, inputs, &parse_expression("<console>", text)?);
    match text.trim_end().strip_prefix("type(").and_then(|rest| rest.strip_suffix(')')) {
        Some(argument) => Ok(evaluate(argument)?.ty().to_string()),
        None => Ok(evaluate(text)?.pretty()),
    }
}

fn is_unfinished(text: &str) -> bool {
    text.matches(['(', '[', '{']).count() > text.matches([')', ']', '}']).count() && parse_expression("", text).is_err()
}
