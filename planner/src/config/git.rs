//! Module sources in git repositories.

use std::path::Path;

use kprov_lang::Diagnostic;

use super::sources::{split_directory, stays_inside};

/// One revision of a repository. No part of it can be mistaken for an option of git.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GitSource {
    pub url: String,
    /// A branch, tag or commit; by default, the repository's `HEAD`.
    pub revision: Option<String>,
    /// Fetch no history. The revision must then be a branch or a tag.
    pub shallow: bool,
}

impl GitSource {
    /// The repository and the module's directory in it, if `source` names one.
    pub(super) fn parse(source: &str) -> Result<Option<(GitSource, &Path)>, Diagnostic> {
        let invalid = |problem: &str| {
            Diagnostic::error(format!("invalid git source: {problem}"))
                .help("write \"git::https://HOST/REPOSITORY.git//DIRECTORY?ref=TAG\"")
        };
        let (address, query) = source.split_once('?').unwrap_or((source, ""));
        let forced = address.strip_prefix("git::");
        let (address, mut inside) = split_directory(forced.unwrap_or(address));
        let url = if let ["github.com" | "bitbucket.org", _, _, rest @ ..] =
            &address.splitn(4, '/').collect::<Vec<_>>()[..]
        {
            let repository = &address[..address.len() - rest.first().map_or(0, |rest| rest.len() + 1)];
            match rest.first().filter(|rest| !rest.is_empty()) {
                Some(_) if !inside.is_empty() => return Err(invalid("it names a directory twice")),
                Some(rest) => inside = rest,
                None => {}
            }
            format!("https://{}.git", repository.trim_end_matches(".git"))
        } else if forced.is_some() || address.starts_with("git@") {
            address.to_owned()
        } else {
            return Ok(None);
        };
        if !is_repository(&url) {
            return Err(invalid("it needs an https, http, ssh, git or file URL, USER@HOST:PATH, or an absolute path"));
        }
        let inside = Path::new(inside);
        if !stays_inside(inside) {
            return Err(invalid("the directory must be inside the repository"));
        }

        let mut source = GitSource { url, revision: None, shallow: false };
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("ref", revision)) => source.revision = Some(revision.replace("%2F", "/").replace("%2B", "+")),
                Some(("depth", depth)) if let Ok(depth) = depth.parse::<u32>() => source.shallow = depth > 0,
                _ => return Err(invalid("only `ref=REVISION` and `depth=NUMBER` may follow `?`")),
            }
        }
        if source.revision.as_deref().is_some_and(|revision| !is_word(revision)) {
            return Err(invalid("`ref` must be a branch, a tag or a commit"));
        }
        Ok(Some((source, inside)))
    }

    /// The `USER:PASSWORD@` or `TOKEN@` of an HTTP URL, which must not be shown.
    pub fn credentials(&self) -> Option<&str> {
        let rest = self.url.strip_prefix("https://").or_else(|| self.url.strip_prefix("http://"))?;
        rest.split('/').next()?.rfind('@').map(|at| &rest[..=at])
    }
}

impl std::fmt::Display for GitSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.url.replacen(self.credentials().unwrap_or_default(), "", 1))?;
        self.revision.iter().try_for_each(|revision| write!(f, " at {revision}"))
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('-') && !text.contains(|c: char| c.is_whitespace() || c.is_control())
}

fn is_repository(url: &str) -> bool {
    let is_login = |login: &str| login.split('@').all(is_word);
    match (url.split_once("://"), url.split_once(':')) {
        _ if url.starts_with('/') => true,
        (Some(("file", path)), _) => path.starts_with('/'),
        (Some(("https" | "http", rest)), _) => is_word(rest),
        (Some(("ssh" | "git", rest)), _) => rest.split('/').next().is_some_and(is_login),
        (None, Some((login, path))) => {
            login.contains('@') && is_login(login) && is_word(path) && !path.starts_with(':')
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::GitSource;

    #[test]
    fn sources_are_split_and_options_are_refused() {
        for (text, shown, inside) in [
            ("git::https://me:pw@git.test/a.git//b/c?ref=v1&depth=1", "https://git.test/a.git at v1", "b/c"),
            ("github.com/owner/name//b?ref=fix%2Fone", "https://github.com/owner/name.git at fix/one", "b"),
            ("github.com/owner/name.git/b/c", "https://github.com/owner/name.git", "b/c"),
            ("git@git.test:owner/name.git//b", "git@git.test:owner/name.git", "b"),
            ("git::file:///srv/name", "file:///srv/name", ""),
        ] {
            let (source, dir) = GitSource::parse(text).unwrap().unwrap();
            assert_eq!((source.to_string().as_str(), dir.to_str().unwrap()), (shown, inside));
        }
        assert!(GitSource::parse("hashicorp/consul/aws").unwrap().is_none());
        for text in [
            "git::--upload-pack=x",
            "git::ext::x",
            "git::ssh://-oProxyCommand=x/a",
            "git::me@-oProxyCommand=x:a",
            "git::https://git.test/a?ref=--orphan",
            "git::https://git.test/a?ref=",
            "git::https://git.test/a?sshkey=x",
            "git::https://git.test/a//../b",
            "git::https://git.test/a///etc",
        ] {
            assert!(GitSource::parse(text).is_err(), "{text}");
        }
    }
}
