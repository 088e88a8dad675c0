//! YAML as kubectl and helm read it: version 1.1, in which the last of two equal keys counts.

use std::collections::HashMap;
use std::sync::LazyLock;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use regex::Regex;
use serde::de::IgnoredAny;
use serde_json::{Map, Value as Json};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, Tag};

const MAX_DEPTH: usize = 255;
/// How much memory the values of one stream may take, and about what one takes besides its text.
const MAX_BYTES: usize = 256 << 20;
const NODE_BYTES: usize = 256;
const TOO_LARGE: &str = "it is past the limit of 256 MiB, where each key and value counts 256 bytes more than its text; \
    split it among several resources, or use fewer aliases";
const NOT_FINITE: &str = "Kubernetes has only finite numbers; put it in quotes";
const RUN_TOGETHER: &str = "`kind` and `metadata` are both there twice; put a line of `---` between two objects";

static DECIMAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?$").expect("it is valid"));

/// It quotes nothing of the text, which may hold secrets.
pub struct Fault {
    pub line: usize,
    pub column: usize,
    pub remedy: &'static str,
}

#[derive(Clone, Default)]
struct Node {
    json: Json,
    /// It is a plain `<<`.
    merges: bool,
    depth: usize,
    bytes: usize,
}

/// Reads the parts of one stream, which share a limit on memory.
#[derive(Default)]
pub struct Reader {
    spent: usize,
}

impl Reader {
    /// The documents of `text`, which may also be JSON objects one after another.
    pub fn read(&mut self, text: &str) -> Result<Vec<Json>, Fault> {
        let json = || serde_json::Deserializer::from_str(text);
        if text.trim_start().starts_with('{') && json().into_iter::<IgnoredAny>().all(|one| one.is_ok()) {
            let bytes = text.len() + NODE_BYTES * json_values(text);
            self.spend(bytes).map_err(|remedy| Fault { line: 1, column: 1, remedy })?;
            if let Ok(objects) = json().into_iter().collect() {
                return Ok(objects);
            }
        }
        let mut options = Options::default();
        options.emit_comments = false;
        let (mut anchors, mut open, mut documents) = (HashMap::new(), Vec::<(usize, Vec<Node>)>::new(), Vec::new());
        let mut heads = [("kind", 0), ("metadata", 0)];
        for event in Parser::new_from_str_with_options(text, options) {
            let (event, span) = event.map_err(|error| Fault {
                line: error.marker().line(),
                column: error.marker().col() + 1,
                remedy: "check its indentation and quotes",
            })?;
            let fault = |remedy| Fault { line: span.start.line(), column: span.start.col() + 1, remedy };
            let (anchor, node) = match &event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let bytes = NODE_BYTES + value.len();
                    self.spend(bytes).map_err(fault)?;
                    if matches!(&open[..], [(_, items)] if items.len() % 2 == 0) {
                        heads.iter_mut().for_each(|(key, uses)| *uses += usize::from(value == key));
                        if heads.iter().all(|(_, uses)| *uses > 1) {
                            return Err(fault(RUN_TOGETHER));
                        }
                    }
                    let is_plain = matches!(style, ScalarStyle::Plain { .. });
                    let json = scalar(value, is_plain, tag.as_deref()).map_err(fault)?;
                    (*anchor_id, Node { json, merges: is_plain && value == "<<", depth: 0, bytes })
                }
                Event::Alias { anchor_id, .. } => {
                    let node = anchors.get(anchor_id).ok_or_else(|| fault("move the alias out of its own anchor"))?;
                    (0, self.copy(node).map_err(fault)?)
                }
                Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                    self.spend(NODE_BYTES).map_err(fault)?;
                    open.push((*anchor_id, Vec::new()));
                    continue;
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    let Some((anchor, items)) = open.pop() else { continue };
                    (anchor, collection(items, matches!(event, Event::MappingEnd { .. })).map_err(fault)?)
                }
                _ => continue,
            };
            if anchor != 0 {
                anchors.insert(anchor, self.copy(&node).map_err(fault)?);
            }
            match open.last_mut() {
                Some((_, items)) => items.push(node),
                None => {
                    documents.push(node.json);
                    heads = heads.map(|(key, _)| (key, 0));
                }
            }
        }
        Ok(documents)
    }

    fn copy(&mut self, node: &Node) -> Result<Node, &'static str> {
        self.spend(node.bytes).map(|()| node.clone())
    }

    fn spend(&mut self, bytes: usize) -> Result<(), &'static str> {
        self.spent += bytes;
        if self.spent > MAX_BYTES { Err(TOO_LARGE) } else { Ok(()) }
    }
}

/// About how many keys and values valid JSON has: one for each mark that comes ahead of one.
fn json_values(text: &str) -> usize {
    let (mut bytes, mut quoted, mut count) = (text.bytes(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => quoted = !quoted,
            b'\\' => _ = bytes.next(),
            b'{' | b'[' | b',' | b':' if !quoted => count += 1,
            _ => {}
        }
    }
    count
}

