//! URLs as messages show them.

use regex::Regex;

/// Takes the login, the query and the fragment out of each URL in a text. A quote or colon that ends a URL stays.
pub fn without_credentials(text: &str) -> String {
    let urls = Regex::new(r#"://(?:[^/\s]*@)?([^?#\s]*)(?:[?#]\S*[^\s":])?"#).expect("it is valid");
    urls.replace_all(text, "://$1").into_owned()
}
