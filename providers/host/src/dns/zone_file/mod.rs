//! A zone file that kprov shares with people: it touches only the records that it is asked to.

mod parse;

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt as _, fchown};

use kprov_contract::prelude::*;
use kprov_kit::atomic::{AtomicFile, found};
use kprov_kit::dns::data::{self, SetKey};
use tokio::task::spawn_blocking;

use super::objects::{Edit, Set, alias_conflict};

#[derive(Clone)]
pub struct ZoneFile {
    pub path: PathBuf,
    pub origin: String,
}

impl ZoneFile {
    pub async fn lookup(self, keys: BTreeSet<SetKey>) -> Result<HashMap<SetKey, Set>> {
        let what = format!("cannot read the zone file {}", self.path.display());
        let read = move || parse::entries(&found(fs::read(&self.path))?.unwrap_or_default(), &self.origin);
        let mut sets: HashMap<_, _> = keys.into_iter().map(|key| (key, Set::default())).collect();
        for entry in spawn_blocking(read).await?.context(what)? {
            if let Some(set) = sets.get_mut(&entry.key) {
                // Servers give a set the TTL of its first record.
                set.ttl = if set.values.is_empty() { entry.ttl } else { set.ttl };
                set.values.insert(entry.value);
            }
        }
        Ok(sets)
    }

    pub async fn apply(self, edits: Vec<Edit>) -> Result<()> {
        let what = format!("cannot update the zone file {}", self.path.display());
        spawn_blocking(move || self.rewrite(&edits)).await?.context(what)
    }

    fn rewrite(&self, edits: &[Edit]) -> Result<()> {
        let file = AtomicFile::new(std::path::absolute(&self.path)?);
        let parent = file.path.parent().unwrap_or(Path::new("/"));
        fs::create_dir_all(parent)?;
        // The file is about to be replaced, so it is the directory that other runs wait on.
        let directory = File::open(parent)?;
        directory.lock()?;

        let old = found(fs::metadata(&file.path))?;
        let text = found(fs::read(&file.path))?.unwrap_or_else(|| {
            let origin = &self.origin;
            format!("$ORIGIN {origin}\n$TTL 300\n@ IN SOA localhost. hostmaster.{origin} 0 3600 600 604800 5\n@ IN NS localhost.\n").into()
        });
        file.write(&edited(&text, &self.origin, edits)?, old.as_ref().map_or(0o666, |_| 0o600), |new| {
            if let Some(old) = &old {
                // Only root may give a file away; the group is what usually lets the server read it.
                let _ = fchown(new, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(new, None, Some(old.gid())));
                new.set_permissions(old.permissions())?;
            }
            new.sync_all()
        })?;
        Ok(directory.sync_all()?)
    }
}

/// The text with the edits made and the serial raised.
fn edited(text: &[u8], origin: &str, edits: &[Edit]) -> Result<Vec<u8>> {
    let (mut wanted, mut ttls) = (HashMap::new(), HashMap::new());
    for edit in edits {
        let (Edit::Add(key, value, _) | Edit::Remove(key, value)) = edit;
        wanted.insert((key, value), matches!(edit, Edit::Add(..)));
        if let Edit::Add(.., ttl) = edit {
            ttls.insert(key, *ttl);
        }
    }

    let entries = parse::entries(text, origin)?;
    let mut splices: Vec<(Range<usize>, String)> = Vec::new();
    let (mut kept, mut names) = (HashSet::new(), HashSet::new());
    let is_alias = |key: &SetKey| key.kind == "CNAME";
    let mut before: Option<(&str, u32)> = None;
    for entry in &entries {
        if wanted.get(&(&entry.key, &entry.value)) == Some(&false) {
            splices.push((entry.lines.clone(), String::new()));
            continue;
        }
        let (name, ttl) = (entry.key.name.as_str(), ttls.get(&entry.key).copied().unwrap_or(entry.ttl));
        // A record must not change because the one that it took its name or TTL from has gone.
        let (name_before, ttl_before) = before.unwrap_or((origin, 0));
        if (entry.inherits_name && name != name_before)
            || ttl != if entry.inherits_ttl { ttl_before } else { entry.ttl }
        {
            splices.push((entry.head.clone(), format!("{name} {ttl} IN ")));
        }
        if entry.key.kind == "SOA" {
            let number = |at: &Range<usize>| str::from_utf8(&text[at.clone()]).ok()?.parse::<u32>().ok();
            let serial = entry.fields.get(2).and_then(|at| Some((at, number(at)?)));
            let (at, serial) = serial.context("its SOA record has no serial number")?;
            splices.push((at.clone(), serial.wrapping_add(1).to_string()));
        }
        before = Some((name, ttl));
        kept.insert((&entry.key, &entry.value));
        names.insert((name, is_alias(&entry.key)));
    }

    let (mut out, mut copied) = (Vec::new(), 0);
    for (range, replacement) in splices {
        out.extend([&text[copied..range.start], replacement.as_bytes()].concat());
        copied = range.end;
    }
    out.extend(&text[copied..]);

    let newline = if text.windows(2).any(|pair| pair == b"\r\n") { "\r\n" } else { "\n" };
    for edit in edits {
        let Edit::Add(key, value, _) = edit else { continue };
        if !wanted[&(key, value)] || !kept.insert((key, value)) {
            continue;
        }
        names.insert((&key.name, is_alias(key)));
        if names.contains(&(&key.name, !is_alias(key))) {
            return alias_conflict(key);
        }
        if out.last().is_some_and(|last| *last != b'\n') {
            out.extend(newline.bytes());
        }
        let value = if key.kind == "TXT" { quoted(value) } else { value.clone() };
        out.extend(format!("{} {} IN {} {value}{newline}", key.name, ttls[key], key.kind).bytes());
    }
    Ok(out)
}

