//! `kprov show`.

use kprov_planner::Description;

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// A saved plan; without one, the state
    file: Option<PathBuf>,

    /// Print JSON in Terraform's format
    #[arg(long)]
    json: bool,

    /// Print the plan as a comment for a pull request
    #[arg(long, requires = "file", conflicts_with = "json")]
    markdown: bool,

    /// Print every resource of a cluster, in place of its summary
    #[arg(long)]
    full: bool,

    /// With -json, include sensitive values
    #[arg(long, requires = "json", conflicts_with = "markdown")]
    show_sensitive: bool,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    if arguments.show_sensitive {
        terminal::keep_output_from_git();
    }
    let Some(path) = &arguments.file else {
        let state = session::read_state()?;
        if arguments.json {
            render::json::state(&state, arguments.show_sensitive).print();
        } else {
            terminal::print(&render::state::text(&state, &kprov_contract::secrecy::SecretNames::of(&state)));
        }
        return Ok(Exit::SUCCESS);
    };
    let mut file = session::read_plan(path)?;
    let engine = session::saved_engine(&file.plan, Events::ignored(), &CancellationToken::new())?;
    let plan = engine.restore_plan(&file.plan, &file.state)?;
    if arguments.json {
        kprov_planner::mark_secrets(&mut file.state, &kprov_cluster::registry());
        let Description { configuration, variables } = engine.describe(&plan, arguments.show_sensitive);
        let document = render::plan_json::document(&plan, &file.state, arguments.show_sensitive);
        document.with("configuration", configuration).with("variables", variables).print();
    } else if arguments.markdown {
        terminal::print(&render::markdown::text(&render::review::Review::new(&plan, arguments.full)));
    } else {
        View::Human.saved_plan(&plan, arguments.full);
    }
    Ok(Exit::SUCCESS)
}
