//! `random_password`: a secret string drawn from classes of characters.

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Role, Schema};
use kprov_kit::attrs::{Attrs, whole_number};
use kprov_lang::{Diagnostic, Type, Value};
use openssl::rand::rand_bytes;

const LONGEST: i64 = 65_536;

/// Each class's switch, minimum and characters.
const CLASSES: [(&str, &str, &str); 4] = [
    ("upper", "min_upper", "ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
    ("lower", "min_lower", "abcdefghijklmnopqrstuvwxyz"),
    ("numeric", "min_numeric", "0123456789"),
    ("special", "min_special", "!@#$%&*()-_=+[]{}<>:?"),
];

pub struct RandomPassword;

#[async_trait]
impl Resource for RandomPassword {
    fn schema(&self) -> Schema {
        let switch = |name, doc| Attr::optional(name, Type::Bool, doc).default(true);
        let least = |name, doc| Attr::optional(name, Type::Number, doc).default(0);
        let arguments = [
            Attr::required("length", Type::Number, "How many characters to draw, up to 65,536."),
            Attr::optional("keepers", Type::map(Type::String), "Values whose change draws a new password."),
            switch("upper", "Whether to use capital letters."),
            switch("lower", "Whether to use small letters."),
            Attr::optional("numeric", Type::Bool, "Whether to use digits. True by default.").or_computed(),
            Attr::optional("number", Type::Bool, "An older name for `numeric`.").or_computed(),
            switch("special", "Whether to use `!@#$%&*()-_=+[]{}<>:?`."),
            Attr::optional("override_special", Type::String, "Other characters for `special` to use."),
            least("min_upper", "The fewest capital letters."),
            least("min_lower", "The fewest small letters."),
            least("min_numeric", "The fewest digits."),
            least("min_special", "The fewest special characters."),
        ];
        let results = [
            Attr::computed("result", Type::String, "The password.").sensitive(),
            Attr::computed("bcrypt_hash", Type::String, "A bcrypt hash of its first 72 bytes.").sensitive(),
            Attr::computed("id", Type::String, "Always `none`."),
        ];
        let doc = "A random secret, drawn from a cryptographic generator.";
        Schema::new("random_password", doc, arguments.map(Attr::force_new).into_iter().chain(results))
            .role(Role::Logical)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let (numeric, number) = (draft.config.attr("numeric"), draft.config.attr("number"));
        if numeric.as_bool().zip(number.as_bool()).is_some_and(|(a, b)| a != b) {
            return Err(draft.invalid("number", "`number` and `numeric` disagree").help("set only `numeric`"));
        }
        let digits = [numeric, number].into_iter().find(|value| !value.is_null()).cloned().unwrap_or(true.into());
        draft.set("numeric", digits.clone());
        draft.set("number", digits);

        let mut needed = 0;
        for (_, minimum, _) in CLASSES {
            needed += whole_number(draft, minimum, 0..=LONGEST)?.unwrap_or(0);
        }
        if whole_number(draft, "length", 1..=LONGEST)?.is_some_and(|length| length < needed) {
            return Err(
                draft.invalid("length", format!("`length` is less than the {needed} that the minimums add up to"))
            );
        }
        if CLASSES.iter().all(|(switch, ..)| draft.get(switch).as_bool() == Some(false)) {
            return Err(draft.invalid("special", "one of `upper`, `lower`, `numeric` and `special` must be true"));
        }
        Ok(())
    }

    async fn create(&self, _ctx: &Context, planned: &Value) -> Result<Value> {
        let password = draw(planned)?;
        let mut salt = [0; 16];
        rand_bytes(&mut salt)?;
        let secret = password.clone();
        let hash = tokio::task::spawn_blocking(move || bcrypt::hash_with_salt(secret, 10, salt)).await?;
        let hash =
            hash.map_err(|_| anyhow::anyhow!("cannot hash the password"))?.format_for_version(bcrypt::Version::TwoA);
        Ok(planned.with_all([("result", password.into()), ("bcrypt_hash", hash.into()), ("id", "none".into())]))
    }
}

fn draw(planned: &Value) -> Result<String> {
    let (mut allowed, mut password) = (Vec::new(), Vec::new());
    for (switch, minimum, usual) in CLASSES {
        let own = if switch == "special" { planned.text("override_special") } else { "" };
        let class: Vec<_> = if own.is_empty() { usual } else { own }.chars().collect();
        for _ in 0..planned.int(minimum) {
            password.push(class[below(class.len())?]);
        }
        if planned.flag(switch) {
            allowed.extend(class);
        }
    }
    while password.len() < usize::try_from(planned.int("length"))? {
        password.push(allowed[below(allowed.len())?]);
    }
    for last in 1..password.len() {
        password.swap(last, below(last + 1)?);
    }
    Ok(password.into_iter().collect())
}

/// A random number below `bound`. Drawing 128 bits leaves no bias that could be measured.
fn below(bound: usize) -> Result<usize> {
    let mut bytes = [0; 16];
    rand_bytes(&mut bytes)?;
    Ok(usize::try_from(u128::from_le_bytes(bytes) % bound as u128)?)
}
