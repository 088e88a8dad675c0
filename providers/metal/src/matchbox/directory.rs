//! matchbox's data directory.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use kprov_contract::prelude::*;
use kprov_kit::atomic::{AtomicFile, found};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use tokio::sync::Mutex;

use super::matching;
use super::messages::{Group, Labels, Profile, nullable};
use super::store::{Damaged, Kind, Store, Unreadable, check_name};

#[derive(Clone)]
pub struct Directory {
    root: PathBuf,
    location: String,
    writing: Arc<Mutex<()>>,
}

/// On disk a group's metadata is inline.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct GroupFile {
    id: String,
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    name: String,
    profile: String,
    #[serde(skip_serializing_if = "Labels::is_empty", deserialize_with = "nullable")]
    selector: Labels,
    #[serde(skip_serializing_if = "Map::is_empty", deserialize_with = "nullable")]
    metadata: Map<String, Json>,
    #[serde(flatten)]
    unknown: Map<String, Json>,
}

impl GroupFile {
    /// A group that lost its selector would leave its machine to other groups, and claim everyone else's.
    fn check(&self) -> Result<()> {
        if self.selector.is_empty() {
            if let Some((key, _)) = self.unknown.iter().find(|(key, it)| it.is_object() || matching::is_mac_key(key)) {
                bail!(Damaged(format!("it has the unknown field {key:?}, and no \"selector\"")));
            }
            let is_blank = self.profile.is_empty() && self.metadata.is_empty();
            ensure!(!is_blank, Damaged("it has no \"profile\" and no \"selector\"".into()));
        }
        Ok(())
    }
}

/// Turns confirmed absence into `None`. A link that leads nowhere, as to a volume that is not mounted, is a failure.
fn absent_or<T>(path: &Path, mut result: io::Result<T>) -> Result<Option<T>> {
    if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        let Some(link) = path.ancestors().find(|part| part.is_symlink() && !part.exists()) else { return Ok(None) };
        result = Err(io::Error::other(format!("the link {} leads nowhere", link.display())));
    }
    result.map(Some).with_context(|| Unreadable(path.to_owned()))
}

fn is_visible(relative: &str) -> bool {
    let visible = |part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
    Path::new(relative).components().all(visible)
}

/// Resolves `relative` to a regular file under `root`. It refuses hidden names, and links that lead out.
pub fn confine(root: &Path, relative: &str) -> io::Result<PathBuf> {
    let refused = || io::Error::new(io::ErrorKind::PermissionDenied, "it is hidden, or outside the directory");
    if !is_visible(relative) {
        return Err(refused());
    }
    let path = root.join(relative).canonicalize()?;
    if !path.starts_with(root.canonicalize()?) {
        return Err(refused());
    }
    if fs::metadata(&path)?.is_file() { Ok(path) } else { Err(io::Error::other("it is not a regular file")) }
}

impl Directory {
    pub fn new(base: &Path, path: impl AsRef<Path>) -> Directory {
        Directory { root: base.join(&path), location: path.as_ref().display().to_string(), writing: Arc::default() }
    }

    /// Fails if one cannot be read.
    pub async fn profiles(&self) -> Result<Vec<Profile>> {
        self.blocking(|dir| dir.list(Kind::Profile, Directory::read_profile)).await
    }

    pub fn folder(&self, kind: Kind) -> PathBuf {
        self.place(kind, "").0
    }

    /// The name of the group or profile that a file holds. Hidden files are editors' and writers' own.
    pub fn name_in(file: &str) -> Option<&str> {
        file.strip_suffix(".json").filter(|_| !file.starts_with('.'))
    }

    /// The names of the groups or of the profiles.
    pub fn names(&self, kind: Kind) -> Result<Vec<String>> {
        let (folder, mut names) = (self.folder(kind), Vec::new());
        let files = fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        for file in absent_or::<Vec<_>>(&folder, files)?.unwrap_or_default() {
            if let Some(name) = Directory::name_in(&file.to_string_lossy()) {
                let is_text = file.to_str().is_some();
                ensure!(is_text, "the name of {} is not UTF-8; rename it", folder.join(&file).display());
                names.push(name.to_owned());
            }
        }
        names.sort();
        Ok(names)
    }

