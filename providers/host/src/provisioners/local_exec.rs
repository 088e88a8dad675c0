//! The `local-exec` provisioner.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use kprov_contract::dynamic::Provisioner;
use kprov_contract::prelude::*;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio::process::Command;

use super::job;
use super::transcript::Transcript;

const LONGEST_LINE: u64 = 8192;
/// How long what the command leaves running is still heard.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct LocalExec;

/// Runs a command on the workstation.
#[derive(Schema)]
#[schema(settings = "local-exec")]
struct Arguments {
    /// The command.
    command: Marked<String>,
    /// The program and the arguments before the command. By default, `/bin/sh -c`.
    #[schema(optional)]
    interpreter: Marked<Vec<String>>,
    /// Where to run it. By default, in the root module.
    working_dir: Option<String>,
    /// Variables to add to kprov's own.
    #[schema(optional)]
    environment: BTreeMap<String, String>,
    /// Whether to show only the output, and not the command.
    quiet: Option<bool>,
}

#[async_trait::async_trait]
impl Provisioner for LocalExec {
    fn schema(&self) -> Schema {
        Arguments::schema()
    }

    fn check(&self, config: &Value) -> Result<()> {
        let config = Partial::<Arguments>::of(config);
        ensure!(config.text(Arguments::COMMAND) != Some(""), "`command` is empty");
        for (name, _) in config.value(Arguments::ENVIRONMENT).entries() {
            ensure!(!name.is_empty() && !name.contains('='), "a name in `environment` is empty or holds `=`");
        }
        Ok(())
    }

    async fn run(&self, ctx: &Context, config: &Value, _connection: &Value) -> Result<()> {
        self.check(config)?;
        let given = Arguments::read(config)?;
        let dir = kprov_contract::local_path(ctx.dir(), given.working_dir.as_deref().unwrap_or(""));
        ensure!(dir.is_dir(), "`working_dir` is not a directory: {}", config.attr(Arguments::WORKING_DIR.name));
        let mut command = command(&given)?;
        let mut transcript = Transcript::new(ctx, config);
        if given.quiet != Some(true) {
            transcript.announce(&given.command);
        }
        let (reader, writer) = std::io::pipe()?;
        command.current_dir(dir).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).kill_on_drop(true);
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

fn command(given: &Arguments) -> Result<Command> {
    let (text, mut interpreter) = (&given.command.value, Vec::from_iter(given.interpreter.iter().map(String::as_str)));
    if interpreter.is_empty() {
        interpreter = vec!["/bin/sh", "-c"];
    }
    let mut command = Command::new(interpreter[0]);
    command.args(&interpreter[1..]).envs(&given.environment);
    let takes_code = |flag: &&str| flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c');
    let evaluates = interpreter.iter().any(|word| is_shell(word)) && interpreter.iter().any(takes_code);
    if given.interpreter.sensitive || (given.command.sensitive && !evaluates) {
        let error = Diagnostic::error("a sensitive value would be among the arguments of a process, for all to see");
        bail!(error.help("pass it in `environment`"));
    } else if given.command.sensitive {
        command.env("KPROV_COMMAND", text);
        command.arg("eval \"unset KPROV_COMMAND; ${KPROV_COMMAND:?the interpreter must pass it on}\"");
    } else {
        command.arg(text);
    }
    Ok(command)
}

pub fn is_shell(program: &str) -> bool {
    matches!(program.rsplit('/').next(), Some("sh" | "ash" | "bash" | "dash" | "ksh" | "zsh"))
}
