//! URLs as messages show them.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Takes the login, the query and the fragment out of each URL in a text. A quote or colon that ends a URL stays.
pub fn without_credentials(text: &str) -> String {
    let urls = Regex::new(r#"://(?:[^/\s]*@)?([^?#\s]*)(?:[?#]\S*[^\s":])?"#).expect("it is valid");
    urls.replace_all(text, "://$1").into_owned()
}

/// Covers the login and the query of each URL with a login in a line of source, so that no column moves. References
/// such as `${var.user}` stay, since an error may point at one.
pub fn masked_in_source(line: &str) -> String {
    static URLS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"://([^/\s]*)@([^?\s"]*\??)([^\s"]*)"#).expect("it is valid"));
    static PARTS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{[\w.-]+\}|(.)").expect("it is valid"));
    let part = |part: &Captures| if part.get(1).is_some() { "*".to_owned() } else { part[0].to_owned() };
    let mask = |text: &str| PARTS.replace_all(text, part).into_owned();
    URLS.replace_all(line, |url: &Captures| format!("://{}@{}{}", mask(&url[1]), &url[2], mask(&url[3]))).into_owned()
}
