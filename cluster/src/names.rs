//! Many names in few words.

/// Up to this many names are written out.
const FEW: usize = 8;
const SHORTEST_RUN: usize = 4;

/// The name around its last number, so that `w2` comes before `w10`.
pub fn natural(name: &str) -> (&str, &str, Option<u64>, &str) {
    let head = name.trim_end_matches(|c: char| !c.is_ascii_digit());
    let prefix = head.trim_end_matches(|c: char| c.is_ascii_digit());
    match head[prefix.len()..].parse() {
        Ok(number) => (prefix, &name[head.len()..], Some(number), name),
        Err(_) => (name, "", None, name),
    }
}

/// Whether `next` is `name` with its number one higher, as wide as before unless it must grow.
fn follows(name: &str, next: &str) -> bool {
    let (prefix, suffix, number, _) = natural(name);
    let width = name.len() - prefix.len() - suffix.len();
    number.and_then(|it| it.checked_add(1)).is_some_and(|number| next == format!("{prefix}{number:0width$}{suffix}"))
}

/// Names, and runs of them such as `w1 to w20`.
pub fn runs(mut names: Vec<&str>) -> Vec<String> {
    names.sort_by_cached_key(|name| natural(name));
    names.dedup();
    let are_many = names.len() > FEW;
    let words = |run: &[&str]| match run {
        [first, .., last] if are_many && run.len() >= SHORTEST_RUN => vec![format!("{first} to {last}")],
        _ => run.iter().map(ToString::to_string).collect(),
    };
    names.chunk_by(|name, next| follows(name, next)).flat_map(words).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_holds_only_the_names_that_were_given() {
        let list = |names: &str| runs(names.split(' ').collect()).join(", ");
        assert_eq!(list("w10 w2 w1 w3 w4"), "w1, w2, w3, w4, w10");
        assert_eq!(list("w10 w9 w8 w7 w5 w4 w3 w2 w1 cp"), "cp, w1 to w5, w7 to w10");
        assert_eq!(list("n08-a n09-a n10-a n11-a n12-b n1 n02 n3 n04"), "n1, n02, n3, n04, n08-a to n11-a, n12-b");
        assert_eq!(list("a b c d e f g 18446744073709551615 99999999999999999999").matches(", ").count(), 8);
    }
}