    /// Adds its file to the report of a damaged object.
    pub fn blame(&self, kind: Kind, name: &str, error: anyhow::Error) -> anyhow::Error {
        let (folder, file) = self.place(kind, name);
        if error.is::<Damaged>() { error.context(Unreadable(folder.join(file))) } else { error }
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Result<T> {
        let dir = self.clone();
        tokio::task::spawn_blocking(move || work(&dir)).await?
    }

    /// The object's folder, and its file's name there.
    fn place(&self, kind: Kind, name: &str) -> (PathBuf, String) {
        let (folder, suffix) = match kind {
            Kind::Group => ("groups", ".json"),
            Kind::Profile => ("profiles", ".json"),
            Kind::Ignition => ("ignition", ""),
            Kind::Generic => ("generic", ""),
        };
        (self.root.join(folder), format!("{name}{suffix}"))
    }

    fn read(&self, kind: Kind, name: &str) -> Result<Option<Vec<u8>>> {
        let (folder, file) = self.place(kind, name);
        ensure!(is_visible(&file), "the {kind} {name} would be hidden, or outside the directory");
        absent_or(&folder.join(&file), confine(&folder, &file).and_then(fs::read))
    }

    fn read_json<T: DeserializeOwned>(&self, kind: Kind, id: &str) -> Result<Option<T>> {
        let Some(bytes) = self.read(kind, id)? else { return Ok(None) };
        let json = kprov_lang::decode(&bytes);
        ensure!(!json.damaged, Damaged("it is not UTF-8".into()));
        Ok(Some(serde_json::from_str(&json.text).map_err(|error| Damaged(error.to_string()))?))
    }

    pub fn read_profile(&self, id: &str) -> Result<Option<Profile>> {
        self.read_json(Kind::Profile, id)
    }

    pub fn read_group(&self, id: &str) -> Result<Option<Group>> {
        let Some(file) = self.read_json::<GroupFile>(Kind::Group, id)? else { return Ok(None) };
        file.check()?;
        let selector = matching::normalize(file.selector).map_err(|error| Damaged(error.to_string()))?;
        let metadata = if file.metadata.is_empty() { Vec::new() } else { serde_json::to_vec(&file.metadata)? };
        Ok(Some(Group { id: file.id, name: file.name, profile: file.profile, selector, metadata }))
    }

    fn list<T>(&self, kind: Kind, read: impl Fn(&Self, &str) -> Result<Option<T>>) -> Result<Vec<T>> {
        let read = |name: &String| read(self, name).map_err(|error| self.blame(kind, name, error)).transpose();
        self.names(kind)?.iter().filter_map(read).collect()
    }

    async fn write(&self, kind: Kind, name: &str, content: Vec<u8>) -> Result<()> {
        check_name(name)?;
        let (folder, file) = self.place(kind, name);
        let turn = self.writing.clone().lock_owned().await;
        self.blocking(move |_| {
            let _turn = turn;
            // Links are not followed: one could lead out of the directory.
            let file = AtomicFile { path: folder.join(file) };
            fs::create_dir_all(&folder)
                .and_then(|()| file.write(&content, 0o644, File::sync_all))
                .with_context(|| format!("cannot write {}", file.path.display()))
        })
        .await
    }
}

fn pretty(object: &impl Serialize) -> Result<Vec<u8>> {
    Ok((serde_json::to_string_pretty(object)? + "\n").into_bytes())
}

#[async_trait]
impl Store for Directory {
    fn location(&self) -> &str {
        &self.location
    }

    async fn group(&self, id: &str) -> Result<Option<Group>> {
        let id = id.to_owned();
        self.blocking(move |dir| dir.read_group(&id)).await
    }

    async fn groups(&self) -> Result<Vec<Group>> {
        self.blocking(|dir| dir.list(Kind::Group, Directory::read_group)).await
    }

    async fn put_group(&self, group: Group) -> Result<()> {
        ensure!(!group.profile.is_empty(), "a group needs a profile");
        let metadata = group.metadata().context("a group's metadata must be a JSON object")?;
        let Group { id, name, profile, selector, .. } = group;
        let (selector, unknown) = (matching::normalize(selector)?, Map::new());
        let file = GroupFile { id, name, profile, selector, metadata, unknown };
        self.write(Kind::Group, &file.id, pretty(&file)?).await
    }

    async fn profile(&self, id: &str) -> Result<Option<Profile>> {
        let id = id.to_owned();
        self.blocking(move |dir| dir.read_profile(&id)).await
    }

    async fn put_profile(&self, profile: Profile) -> Result<()> {
        self.write(Kind::Profile, &profile.id, pretty(&profile)?).await
    }

    async fn config(&self, kind: Kind, name: &str) -> Result<Option<Vec<u8>>> {
        let name = name.to_owned();
        self.blocking(move |dir| dir.read(kind, &name)).await
    }

    async fn put_config(&self, kind: Kind, name: &str, config: Vec<u8>) -> Result<()> {
        self.write(kind, name, config).await
    }

    async fn delete(&self, kind: Kind, name: &str) -> Result<()> {
        check_name(name)?;
        let (folder, file) = self.place(kind, name);
        let path = folder.join(file);
        found(tokio::fs::remove_file(&path).await).with_context(|| format!("cannot delete {}", path.display()))?;
        Ok(())
    }
}
