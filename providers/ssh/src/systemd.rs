//! What systemd says about a unit.

use jiff::Timestamp;
use kprov_contract::prelude::*;

use super::{Host, quote};

const SUFFIXES: [&str; 9] = ["service", "socket", "timer", "target", "mount", "automount", "path", "swap", "slice"];

/// The journal's ID for the message that a unit's process has failed.
const PROCESS_EXIT: &str = "98e322203f7a4ed290d09fe03c09fe15";
/// After each crash a process must last this much longer, up to the limit, before its unit counts as well again.
const PROBATION: Duration = Duration::from_secs(15);
const LONGEST_PROBATION: Duration = Duration::from_secs(60);
const END_OF_UNIT: &str = "--end-of-unit--";

/// The full name of a unit: `etcd` is `etcd.service`.
pub fn unit_name(name: &str) -> String {
    let complete = name.rsplit_once('.').is_some_and(|(_, suffix)| SUFFIXES.contains(&suffix));
    if complete { name.to_owned() } else { format!("{name}.service") }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnitState {
    /// `loaded`, `not-found`, `masked`, `bad-setting`…
    pub load: String,
    /// `active`, `activating`, `inactive`, `failed`…
    pub active: String,
    /// `running`, `exited`, `auto-restart`…
    pub sub: String,
    /// `success`, or how it last failed.
    pub result: String,
    /// `simple`, `notify`, `oneshot`…
    pub kind: String,
    /// Automatic restarts since it was last started by hand.
    pub restarts: u32,
    /// How its last process to fail ended, such as `exit status 127 from ExecStartPre`.
    pub failure: Option<String>,
    /// When its main process started, by the host's clock, and how long ago.
    pub started: Option<Timestamp>,
    pub age: Option<Duration>,
    /// Its process is stopped by a signal or by the freezer, which systemd still calls active.
    pub frozen: bool,
    /// Whether a start, stop or reload is under way or queued.
    pub busy: bool,
    /// New for each start.
    pub invocation: String,
    /// Whether it stays active once its commands have ended.
    pub remains: bool,
}

impl UnitState {
    /// The commands whose output [`UnitState::parse`] reads.
    ///
    /// systemd keeps the status of the main process only, and only until it restarts. The journal has the rest.
    pub fn query(unit: &str) -> String {
        let properties = "LoadState,ActiveState,SubState,Result,Type,NRestarts,ExecMainStatus,Job,\
                          InvocationID,RemainAfterExit,MainPID,ExecMainStartTimestamp,FreezerState";
        format!(
            r#"shown=$(TZ=UTC systemctl show -p {properties} -- {unit}) || exit
            printf '%s\nNow=%s\n' "$shown" "$(date +%s)"
            process=${{shown##*MainPID=}}
            if {{ read -r process <"/proc/${{process%%[!0-9]*}}/stat"; }} 2>/dev/null; then echo "Process=${{process##*) }}"; fi
            case $shown in *NRestarts=[1-9]* | *Result=exit-code* | *Result=signal* | *Result=core-dump*)
                journalctl --boot --lines 1 --output export --output-fields COMMAND,EXIT_CODE,EXIT_STATUS \
                    MESSAGE_ID={PROCESS_EXIT} UNIT={unit} 2>/dev/null || :
            esac"#,
            unit = quote(&unit_name(unit))
        )
    }

    pub fn parse(text: &str) -> UnitState {
        let get = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).unwrap_or("");
        let started = match get("ExecMainStartTimestamp").split(' ').collect::<Vec<_>>()[..] {
            [_weekday, date, time, _zone] => format!("{date}T{time}Z").parse::<Timestamp>().ok(),
            _ => None,
        };
        let age = started.zip(get("Now").parse::<i64>().ok()).map(|(started, now)| now - started.as_second());
        let failure = match (get("Result"), get("ExecMainStatus"), get("EXIT_STATUS")) {
            ("exit-code", status, _) if status != "0" => Some(format!("exit status {status}")),
            (_, _, "") => None,
            (_, _, status) => {
                let kind = if get("EXIT_CODE") == "exited" { "exit status" } else { "signal" };
                let step = Some(get("COMMAND")).filter(|step| !["", "ExecStart"].contains(step));
                Some(format!("{kind} {status}{}", step.map(|step| format!(" from {step}")).unwrap_or_default()))
            }
        };
        UnitState {
            load: get("LoadState").into(),
            active: get("ActiveState").into(),
            sub: get("SubState").into(),
            result: get("Result").into(),
            kind: get("Type").into(),
            restarts: get("NRestarts").parse().unwrap_or(0),
            failure,
            started,
            age: age.and_then(|seconds| seconds.try_into().ok()).map(Duration::from_secs),
            frozen: get("Process").starts_with('T') || get("FreezerState") == "frozen",
            busy: !matches!(get("Job"), "" | "0"),
            invocation: get("InvocationID").into(),
            remains: get("RemainAfterExit") == "yes",
        }
    }

    pub fn is_active(&self) -> bool {
        matches!(&*self.active, "active" | "reloading" | "refreshing")
    }

    /// Whether it is a one-shot service that is at rest, as such a service is after it succeeds.
    pub fn has_finished(&self) -> bool {
        self.kind == "oneshot" && !self.remains && !self.busy && self.active == "inactive" && self.result == "success"
    }

    /// Whether it has failed, or has exited and waits to be restarted.
    pub fn has_crashed(&self) -> bool {
        self.active == "failed" || self.sub.starts_with("auto-restart")
    }

    /// Whether it has crashed, or did so lately. A daemon that dies some seconds after each start is
    /// active most of the time.
    pub fn is_crashing(&self) -> bool {
        let probation = PROBATION.saturating_mul(self.restarts).min(LONGEST_PROBATION);
        self.has_crashed() || (self.kind != "oneshot" && self.age.is_some_and(|age| age < probation))
    }

    /// Whether a daemon runs, and can be expected to go on.
    pub fn is_well(&self) -> bool {
        self.is_active() && !self.busy && !self.frozen && !self.is_crashing()
    }
}

impl std::fmt::Display for UnitState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &*self.load {
            "loaded" if self.frozen => f.write_str("frozen")?,
            "loaded" => write!(f, "{} ({})", self.active, self.sub)?,
            "not-found" => f.write_str("not installed")?,
            other => f.write_str(other)?,
        }
        match (&*self.result, &self.failure) {
            ("" | "success", None) => {}
            ("" | "success", Some(failure)) => write!(f, ", after {failure}")?,
            ("exit-code" | "signal" | "core-dump", Some(failure)) => write!(f, ", {failure}")?,
            (other, _) => write!(f, ", result {other}")?,
        }
        if self.restarts > 0 {
            write!(f, ", restart count {}", self.restarts)?;
        }
        Ok(())
    }
}

