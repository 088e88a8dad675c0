//! The names, descriptions and address ranges that AWS takes.

use kprov_contract::PartOf;
use kprov_contract::prelude::*;

/// What EC2 allows in a security group's name or description, beside letters and digits.
const PUNCTUATION: &str = " ._-:/()#,@[]+=&;{}!$*";

/// `rule` completes "use". What an object has already is not judged again.
pub fn require<R>(
    draft: &Draft<R>,
    name: Field<R, String>,
    holds: impl Fn(&str) -> bool,
    rule: &str,
) -> Result<(), Diagnostic> {
    let value = draft.value(name);
    if !draft.changes(name) || value.as_str().is_none_or(holds) {
        return Ok(());
    }
    Err(draft.invalid(name, format!("AWS refuses the {name} {value}")).help(format!("use {rule}")))
}

pub fn is_group_text(text: &str, longest: usize) -> bool {
    text.len() <= longest && text.chars().all(|c| c.is_ascii_alphanumeric() || PUNCTUATION.contains(c))
}

pub fn group_text_rule(longest: usize) -> String {
    format!("up to {longest} ASCII letters, digits, spaces and {}", PUNCTUATION.trim())
}

pub fn check_description<R>(draft: &Draft<R>, description: Field<R, String>) -> Result<(), Diagnostic> {
    require(draft, description, |text| is_group_text(text, 255), &group_text_rule(255))
}

/// AWS would store a range with its host bits cleared, and it would then differ for ever.
pub fn check_ranges<R, V>(draft: &Draft<R>, at: Field<impl PartOf<R>, V>, ranges: &Value) -> Result<(), Diagnostic> {
    for text in ranges.items().iter().chain([ranges]).filter_map(Value::as_str).filter(|text| !text.is_empty()) {
        let help = match text.parse::<ipnet::IpNet>() {
            Ok(range) if range.trunc().to_string() == text => continue,
            Ok(range) => format!("write \"{}\"", range.trunc()),
            Err(_) => "write it like \"10.0.0.0/16\", or \"10.0.0.5/32\" for one address".into(),
        };
        return Err(draft.invalid(at, format!("{text:?} is not an address range")).help(help));
    }
    Ok(())
}
