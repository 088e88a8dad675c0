//! `kprov validate`.

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    variables: Variables,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let check = || Ok(session::quiet_engine()?.validate(&arguments.variables.gather()?)?);
    let diagnostics = check().unwrap_or_else(diagnostics_of);
    let errors = diagnostics.iter().filter(|diagnostic| diagnostic.severity == Severity::Error).count();
    if arguments.json {
        let result = json!({
            "format_version": "1.0",
            "valid": errors == 0,
            "error_count": errors,
            "warning_count": diagnostics.len() - errors,
            "diagnostics": diagnostics.iter().map(render::json::diagnostic).collect::<Vec<_>>(),
        });
        say!("{result:#}");
    } else {
        View::Human.diagnostics(&diagnostics);
        if errors == 0 {
            say!("{} The configuration is valid.", style("Success!").green().bold());
        }
    }
    Ok(if errors == 0 { Exit::SUCCESS } else { Exit::FAILURE })
}
