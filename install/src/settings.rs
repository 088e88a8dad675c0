//! What kprov takes from Terraform's CLI configuration: where plugins come from, their cache, and registries' tokens.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use kprov_contract::plugin::{DEFAULT_HOST, Source, registry_host};
use kprov_kit::atomic::found;
use kprov_lang::{Block, Body, Diagnostic, Environment, Expr, LocalFiles, Value};
use reqwest::Url;

#[derive(Clone, derive_more::Display)]
pub enum Method {
    #[display("its registry")]
    Direct,
    #[display("the mirror in {}", _0.display())]
    Filesystem(PathBuf),
    #[display("the mirror at {}", kprov_kit::urls::without_credentials(_0.as_str()))]
    Network(Url),
    /// One that kprov doesn't have. It is an error only for the plugins that it would serve.
    #[display("`{_0}`")]
    Other(String),
}

struct Rule {
    method: Method,
    include: Vec<String>,
    exclude: Vec<String>,
}

#[derive(Default)]
pub struct Settings {
    /// Those of `provider_installation`, if there is such a block.
    rules: Option<Vec<Rule>>,
    /// Where plugins are looked for otherwise.
    implied: Vec<PathBuf>,
    pub(crate) cache: Option<PathBuf>,
    tokens: BTreeMap<String, String>,
    /// By host, what stands in for its answer to service discovery.
    pub(crate) services: BTreeMap<String, BTreeMap<String, String>>,
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Whether a pattern such as `example.com/*/*` or `hashicorp/*` covers a source.
fn covers(pattern: &str, source: &Source) -> bool {
    let parts: Vec<_> = pattern.split('/').collect();
    let parts = if parts.len() == 2 { [&[DEFAULT_HOST], &parts[..]].concat() } else { parts };
    let own = [&source.host, &source.namespace, &source.name];
    parts.len() == 3 && parts.iter().zip(own).all(|(part, own)| *part == "*" || part.eq_ignore_ascii_case(own))
}

/// A value in which `${NAME}` stands for a variable of the environment.
fn evaluate(expr: &Expr) -> Result<Value, Diagnostic> {
    let bound: Vec<_> =
        expr.references().iter().map(|name| env::var(&*name.names[0]).unwrap_or_default().into()).collect();
    expr.evaluate(
        &bound,
        &Environment::new(std::sync::Arc::new(LocalFiles { root: ".".into() }), ".".into(), Default::default()),
    )
}

fn argument(body: &Body, name: &str) -> Result<Value, Diagnostic> {
    body.attributes.iter().find(|it| &*it.name == name).map_or(Ok(Value::null()), |it| evaluate(&it.expr))
}

/// A path in which `$NAME` stands for a variable of the environment.
fn expanded(path: &str) -> PathBuf {
    let mut parts = path.split('$');
    let start = parts.next().unwrap_or_default().to_owned();
    let add = |text: String, part: &str| {
        let (name, rest) =
            part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()));
        text + &env::var(name).unwrap_or_default() + rest
    };
    parts.fold(start, add).into()
}

fn rule(block: &Block) -> Result<Rule, Diagnostic> {
    let text = |name: &str| {
        let text = argument(&block.body, name)?.as_str().map(str::to_owned);
        text.ok_or_else(|| {
            Diagnostic::error(format!("`{}` needs `{name}`", block.kind))
                .at(&block.span)
                .help(format!("add `{name} = \"…\"`"))
        })
    };
    let patterns = |name| {
        argument(&block.body, name).map(|all| all.items().iter().filter_map(Value::as_str).map(str::to_owned).collect())
    };
    let method = match &*block.kind {
        "direct" => Method::Direct,
        "filesystem_mirror" => Method::Filesystem(text("path")?.into()),
        "network_mirror" => {
            let url = Url::parse(&format!("{}/", text("url")?.trim_end_matches('/')))
                .ok()
                .filter(|url| url.scheme() == "https");
            Method::Network(url.ok_or_else(|| {
                Diagnostic::error("a network mirror needs an https URL").at(&block.span).help("correct `url`")
            })?)
        }
        other => Method::Other(other.into()),
    };
    Ok(Rule { method, include: patterns("include")?, exclude: patterns("exclude")? })
}