fn quoted(text: &str) -> String {
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(*byte)),
        b' '..=b'~' => char::from(*byte).into(),
        _ => format!("\\{byte:03}"),
    };
    data::strings(text).into_iter().map(|string| format!("\"{}\"", string.iter().map(escape).format(""))).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str, kind: &str) -> SetKey {
        SetKey { name: format!("{name}.k.test."), kind: kind.into() }
    }

    fn edit(text: &str, edits: &[Edit]) -> String {
        String::from_utf8(edited(text.as_bytes(), "k.test.", edits).unwrap()).unwrap()
    }

    #[test]
    fn other_lines_stay_as_they_are() {
        let text = "\u{feff}$TTL 1h\r\n@ SOA ns root ( ; a (comment\r\n 41 1 1 1 1 )\r\nWWW  A 10.0.0.1 ; ours\r\nmail MX 1 www";
        let edits = [Edit::Remove(key("www", "A"), "10.0.0.1".into()), Edit::Add(key("a", "A"), "10.0.0.2".into(), 5)];
        assert_eq!(
            edit(text, &edits),
            "\u{feff}$TTL 1h\r\n@ SOA ns root ( ; a (comment\r\n 42 1 1 1 1 )\r\nmail MX 1 www\r\na.k.test. 5 IN A 10.0.0.2\r\n"
        );
    }

    #[test]
    fn a_neighbour_keeps_the_name_and_ttl_that_it_inherited() {
        let text = "a 10 A 10.0.0.1\nb 20 A 10.0.0.2\n  TXT hello\n";
        let edits = [Edit::Remove(key("b", "A"), "10.0.0.2".into())];
        assert_eq!(edit(text, &edits), "a 10 A 10.0.0.1\nb.k.test. 20 IN TXT hello\n");
    }

    #[test]
    fn any_text_survives_and_no_input_panics() {
        let mut random = fastrand::Rng::with_seed(7);
        let pieces = ["\"", "\\", ";", "(", ")", "\n", " ", "é", "1", "256", "a", "$TTL ", " TXT ", " SOA ", "@", "\r"];
        for _ in 0..500 {
            let text: String = (0..random.usize(..200)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let edits = [Edit::Add(key("t", "TXT"), text.clone(), 1)];
            assert_eq!(parse::entries(edit("", &edits).as_bytes(), "k.test.").unwrap()[0].value, text);
            let _ = edited(&text.as_bytes()[..text.len().min(20)], "k.test.", &edits);
        }
    }

    #[test]
    fn a_broken_file_names_its_line() {
        let error = edited(b"a A 10.0.0.1\nb TXT \"open\n", "k.test.", &[]).unwrap_err();
        assert_eq!(format!("{error:#}"), "line 2: a quote is not closed");
    }
}
