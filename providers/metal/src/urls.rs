//! URLs as messages show them.

/// Takes the login and the query out of each URL in a text.
pub fn without_credentials(text: &str) -> String {
    let public = |word: &str| {
        let (scheme, rest) = word.split_once("://")?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let place = format!("{scheme}://{}{path}", authority.rsplit('@').next()?);
        place.split('?').next().map(str::to_owned)
    };
    text.split(' ').map(|word| public(word).unwrap_or_else(|| word.to_owned())).collect::<Vec<_>>().join(" ")
}
