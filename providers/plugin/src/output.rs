//! What a plugin prints and logs, without the secrets that it has been given or has answered with.

use std::collections::{BTreeSet, VecDeque};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt as _;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use kprov_contract::secrecy::secret_forms;
use kprov_lang::{SENSITIVE, Value, without_private_keys};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const LEVELS: [&str; 5] = ["trace", "debug", "info", "warn", "error"];
/// The place of the lowest level that is kept for a failure's message.
const NOTABLE: usize = 3;
const LAST_LINES: usize = 20;
const LONGEST_SHOWN: usize = 400;
/// Past this, the log loses lines until the calls under way have ended.
const MOST_WAITING_BYTES: usize = 256 << 20;
const IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The level of logs that the user asks for, as Terraform reads it.
pub fn asked_level() -> Option<&'static str> {
    let asked =
        ["TF_LOG_PROVIDER", "TF_LOG"].iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))?;
    let known = LEVELS.into_iter().find(|level| asked.eq_ignore_ascii_case(level));
    (!asked.eq_ignore_ascii_case("off")).then(|| known.unwrap_or(LEVELS[0]))
}

/// Those of all of a plugin's processes.
#[derive(Default)]
pub struct Secrets {
    texts: Mutex<(BTreeSet<String>, Option<Arc<AhoCorasick>>)>,
    /// The types with write-only arguments. A service may answer with a value of theirs that an earlier run sent.
    unknowable: Mutex<BTreeSet<String>>,
}

impl Secrets {
    /// Keeps the bodies of a type's requests and responses out of the log.
    pub fn withhold(&self, kind: &str) {
        self.unknowable.lock().insert(kind.into());
    }

    pub fn learn(&self, value: &Value) {
        for secret in secret_forms(value) {
            let (known, finder) = &mut *self.texts.lock();
            if !known.contains(&secret) {
                // As requests carry it, which plugins log.
                let in_url = utf8_percent_encode(&secret, IN_URLS).to_string();
                let in_json = serde_json::Value::from(&*secret).to_string();
                let in_json = in_json[1..in_json.len() - 1]
                    .replace('&', "\\u0026")
                    .replace('<', "\\u003c")
                    .replace('>', "\\u003e");
                let in_xml = secret.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                known.extend([
                    in_url.replace("%20", "+"),
                    in_url,
                    in_json,
                    in_xml,
                    STANDARD_NO_PAD.encode(&secret),
                    secret,
                ]);
                *finder = None;
            }
        }
    }

    pub fn hide(&self, text: &str) -> String {
        let finder = {
            let (known, finder) = &mut *self.texts.lock();
            let build = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&*known);
            finder
                .get_or_insert_with(|| Arc::new(build().expect("the secrets are bounded by the limit on values")))
                .clone()
        };
        let mut hidden = String::new();
        finder.replace_all_with(text, &mut hidden, |_, _, hidden| {
            hidden.push_str(SENSITIVE);
            true
        });
        without_private_keys(hidden)
    }
}

#[derive(Default)]
struct Lines {
    last: VecDeque<String>,
    /// A panic's first lines say more than its last.
    has_panicked: bool,
    /// For the log. They may hold a secret that only the answer to a call under way will show to be one.
    waiting: String,
    calls: usize,
}

/// That of one process.
pub struct Output {
    name: String,
    pub secrets: Arc<Secrets>,
    /// The place of the lowest level that is logged, if any is.
    logged: Option<usize>,
    lines: Mutex<Lines>,
}

/// A call, from its request until the secrets in its answer are known.
pub struct UnderWay<'a>(&'a Output);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let mut lines = self.0.lines.lock();
        lines.calls -= 1;
        if lines.calls == 0 {
            self.0.write_log(&mut lines);
        }
    }
}

