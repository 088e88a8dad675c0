//! URLs as messages show them.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Takes the login, the query and the fragment out of each URL in a text. A quote or colon that ends a URL stays.
pub fn without_credentials(text: &str) -> String {
    let urls = Regex::new(r#"://(?:[^/\s]*@)?([^?#\s]*)(?:[?#]\S*[^\s":])?"#).expect("it is valid");
    urls.replace_all(text, "://$1").into_owned()
}

/// In a line of source where a URL has a login, covers each URL's login, query and fragment, so that no column moves.
/// References such as `${var.user}` stay, since an error may point at one.
pub fn masked_in_source(line: &str) -> String {
    static LOGINS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"://([^/\s]*)@").expect("it is valid"));
    static QUERIES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(://[^?#\s]*[?#])(\S*[^\s":])"#).expect("it is valid"));
    if !LOGINS.is_match(line) {
        return line.into();
    }
    let line = LOGINS.replace_all(line, |url: &Captures| format!("://{}@", masked(&url[1])));
    QUERIES.replace_all(&line, |url: &Captures| format!("{}{}", &url[1], masked(&url[2]))).into_owned()
}

fn masked(text: &str) -> String {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{[\w.-]+\}|(.)").expect("it is valid"));
    let part = |part: &Captures| if part.get(1).is_some() { "*".to_owned() } else { part[0].to_owned() };
    PARTS.replace_all(text, part).into_owned()
}
