//! Turns Butane's conveniences into plain Ignition: inline and local contents, trees, mount units.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value as Json, json};

use super::data_url;
use super::merge::merge;
use super::report::snake_case;
use super::spec::{CONFIG, Record, Shape};

/// How much one config and its snippets may embed, which in base64 is as long as a string may be.
const LOCAL_BYTES: usize = 48 << 20;
/// What each entry of a tree counts besides its contents.
const ENTRY_BYTES: usize = 256;

pub fn expand(config: &mut Json, files: &Files) -> Result<()> {
    embed(config, CONFIG, "", files)?;
    let Some(storage) = config.get_mut("storage").and_then(Json::as_object_mut) else { return Ok(()) };

    let entries = ["files", "directories", "links"].into_iter().filter_map(|list| storage.get(list)?.as_array());
    let declared = entries.flatten().filter_map(|entry| entry["path"].as_str().map(str::to_owned)).collect();
    let (mut nodes, mut units) = (Nodes { declared, ..Nodes::default() }, Vec::new());
    for (index, tree) in storage.remove("trees").iter().filter_map(Json::as_array).flatten().enumerate() {
        let place = || format!("storage.trees[{index}]");
        let local = tree["local"].as_str().context("`local` is required").with_context(place)?;
        let path: PathBuf = Path::new(tree["path"].as_str().unwrap_or("/")).components().collect();
        files.locate(local).and_then(|dir| nodes.add_tree(files, tree, &dir, &path)).with_context(place)?;
    }
    let luks = storage.get("luks").cloned().unwrap_or_default();
    let filesystems = storage.get_mut("filesystems").and_then(Json::as_array_mut).into_iter().flatten();
    for (index, filesystem) in filesystems.enumerate() {
        if filesystem.as_object_mut().and_then(|fields| fields.remove("withMountUnit")) == Some(json!(true)) {
            units.push(mount_unit(filesystem, &luks).with_context(|| format!("storage.filesystems[{index}]"))?);
        }
    }

    // What the config says outright overrides what is generated.
    let mut generated = json!({});
    for (section, name, entries) in [
        ("storage", "files", nodes.files),
        ("storage", "directories", nodes.directories),
        ("storage", "links", nodes.links),
        ("systemd", "units", units),
    ] {
        if !entries.is_empty() {
            generated[section][name] = entries.into();
        }
    }
    merge(&mut generated, vec![config.take()], CONFIG);
    *config = generated;
    Ok(())
}

/// The local files of one config and its snippets.
pub struct Files<'a> {
    /// Where `local` paths start from.
    pub dir: Option<&'a Path>,
    pub spent: Cell<usize>,
}

impl Files<'_> {
    fn spend(&self, bytes: usize, path: &Path) -> Result<()> {
        self.spent.set(self.spent.get() + bytes);
        let (within, path, most) = (self.spent.get() <= LOCAL_BYTES, path.display(), LOCAL_BYTES >> 20);
        let remedy = "serve large files, and give their URLs as `source`";
        ensure!(within, "{path} takes the local files past the limit of {most} MiB; {remedy}");
        Ok(())
    }

    fn load(&self, path: &Path) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = fs::File::open(path).and_then(|file| file.take(LOCAL_BYTES as u64 + 1).read_to_end(&mut bytes));
        self.spend(read.with_context(|| format!("cannot read {}", path.display()))?, path).map(|()| bytes)
    }

    fn locate(&self, local: &str) -> Result<PathBuf> {
        let dir = self.dir.context("local files need the argument `files_dir`")?;
        let mut inside = PathBuf::new();
        for part in Path::new(local).components() {
            match part {
                Component::Normal(name) => inside.push(name),
                Component::ParentDir => ensure!(inside.pop(), "a local path must stay inside `files_dir`"),
                _ => {}
            }
        }
        Ok(dir.join(inside))
    }

    fn read(&self, local: &Json) -> Result<Vec<u8>> {
        self.load(&self.locate(local.as_str().unwrap_or_default())?)
    }

    fn read_text(&self, local: &Json) -> Result<String> {
        let text = String::from_utf8(self.read(local)?).context("the local file is not UTF-8")?;
        Ok(kprov_lang::decode(&text).text.replace("\r\n", "\n"))
    }
}

