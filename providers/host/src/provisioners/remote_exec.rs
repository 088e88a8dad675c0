//! The `remote-exec` provisioner.

use kprov_contract::dynamic::Provisioner;
use kprov_contract::prelude::*;
use kprov_ssh::detached;
use uuid::Uuid;

use super::connection::{self, Connection, UNLIMITED, exactly_one, remote_path};
use super::local_exec::is_shell;
use super::transcript::Transcript;

pub struct RemoteExec;

/// Runs commands on a machine.
#[derive(Schema)]
#[schema(settings = "remote-exec")]
struct Arguments {
    /// Lines for one shell, which stops at the first that fails.
    inline: Option<Vec<String>>,
    /// A local script to copy and run.
    #[schema(reads_locally)]
    script: Option<String>,
    /// Several local scripts, run in order.
    #[schema(optional, reads_locally)]
    scripts: Vec<String>,
}

#[async_trait::async_trait]
impl Provisioner for RemoteExec {
    fn schema(&self) -> Schema {
        Arguments::schema()
    }

    fn connection_schema(&self) -> Option<Schema> {
        Some(Connection::schema())
    }

    fn check(&self, config: &Value) -> Result<()> {
        exactly_one(config, &[Arguments::INLINE.name, Arguments::SCRIPT.name, Arguments::SCRIPTS.name])?;
        for name in [Arguments::INLINE.name, Arguments::SCRIPTS.name] {
            ensure!(!config.attr(name).items().iter().any(Value::is_null), "`{name}` holds a null");
        }
        Ok(())
    }

    async fn run(&self, ctx: &Context, config: &Value, connection: &Value) -> Result<()> {
        self.check(config)?;
        let scripts = scripts(ctx, Arguments::read(config)?).await?;
        let script_path: String = Connection::SCRIPT_PATH.read(connection)?;
        let host = connection::open(ctx, connection).await?;
        for (name, script) in scripts {
            let random = Uuid::new_v4().as_u64_pair().1.to_string();
            let path = remote_path(&script_path.replace("%RAND%", &random));
            // The script may hold secrets: only its user can read it, and only while it runs.
            let launcher = format!(
                "script={path}\n\
                 trap 'rm -f \"$script\"' EXIT; trap 'exit 129' HUP INT TERM PIPE\n\
                 rm -f \"$script\"\n\
                 (umask 077 && set -C && cat >\"$script\") && chmod 700 \"$script\" || exit\n\
                 {} </dev/null",
                detached("\"$script\"")
            );
            let mut transcript = Transcript::new(ctx, config);
            let output = host.run_with(&launcher, &script[..], UNLIMITED).await?;
            output.stdout.lines().chain(output.stderr.lines()).for_each(|line| transcript.line(line));
            transcript.finish(&format!("{name} on {}", host.name()), output.status)?;
        }
        Ok(())
    }
}

/// Each script, with what errors call it.
async fn scripts(ctx: &Context, given: Arguments) -> Result<Vec<(String, Vec<u8>)>> {
    if let Some(lines) = given.inline {
        return Ok(vec![("`inline`".into(), inline(&lines.join("\n")).into_bytes())]);
    }
    let mut scripts = Vec::new();
    for path in given.script.iter().chain(&given.scripts) {
        let script = tokio::fs::read(kprov_contract::local_path(ctx.dir(), path)).await;
        scripts.push((path.to_owned(), script.with_context(|| format!("cannot read {path}"))?));
    }
    Ok(scripts)
}

/// `set -e` stops at a failure without coming between lines that belong together, such as a heredoc's.
fn inline(text: &str) -> String {
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    match first.strip_prefix("#!") {
        None => format!("#!/bin/sh\nset -e\n{text}\n"),
        Some(interpreter) if interpreter.split_whitespace().any(is_shell) => format!("{first}\nset -e\n{rest}\n"),
        Some(_) => format!("{text}\n"),
    }
}

#[cfg(test)]
mod tests {
    use super::inline;

    #[test]
    fn only_shells_are_told_to_stop_at_a_failure() {
        assert_eq!(inline("false\ntrue"), "#!/bin/sh\nset -e\nfalse\ntrue\n");
        assert_eq!(inline("#!/usr/bin/env bash\nfalse"), "#!/usr/bin/env bash\nset -e\nfalse\n");
        assert_eq!(inline("#!/usr/bin/perl\nprint 1"), "#!/usr/bin/perl\nprint 1\n");
    }
}
