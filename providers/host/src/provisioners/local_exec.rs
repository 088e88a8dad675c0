//! The `local-exec` provisioner.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use kprov_contract::dynamic::Provisioner;
use kprov_contract::{Attr, Context, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Type, Value};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio::process::Command;

use super::job;
use super::transcript::Transcript;

const LONGEST_LINE: u64 = 8192;
/// How long what the command leaves running is still heard.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct LocalExec;

#[async_trait]
impl Provisioner for LocalExec {
    fn schema(&self) -> Schema {
        let interpreter = "The program and the arguments before the command. By default, `/bin/sh -c`.";
        Schema::new(
            "local-exec",
            "Runs a command on the workstation.",
            [
                Attr::required("command", Type::String, "The command."),
                Attr::optional("interpreter", Type::list(Type::String), interpreter),
                Attr::optional("working_dir", Type::String, "Where to run it. By default, in the root module."),
                Attr::optional("environment", Type::map(Type::String), "Variables to add to kprov's own."),
                Attr::optional("quiet", Type::Bool, "Whether to show only the output, and not the command."),
            ],
        )
    }

    fn check(&self, config: &Value) -> Result<()> {
        ensure!(config.attr("command").as_str() != Some(""), "`command` is empty");
        for (name, _) in config.attr("environment").entries() {
            ensure!(!name.is_empty() && !name.contains('='), "a name in `environment` is empty or holds `=`");
        }
        Ok(())
    }

    async fn run(&self, ctx: &Context, config: &Value, _connection: &Value) -> Result<()> {
        self.check(config)?;
        let mut command = command(ctx, config)?;
        let mut transcript = Transcript::new(ctx, config);
        transcript.announce(config.text("command"));
        let (reader, writer) = std::io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).kill_on_drop(true);
        let program = command.as_std().get_program().to_owned();
        let (mut child, mut minder) =
            job::spawn(&mut command).with_context(|| format!("cannot start {}", program.display()))?;
        // It holds the pipe's other end, which would otherwise never close.
        drop(command);

        let (mut output, mut line) = (BufReader::new(Receiver::from_owned_fd(reader.into())?), Vec::new());
        let lingered = async {
            let _ = child.wait().await;
            tokio::time::sleep(LAST_WORDS).await;
        };
        tokio::select! {
            copied = copy_lines(&mut output, &mut line, &mut transcript) => copied?,
            () = lingered => {
                let unread = output.buffer().len() as u64 + rustix::io::ioctl_fionread(output.get_ref())?;
                copy_lines((&mut output).take(unread), &mut line, &mut transcript).await?;
                discard(output.into_inner()).context("cannot take over the output of what the command left running")?;
            }
        }
        let status = child.wait().await?;
        minder.shutdown().await;
        transcript.finish("the command", status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()))
    }
}

/// If it is cancelled, `line` holds what has been read of the next.
async fn copy_lines(mut from: impl AsyncBufRead + Unpin, line: &mut Vec<u8>, to: &mut Transcript<'_>) -> Result<()> {
    while (&mut from).take(LONGEST_LINE).read_until(b'\n', line).await? > 0 || !line.is_empty() {
        to.line(&String::from_utf8_lossy(line));
        line.clear();
    }
    Ok(())
}

/// A process that writes to a pipe with no reader is killed, so the pipe gets a reader that outlives kprov.
fn discard(output: Receiver) -> Result<()> {
    let mut reader = Command::new("cat");
    reader.stdin(output.into_blocking_fd()?).stdout(Stdio::null()).stderr(Stdio::null());
    reader.current_dir("/").process_group(0).spawn()?;
    Ok(())
}

fn command(ctx: &Context, config: &Value) -> Result<Command> {
    let text = config.text("command");
    let mut interpreter: Vec<_> = config.texts("interpreter").collect();
    if interpreter.is_empty() {
        interpreter = vec!["/bin/sh", "-c"];
    }
    let dir = kprov_contract::local_path(ctx.dir(), config.text("working_dir"));
    ensure!(dir.is_dir(), "`working_dir` is not a directory: {}", config.attr("working_dir"));

    let mut command = Command::new(interpreter[0]);
    command.args(&interpreter[1..]).current_dir(dir);
    for (name, value) in config.attr("environment").entries() {
        command.envs(value.as_str().map(|value| (&**name, value)));
    }
    let is_secret = |name| config.attr(name).deep_marks().sensitive;
    let takes_code = |flag: &&str| flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c');
    let evaluates = interpreter.iter().any(|word| is_shell(word)) && interpreter.iter().any(takes_code);
    if is_secret("interpreter") || (is_secret("command") && !evaluates) {
        let error = Diagnostic::error("a sensitive value would be among the arguments of a process, for all to see");
        bail!(error.help("pass it in `environment`"));
    } else if is_secret("command") {
        command
            .env("KPROV_COMMAND", text)
            .arg("eval \"unset KPROV_COMMAND; ${KPROV_COMMAND:?the interpreter must pass it on}\"");
    } else {
        command.arg(text);
    }
    Ok(command)
}

pub fn is_shell(program: &str) -> bool {
    matches!(program.rsplit('/').next(), Some("sh" | "ash" | "bash" | "dash" | "ksh" | "zsh"))
}