fn embed(json: &mut Json, record: &Record, place: &str, files: &Files) -> Result<()> {
    let Some(object) = json.as_object_mut() else { return Ok(()) };
    embed_own(object, files).with_context(|| place.trim_start_matches('.').to_owned())?;
    for field in record.fields.iter().filter(|field| !field.sugar) {
        let place = format!("{place}.{}", snake_case(field.name));
        match (field.shape, object.get_mut(field.name)) {
            (Shape::Object(inner), Some(value)) => embed(value, inner, &place, files)?,
            (Shape::List(inner), Some(Json::Array(entries))) => {
                for (index, entry) in entries.iter_mut().enumerate() {
                    embed(entry, inner, &format!("{place}[{index}]"), files)?;
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn embed_own(object: &mut Map<String, Json>, files: &Files) -> Result<()> {
    let contents = match (object.remove("inline"), object.remove("local"), object.contains_key("source")) {
        (None, None, _) => None,
        (Some(Json::String(text)), None, false) => Some(text.into_bytes()),
        (None, Some(local), false) => Some(files.read(&local)?),
        _ => bail!("only one of `source`, `inline` and `local` may be set"),
    };
    if let Some(bytes) = contents {
        object.insert("source".into(), data_url::encode(&bytes).into());
        // Stated, so that the compression of a config that this one overrides is not inherited.
        object.entry("compression").or_insert(json!(""));
    }
    if let Some(local) = object.remove("contentsLocal") {
        ensure!(!object.contains_key("contents"), "only one of `contents` and `contents_local` may be set");
        object.insert("contents".into(), files.read_text(&local)?.into());
    }
    for local in object.remove("sshAuthorizedKeysLocal").iter().filter_map(Json::as_array).flatten() {
        let text = files.read_text(local)?;
        if let Json::Array(keys) = object.entry("sshAuthorizedKeys").or_insert(json!([])) {
            keys.extend(text.lines().filter(|line| !line.trim().is_empty()).map(Json::from));
        }
    }
    Ok(())
}

#[derive(Default)]
struct Nodes {
    /// The paths that have entries of their own.
    declared: HashSet<String>,
    files: Vec<Json>,
    directories: Vec<Json>,
    links: Vec<Json>,
}

impl Nodes {
    fn add_tree(&mut self, files: &Files, tree: &Json, dir: &Path, destination: &Path) -> Result<()> {
        let listing = fs::read_dir(dir).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut entries = listing.with_context(|| format!("cannot list {}", dir.display()))?;
        entries.sort_by_key(fs::DirEntry::file_name);
        if ["dirMode", "user", "group"].iter().any(|option| !tree[option].is_null()) {
            let mode = tree["dirMode"].as_i64().unwrap_or(0o755);
            self.directories.push(self.place(tree, destination, json!({ "mode": mode }))?);
        }
        for entry in entries {
            let (source, target, metadata) = (entry.path(), destination.join(entry.file_name()), entry.metadata()?);
            files.spend(ENTRY_BYTES, &source)?;
            if metadata.is_dir() {
                self.add_tree(files, tree, &source, &target)?;
            } else if metadata.is_symlink() {
                let link = json!({ "target": fs::read_link(&source)?.to_string_lossy() });
                self.links.push(self.place(tree, &target, link)?);
            } else {
                ensure!(metadata.is_file(), "{} is not a file, directory or link", source.display());
                let usual = if metadata.permissions().mode() & 0o111 == 0 { 0o644 } else { 0o755 };
                let contents = json!({ "source": data_url::encode(&files.load(&source)?), "compression": "" });
                let file = json!({ "mode": tree["fileMode"].as_i64().unwrap_or(usual), "contents": contents });
                self.files.push(self.place(tree, &target, file)?);
            }
        }
        Ok(())
    }

    /// Gives a node its path and, unless it has an entry of its own, the tree's owners.
    fn place(&self, tree: &Json, path: &Path, mut node: Json) -> Result<Json> {
        let path = path.to_str().with_context(|| format!("the name {} is not UTF-8", path.display()))?;
        node["path"] = path.into();
        for owner in ["user", "group"] {
            if !tree[owner].is_null() && !self.declared.contains(path) {
                node[owner] = tree[owner].clone();
            }
        }
        Ok(node)
    }
}

fn mount_unit(filesystem: &Json, luks: &Json) -> Result<Json> {
    let field = |name| filesystem[name].as_str().with_context(|| format!("`with_mount_unit` needs `{name}`"));
    let (device, format) = (field("device")?, field("format")?);
    let remote = luks.as_array().into_iter().flatten().any(|volume| {
        let name = volume["name"].as_str().unwrap_or_default();
        let holds = [format!("/dev/mapper/{name}"), format!("/dev/disk/by-id/dm-name-{name}")].contains(&device.into());
        holds && !volume["clevis"]["tang"].is_null()
    });
    let given = filesystem["mountOptions"].as_array().into_iter().flatten().filter_map(Json::as_str);
    let options: Vec<_> = given.chain(remote.then_some("_netdev")).collect();
    let setting = |name: &str, value: &str| {
        ensure!(!value.contains(char::is_control), "a mount unit cannot hold control characters");
        Ok(if value.is_empty() { String::new() } else { format!("{name}={}\n", value.replace('%', "%%")) })
    };
    let what = setting("What", device)? + &setting("Options", &options.join(","))?;

    let (name, contents) = if format == "swap" {
        (format!("{}.swap", escape(device)), format!("[Swap]\n{what}\n[Install]\nRequiredBy=swap.target\n"))
    } else {
        let path = field("path")?;
        let fsck = format!("systemd-fsck@{}.service", escape(device));
        let mount = setting("Where", path)? + &what + &setting("Type", format)?;
        let target = if remote { "remote-fs" } else { "local-fs" };
        let unit = format!("[Unit]\nRequires={fsck}\nAfter={fsck}\n");
        let contents = format!("{unit}\n[Mount]\n{mount}\n[Install]\nRequiredBy={target}.target\n");
        (format!("{}.mount", escape(path)), contents)
    };
    Ok(json!({ "name": name, "enabled": true, "contents": contents }))
}

/// A path as systemd spells it in a unit's name.
fn escape(path: &str) -> String {
    let spell = |(index, byte): (usize, u8)| match byte {
        b'/' => "-".to_owned(),
        b'.' if index > 0 => ".".to_owned(),
        b'_' | b':' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    if path == "/" { "-".to_owned() } else { path.trim_matches('/').bytes().enumerate().map(spell).collect() }
}
