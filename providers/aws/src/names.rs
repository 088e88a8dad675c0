//! The names and descriptions that AWS takes. What an object has already is not judged again.

use kprov_contract::dynamic::Draft;
use kprov_lang::Diagnostic;

/// What EC2 allows in a security group's name or description, beside letters and digits.
const PUNCTUATION: &str = " ._-:/()#,@[]+=&;{}!$*";

/// `rule` completes "use".
pub fn require(draft: &Draft, attribute: &str, holds: impl Fn(&str) -> bool, rule: &str) -> Result<(), Diagnostic> {
    let value = draft.get(attribute);
    if !draft.changes(attribute) || value.as_str().is_none_or(holds) {
        return Ok(());
    }
    Err(draft.invalid(attribute, format!("AWS refuses the {attribute} {value}")).help(format!("use {rule}")))
}

pub fn is_group_text(text: &str, longest: usize) -> bool {
    text.len() <= longest && text.chars().all(|c| c.is_ascii_alphanumeric() || PUNCTUATION.contains(c))
}

pub fn group_text_rule(longest: usize) -> String {
    format!("up to {longest} ASCII letters, digits, spaces and {}", PUNCTUATION.trim())
}

pub fn check_description(draft: &Draft) -> Result<(), Diagnostic> {
    require(draft, "description", |text| is_group_text(text, 255), &group_text_rule(255))
}
