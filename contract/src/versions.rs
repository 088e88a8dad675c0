//! Version constraints as Terraform writes them, such as `>= 1.2, ~> 1.4.0`.

use std::fmt;
use std::str::FromStr;

pub use semver::Version;

use crate::common::*;

/// In the order that a lock file lists those of one version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Operator {
    Above,
    From,
    Exactly,
    SameMinor,
    SameMajor,
    UpTo,
    Below,
    Not,
}

/// Longer signs come before their prefixes.
const SIGNS: [(&str, Operator); 7] = [
    (">=", Operator::From),
    ("<=", Operator::UpTo),
    ("~>", Operator::SameMinor),
    ("!=", Operator::Not),
    (">", Operator::Above),
    ("<", Operator::Below),
    ("=", Operator::Exactly),
];

/// All of them must hold. It prints in the one form that a lock file may have.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Constraints(BTreeSet<(Version, Operator)>);

/// A version that may lack its last numbers, and how many it has.
fn partial(text: &str) -> Option<(Version, usize)> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let count = numbers.split('.').count();
    Some((format!("{numbers}{}{rest}", ".0".repeat(3usize.checked_sub(count)?)).parse().ok()?, count))
}

/// A version as a registry or a mirror lists it.
pub fn parse(text: &str) -> Option<Version> {
    partial(text).map(|(version, _)| version)
}

impl FromStr for Constraints {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Constraints, Diagnostic> {
        Constraints::read(text, Operator::SameMajor)
    }
}

/// Those on a module, where `~> 3` allows version 4 too.
#[derive(Default)]
pub struct OnModule(pub Constraints);

impl FromStr for OnModule {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<OnModule, Diagnostic> {
        Constraints::read(text, Operator::From).map(OnModule)
    }
}

impl Constraints {
    /// `lone` is what `~>` means before a single number.
    fn read(text: &str, lone: Operator) -> Result<Constraints, Diagnostic> {
        let read = |part: &str| {
            let signed = SIGNS.iter().find_map(|(sign, operator)| Some((part.strip_prefix(sign)?, *operator)));
            let (version, operator) = signed.unwrap_or((part, Operator::Exactly));
            let (version, count) = partial(version.trim())?;
            Some(match (operator, count) {
                (Operator::SameMinor, 1) => (version, lone),
                (Operator::SameMinor, 2) => (version, Operator::SameMajor),
                _ => (version, operator),
            })
        };
        let parts = text.split(',').map(str::trim).filter(|_| !text.trim().is_empty());
        parts.map(read).collect::<Option<_>>().map(Constraints).ok_or_else(|| {
            let error = Diagnostic::error(format!("{text:?} is not a version constraint"));
            error.help("write one such as \"~> 1.2\", \">= 1.2, < 2.0\" or \"1.2.3\"")
        })
    }

    pub fn add(&mut self, more: Constraints) {
        self.0.extend(more.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A pre-release is allowed only where it is asked for exactly.
    pub fn allows(&self, version: &Version) -> bool {
        let holds = |(bound, operator): &(Version, Operator)| {
            let order = version.cmp_precedence(bound);
            match operator {
                Operator::Above => order.is_gt(),
                Operator::From => order.is_ge(),
                Operator::Exactly => order.is_eq(),
                Operator::SameMinor => order.is_ge() && (version.major, version.minor) == (bound.major, bound.minor),
                Operator::SameMajor => order.is_ge() && version.major == bound.major,
                Operator::UpTo => order.is_le(),
                Operator::Below => order.is_lt(),
                Operator::Not => order.is_ne(),
            }
        };
        let is_asked_for = || self.0.iter().any(|(_, operator)| *operator == Operator::Exactly);
        self.0.iter().all(holds) && (version.pre.is_empty() || is_asked_for())
    }
}

impl fmt::Display for Constraints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |(version, operator): &(Version, Operator)| match SIGNS.iter().find(|(_, it)| it == operator) {
            Some((_, Operator::Exactly)) => version.to_string(),
            Some((sign, _)) => format!("{sign} {version}"),
            None => format!(
                "~> {}",
                version.to_string().replacen(&format!(".{}.0", version.minor), &format!(".{}", version.minor), 1)
            ),
        };
        self.0.iter().map(text).format(", ").fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constraints_mean_and_print_what_they_do_in_opentofu() {
        for (written, printed, allowed, refused) in [
            ("", "", "0.0.1 9.0.0", "1.0.0-beta"),
            ("~> 1.2", "~> 1.2", "1.2.0 1.9.3", "1.1.9 2.0.0 1.3.0-rc1"),
            ("~>1.2.3", "~> 1.2.3", "1.2.3 1.2.9", "1.2.2 1.3.0"),
            ("~> 3", "~> 3.0", "3.0.0 3.9.0", "4.0.0"),
            ("< 2, >= 1.2, != 1.5.0, >=1.2.0", ">= 1.2.0, != 1.5.0, < 2.0.0", "1.2.0 1.6.0", "1.5.0 2.0.0"),
            ("= v1.0.0-beta", "1.0.0-beta", "1.0.0-beta", "1.0.0"),
            ("<= 1, > 0.9", "> 0.9.0, <= 1.0.0", "1.0.0", "0.9.0 1.0.1"),
        ] {
            let constraints: Constraints = written.parse().unwrap();
            let allows = |version: &str| constraints.allows(&version.parse().unwrap());
            assert_eq!(constraints.to_string(), printed);
            assert!(allowed.split(' ').all(allows) && !refused.split(' ').any(allows), "{written}");
        }
        for wrong in ["latest", "1.2.3.4", ">= 1 < 2", "1,", "^1.2", "=> 1", "1.x"] {
            assert!(wrong.parse::<Constraints>().is_err(), "{wrong}");
        }
    }
}