impl Host {
    pub async fn unit(&self, unit: &str) -> Result<UnitState> {
        Ok(UnitState::parse(&self.check(&UnitState::query(unit)).await?))
    }

    pub async fn units(&self, units: &[String]) -> Result<Vec<UnitState>> {
        let queries = units.iter().map(|unit| format!("{}\necho {END_OF_UNIT}\n", UnitState::query(unit)));
        let printed = self.check(&queries.collect::<String>()).await?;
        let states: Vec<_> = printed.split(END_OF_UNIT).map(UnitState::parse).take(units.len()).collect();
        ensure!(states.len() == units.len(), "the answer of {} was cut short", self.name());
        Ok(states)
    }

    /// Restarts a unit without waiting for it. systemd restarts nothing that it has frozen.
    pub fn restart_command(unit: &str) -> String {
        let unit = quote(&unit_name(unit));
        format!("systemctl thaw -- {unit} 2>/dev/null || :\nsystemctl restart --no-block -- {unit}")
    }

    /// A unit's last log lines, for an error message; or why there are none.
    pub async fn journal(&self, unit: &str, lines: usize) -> String {
        let (unit, options) = (quote(&unit_name(unit)), "--no-pager --quiet --output cat");
        let script = format!("journalctl --sync 2>/dev/null\njournalctl {options} --lines {lines} --unit={unit}");
        match self.check(&script).await {
            Ok(log) if log.trim().is_empty() => "(the log is empty)".to_owned(),
            Ok(log) => log.trim_end().replace(|c: char| c.is_control() && c != '\n' && c != '\t', ""),
            Err(error) => format!("(the log cannot be read: {error:#})"),
        }
    }
}

const LOG_LINES: usize = 20;

/// Holds a directory for each service, named after its unit.
pub const RECORDS: &str = "/var/lib/kprov/services";

/// Adds a unit's last log lines to the error of a wait.
pub async fn with_log(error: anyhow::Error, host: &Host, unit: &str) -> anyhow::Error {
    if error.is::<Interrupted>() {
        return error;
    }
    let log: String = host.journal(unit, LOG_LINES).await.lines().flat_map(|line| ["\n  ", line]).collect();
    anyhow!("{error:#}\nlast log lines of {unit} on {}:{log}", host.name())
}
