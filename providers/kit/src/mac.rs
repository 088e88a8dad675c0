//! Hardware addresses.

use kprov_contract::prelude::*;

/// The lower-case colon form of an address written with colons, hyphens, dots or nothing.
pub fn normalize_mac(text: &str) -> Result<String> {
    let trimmed = text.trim();
    let separator = trimmed.chars().find(|c| ":-.".contains(*c)).unwrap_or(':');
    let groups: Vec<_> = trimmed.split(separator).collect();
    let width = if separator == '.' { 4 } else { 2 };
    let even = groups.len() == 1 || groups.iter().all(|group| group.len() == width);
    let bytes = hex::decode(groups.concat()).unwrap_or_default();
    // Ethernet, EUI-64 and InfiniBand.
    ensure!(even && [6, 8, 20].contains(&bytes.len()), "{text:?} is not a MAC address such as \"52:54:00:a1:9c:ae\"");
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"))
}

/// An argument in its usual form, if it is known. Spelling it another way is no change.
pub fn plan<R>(draft: &mut Draft<R>, field: Field<R, String>) -> Result<Option<String>, Diagnostic> {
    let mac = draft.text(field).map(normalize_mac).transpose();
    let mac = mac.map_err(|error| draft.invalid(field, error.to_string()))?;
    if mac.is_some() && mac == draft.prior().and_then(|prior| normalize_mac(prior.text(field)?).ok()) {
        draft.keep_prior(field);
    }
    Ok(mac)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_has_one_form() {
        for text in ["52:54:00:A1:9c:AE", "52-54-00-a1-9C-ae", "5254.00a1.9cae", " 525400A19CAE\u{a0}"] {
            assert_eq!(normalize_mac(text).unwrap(), "52:54:00:a1:9c:ae");
        }
        for text in ["", "52:54:00:a1:9c", "52:54-00:a1:9c:ae", "5:254:00:a1:9c:ae", "52:54:00:a1:9c:ag", "5.254E+11"] {
            assert!(normalize_mac(text).is_err(), "{text}");
        }
    }
}