impl Settings {
    /// From the files and variables that OpenTofu and Terraform read.
    pub fn load() -> Result<Settings> {
        let home = env::home_dir().unwrap_or_default();
        let (own, mut settings) = (home.join(".terraform.d"), Settings::default());
        let config = variable("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("opentofu");
        if let Some(path) = variable("TF_CLI_CONFIG_FILE") {
            settings.add(&path).with_context(|| format!("cannot use TF_CLI_CONFIG_FILE, {}", path.display()))?;
        } else {
            let main = [home.join(".tofurc"), config.join("tofurc"), home.join(".terraformrc")]
                .into_iter()
                .find(|path| path.exists());
            let listed =
                [&own, &config].into_iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
            let mut others: Vec<_> = listed
                .filter(|path| [".tfrc", ".tfrc.json"].iter().any(|end| path.to_string_lossy().ends_with(end)))
                .collect();
            others.sort();
            main.into_iter().chain(others).try_for_each(|path| settings.add(&path))?;
        }
        settings.cache = variable("TF_PLUGIN_CACHE_DIR").or(settings.cache);
        let data = variable("XDG_DATA_HOME").unwrap_or(home.join(".local/share"));
        let implied = ["terraform.d".into(), own, data.join("opentofu"), data.join("terraform")];
        Ok(Settings { implied: implied.map(|dir| dir.join("plugins")).into(), ..settings })
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let name = path.display().to_string();
        let Some(bytes) = found(std::fs::read(path)).with_context(|| format!("cannot read {name}"))? else {
            bail!("there is no such file")
        };
        if name.ends_with(".json") {
            // The parser's own message could quote a token.
            let json = Value::from_json_str(&kprov_lang::decode(&bytes).text)
                .ok()
                .with_context(|| format!("{name} is not JSON"))?;
            let unread =
                ["provider_installation", "host", "plugin_cache_dir"].into_iter().find(|key| !json.attr(key).is_null());
            if let Some(key) = unread {
                bail!(
                    "{name} has `{key}`, and kprov reads only `credentials` from JSON; move it to a file in Terraform's own syntax"
                );
            }
            json.attr("credentials").entries().iter().for_each(|(host, it)| self.add_token(host, it.attr("token")));
            return Ok(());
        }
        // It may hold tokens, so no error quotes it.
        self.add_body(&name, &bytes).map_err(|error| error.without_source(|_| true).into())
    }

    fn add_token(&mut self, host: &str, token: &Value) {
        self.tokens.extend(registry_host(host).zip(token.as_str().map(str::to_owned)));
    }

    fn add_body(&mut self, name: &str, bytes: &[u8]) -> Result<(), Diagnostic> {
        let body = kprov_lang::parse_file(name, bytes).map_err(|error| match kprov_lang::decode(bytes).text.contains("dev_overrides") {
            true => error.help("kprov runs only locked plugins, so it has no `dev_overrides`: point TF_CLI_CONFIG_FILE at a file without them"),
            false => error,
        })?;
        self.cache = argument(&body, "plugin_cache_dir")?.as_str().map(expanded).or(self.cache.take());
        for block in &body.blocks {
            match (&*block.kind, &block.labels[..]) {
                ("credentials", [host]) => self.add_token(host, &argument(&block.body, "token")?),
                ("host", [host]) => {
                    let services = argument(&block.body, "services")?;
                    let urls = services
                        .entries()
                        .iter()
                        .filter_map(|(name, url)| Some((name.to_string(), url.as_str()?.to_owned())));
                    self.services.extend(registry_host(host).map(|host| (host, urls.collect())));
                }
                ("provider_installation", _) => {
                    self.rules = Some(block.body.blocks.iter().map(rule).collect::<Result<_, _>>()?)
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes plugins from these folders and nowhere else, as `-plugin-dir` asks.
    pub fn only_from(&mut self, folders: &[PathBuf]) {
        let rule = |folder: &PathBuf| Rule {
            method: Method::Filesystem(folder.clone()),
            include: Vec::new(),
            exclude: Vec::new(),
        };
        (self.rules, self.cache) = (Some(folders.iter().map(rule).collect()), None);
    }

    /// Where a plugin may come from, in order.
    pub(crate) fn methods(&self, source: &Source) -> Vec<Method> {
        let Some(rules) = &self.rules else {
            let local: Vec<_> = self
                .implied
                .iter()
                .filter(|dir| dir.join(source.to_string()).is_dir())
                .cloned()
                .map(Method::Filesystem)
                .collect();
            return if local.is_empty() { vec![Method::Direct] } else { local };
        };
        let any = |patterns: &[String]| patterns.iter().any(|pattern| covers(pattern, source));
        let serving =
            rules.iter().filter(|rule| (rule.include.is_empty() || any(&rule.include)) && !any(&rule.exclude));
        serving.map(|rule| rule.method.clone()).collect()
    }

    pub(crate) fn token(&self, host: &str) -> Option<String> {
        let names = [host.replace('.', "_").replace('-', "__"), host.replace('.', "_"), host.into()];
        let given =
            names.iter().find_map(|name| env::var(format!("TF_TOKEN_{name}")).ok().filter(|token| !token.is_empty()));
        given.or_else(|| self.tokens.get(host).cloned()).map(|token| token.trim().into())
    }
}