fn collection(items: Vec<Node>, is_mapping: bool) -> Result<Node, &'static str> {
    let depth = 1 + items.iter().map(|item| item.depth).max().unwrap_or_default();
    if depth > MAX_DEPTH {
        return Err("it has more than 255 levels; nest it less");
    }
    let bytes = NODE_BYTES + items.iter().map(|item| item.bytes).sum::<usize>();
    let json = if is_mapping { mapping(items)?.into() } else { items.into_iter().map(|item| item.json).collect() };
    Ok(Node { json, merges: false, depth, bytes })
}

/// From keys and values in turn. What `<<` merges counts as written in its place, and the first of several wins.
fn mapping(items: Vec<Node>) -> Result<Map<String, Json>, &'static str> {
    let (mut object, mut items) = (Map::new(), items.into_iter());
    while let (Some(key), Some(Node { json: value, .. })) = (items.next(), items.next()) {
        match key.json {
            _ if key.merges => {
                let sources = if let Json::Array(sources) = value { sources } else { vec![value] };
                for source in sources.into_iter().rev() {
                    let Json::Object(fields) = source else { return Err("give `<<` a mapping, or a list of them") };
                    object.extend(fields);
                }
            }
            Json::String(key) => drop(object.insert(key, value)),
            Json::Bool(_) | Json::Number(_) => drop(object.insert(key.json.to_string(), value)),
            _ => return Err("a key of the mapping that ends here is null, a list or a mapping; put it in quotes"),
        }
    }
    Ok(object)
}

fn scalar(text: &str, is_plain: bool, tag: Option<&Tag>) -> Result<Json, &'static str> {
    let kind = tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default());
    let suits: fn(&Json) -> bool = match kind.as_deref() {
        None if is_plain => |_| true,
        Some("null") => Json::is_null,
        Some("bool") => Json::is_boolean,
        Some("int" | "float") => Json::is_number,
        Some("binary") => {
            let bytes = BASE64.decode(text.split_whitespace().collect::<String>()).or(Err("correct its base64"))?;
            return Ok(String::from_utf8_lossy(&bytes).into());
        }
        _ => return Ok(text.into()),
    };
    Some(plain(text)?).filter(suits).ok_or("the value doesn't suit its tag; remove that")
}

fn plain(text: &str) -> Result<Json, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Json::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        ".nan" | ".NaN" | ".NAN" => return Err(NOT_FINITE),
        _ if matches!(text.strip_prefix(['+', '-']).unwrap_or(text), ".inf" | ".Inf" | ".INF") => {
            return Err(NOT_FINITE);
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            let digits = if text.starts_with("._") { text.into() } else { text.replace('_', "") };
            number(&digits).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

/// A leading zero means octal, and `1.0` is as whole a number as `1`.
fn number(text: &str) -> Option<Json> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let mut radixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)].into_iter();
    let (digits, radix) = radixes.find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let whole = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
    if let Some(whole) = whole.and_then(|whole| i64::try_from(sign * i128::from(whole)).ok()) {
        return Some(whole.into());
    }
    let real = text.parse::<f64>().ok().filter(|real| real.is_finite() && DECIMAL.is_match(text))?;
    Some(if real.fract() == 0.0 && real.abs() < i64::MAX as f64 { (real as i64).into() } else { real.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_counts_against_the_limit() {
        let texts = |count| {
            [
                "- {a: {b}}\n".repeat(count),
                "- []\n- []\n".repeat(count),
                format!(r#"{{"a": [{}1]}}"#, r#"{"a": "\"{{{{,,,,"},"#.repeat(count)),
            ]
        };
        let read = |text: &str| Reader { spent: MAX_BYTES - 1000 * NODE_BYTES }.read(text);
        assert!(texts(100).iter().all(|text| read(text).is_ok()));
        assert!(texts(1000).iter().all(|text| read(text).is_err_and(|fault| fault.remedy.contains("256 MiB"))));
    }

    /// Each line has a `spec`, and what `kubectl label --local -o json` made of it in 1.34.
    #[test]
    fn values_are_those_that_kubectl_reads() {
        let differences = include_str!("../../../../tests/oracle/kubectl.jsonl").lines().filter_map(|line| {
            let case: Json = serde_json::from_str(line).unwrap();
            let spec: String = case["yaml"].as_str().unwrap().split('\n').flat_map(|line| ["  ", line, "\n"]).collect();
            let read = Reader::default().read(&format!("spec:\n{spec}")).ok().map(|all| all[0]["spec"].clone());
            (read.as_ref() != Some(&case["kubectl"])).then(|| format!("{line}: {read:?}\n"))
        });
        let differences: String = differences.collect();
        assert!(differences.is_empty(), "{differences}");
    }
}