/// A line's text, and its level if it has one.
fn read(line: &str, secrets: &Secrets) -> (String, Option<usize>) {
    let level = |text: &str| LEVELS.iter().position(|level| text.contains(&format!("[{}]", level.to_uppercase())));
    let Ok(serde_json::Value::Object(fields)) = serde_json::from_str(line) else { return (line.into(), level(line)) };
    let text = |name: &str| fields.get(name).and_then(|field| field.as_str()).unwrap_or_default();
    let is_withheld = secrets.unknowable.lock().contains(text("tf_resource_type"));
    let others = fields.iter().filter(|(name, _)| !(name.starts_with('@') || is_withheld && name.ends_with("body")));
    let others = others
        .map(|(name, field)| format!(" {name}={}", field.as_str().map_or_else(|| field.to_string(), str::to_owned)));
    let own = level(text("@message")).or_else(|| LEVELS.iter().position(|level| *level == text("@level")));
    (format!("[{}] {}{}", text("@level").to_uppercase(), text("@message"), others.collect::<String>()), own)
}

impl Output {
    pub fn new(name: String, secrets: Arc<Secrets>) -> Output {
        let logged = asked_level().and_then(|asked| LEVELS.iter().position(|level| *level == asked));
        Output { name, secrets, logged, lines: Mutex::default() }
    }

    pub fn begin_call(&self) -> UnderWay<'_> {
        self.lines.lock().calls += 1;
        UnderWay(self)
    }

    pub fn is_busy(&self) -> bool {
        self.lines.lock().calls > 0
    }

    pub fn add(&self, line: &[u8]) {
        let (text, level) = read(String::from_utf8_lossy(line).trim_end(), &self.secrets);
        let mut lines = self.lines.lock();
        if self.logged.is_some_and(|lowest| level.is_none_or(|level| level >= lowest))
            && lines.waiting.len() < MOST_WAITING_BYTES
        {
            lines.waiting += &format!("{} {}: {text}\n", jiff::Timestamp::now(), self.name);
        }
        if !lines.has_panicked && ["panic: ", "fatal error: "].iter().any(|start| text.starts_with(start)) {
            (lines.last, lines.has_panicked) = (VecDeque::new(), true);
        }
        let is_full = lines.last.len() >= LAST_LINES;
        if !text.is_empty() && level.is_none_or(|level| level >= NOTABLE) && !(is_full && lines.has_panicked) {
            lines.last.pop_front_if(|_| is_full);
            lines.last.push_back(text);
        }
    }

    /// For the help of an error.
    pub fn last(&self) -> String {
        let last = self.secrets.hide(&Vec::from(self.lines.lock().last.clone()).join("\n"));
        let lines = last.lines().map(|line| format!("\n  {}", &line[..line.floor_char_boundary(LONGEST_SHOWN)]));
        if last.is_empty() {
            "it printed nothing".into()
        } else {
            format!("its last output was:{}", lines.collect::<String>())
        }
    }

    pub fn flush(&self) {
        self.write_log(&mut self.lines.lock());
    }

    /// A log that cannot be written must not fail a step.
    fn write_log(&self, lines: &mut Lines) {
        if lines.waiting.is_empty() {
            return;
        }
        let text = self.secrets.hide(&std::mem::take(&mut lines.waiting));
        let path = std::env::var_os("TF_LOG_PATH").filter(|path| !path.is_empty());
        let file =
            path.and_then(|path| std::fs::OpenOptions::new().append(true).create(true).mode(0o600).open(path).ok());
        let _ = file
            .map_or_else(|| std::io::stderr().write_all(text.as_bytes()), |mut file| file.write_all(text.as_bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_output_has_the_start_of_a_panic_and_no_form_of_a_secret() {
        let output = Output::new("p".into(), Arc::default());
        output.add(br#"{"@level":"warn","@message":"sent","body":"Password=p%26ss+word","json":"p\\u0026ss word"}"#);
        output.add(b"2027/01/04 [DEBUG] chatter\n");
        output.secrets.learn(&Value::from("p&ss word").sensitive());
        assert_eq!(
            output.last(),
            "its last output was:\n  [WARN] sent body=Password=(sensitive value) json=(sensitive value)"
        );

        output.add(b"panic: p&ss word");
        (0..100).for_each(|frame| output.add(format!("frame {frame}").as_bytes()));
        let last = output.last();
        assert!(last.contains(":\n  panic: (sensitive value)\n  frame 0\n") && last.ends_with("frame 18"), "{last}");
    }
}
