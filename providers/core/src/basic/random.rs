//! `random_id`, `random_password`, `random_string` and `random_integer`.

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use kprov_contract::PartOf;
use kprov_contract::prelude::*;
use openssl::bn::BigNum;
use openssl::rand::rand_bytes;

use super::provider::Basic;

const LONGEST: i64 = 65_536;

/// Random bytes for unique names. Plans show them, so use `random_password` for secrets.
#[derive(Schema, Default)]
#[schema(resource = "random_id", role = Logical)]
pub struct RandomId {
    /// How many bytes to draw, up to 65,536.
    #[schema(force_new, range = 1..=LONGEST)]
    byte_length: usize,
    /// Values whose change draws new bytes.
    #[schema(optional, force_new)]
    keepers: BTreeMap<String, Str>,
    /// Text to put before each encoding but `id`.
    #[schema(force_new)]
    prefix: Option<String>,
    /// The bytes in URL-safe base64, without padding.
    #[schema(derived_from(prefix))]
    b64_url: Computed<String>,
    /// The bytes in base64.
    #[schema(derived_from(prefix))]
    b64_std: Computed<String>,
    /// The bytes in hexadecimal.
    #[schema(derived_from(prefix))]
    hex: Computed<String>,
    /// The bytes as a decimal number.
    #[schema(derived_from(prefix))]
    dec: Computed<String>,
    /// `b64_url` without the prefix.
    id: Computed<String>,
}

impl Resource<RandomId> for Basic {
    async fn create(&self, _: &Context, planned: RandomId) -> Result<RandomId> {
        let mut bytes = vec![0; planned.byte_length];
        rand_bytes(&mut bytes)?;
        encoded(planned, &bytes)
    }

    async fn import(&self, _: &Context, id: &str) -> Result<RandomId> {
        let (prefix, id) = id.rsplit_once(',').map_or((None, id), |(prefix, id)| (Some(prefix.into()), id));
        let bytes = URL_SAFE_NO_PAD.decode(id).context("the ID must be `B64_URL` or `PREFIX,B64_URL`")?;
        encoded(RandomId { prefix, byte_length: bytes.len(), ..RandomId::default() }, &bytes)
    }
}

fn encoded(mut random: RandomId, bytes: &[u8]) -> Result<RandomId> {
    let (prefix, id) = (random.prefix.as_deref().unwrap_or(""), URL_SAFE_NO_PAD.encode(bytes));
    random.b64_url.set(format!("{prefix}{id}"));
    random.b64_std.set(format!("{prefix}{}", STANDARD.encode(bytes)));
    random.hex.set(format!("{prefix}{}", hex::encode(bytes)));
    random.dec.set(format!("{prefix}{}", BigNum::from_slice(bytes)?.to_dec_str()?));
    random.id.set(id);
    Ok(random)
}

/// What to draw.
#[derive(Schema)]
pub struct Recipe {
    /// How many characters to draw, up to 65,536.
    #[schema(force_new, range = 1..=LONGEST)]
    length: usize,
    /// Values whose change draws new characters.
    #[schema(force_new, optional)]
    keepers: BTreeMap<String, Str>,
    /// Whether to use capital letters.
    #[schema(force_new, default = true)]
    upper: bool,
    /// Whether to use small letters.
    #[schema(force_new, default = true)]
    lower: bool,
    /// Whether to use digits. True by default.
    #[schema(force_new, optional)]
    numeric: Computed<bool>,
    /// An older name for `numeric`.
    #[schema(force_new, optional)]
    number: Computed<bool>,
    /// Whether to use `!@#$%&*()-_=+[]{}<>:?`.
    #[schema(force_new, default = true)]
    special: bool,
    /// Other characters for `special` to use.
    #[schema(force_new)]
    override_special: Option<String>,
    /// The fewest capital letters.
    #[schema(force_new, default = 0, range = 0..=LONGEST)]
    min_upper: usize,
    /// The fewest small letters.
    #[schema(force_new, default = 0, range = 0..=LONGEST)]
    min_lower: usize,
    /// The fewest digits.
    #[schema(force_new, default = 0, range = 0..=LONGEST)]
    min_numeric: usize,
    /// The fewest special characters.
    #[schema(force_new, default = 0, range = 0..=LONGEST)]
    min_special: usize,
}

/// A random secret, drawn from a cryptographic generator.
#[derive(Schema)]
#[schema(resource = "random_password", role = Logical)]
pub struct Password {
    #[schema(flatten)]
    recipe: Recipe,
    /// The password.
    #[schema(sensitive)]
    result: Computed<String>,
    /// A bcrypt hash of its first 72 bytes.
    #[schema(sensitive)]
    bcrypt_hash: Computed<String>,
    /// Always `none`.
    id: Computed<String>,
}

/// Random characters for unique names. Plans show them, so use `random_password` for secrets.
#[derive(Schema)]
#[schema(resource = "random_string", role = Logical)]
pub struct RandomString {
    #[schema(flatten)]
    recipe: Recipe,
    /// The characters.
    result: Computed<String>,
    /// The same.
    id: Computed<String>,
}

impl Resource<RandomString> for Basic {
    fn plan(&self, draft: &mut Draft<RandomString>) -> Result<(), Diagnostic> {
        check(draft)
    }

    async fn create(&self, _: &Context, planned: RandomString) -> Result<RandomString> {
        let text = draw(&planned.recipe)?;
        Ok(RandomString { result: text.clone().into(), id: text.into(), ..planned })
    }

    async fn import(&self, _: &Context, id: &str) -> Result<RandomString> {
        let given =
            [("length", i64::try_from(id.chars().count())?.into()), ("numeric", true.into()), ("number", true.into())];
        Ok(RandomString { recipe: Recipe::read(&Value::object(given))?, result: id.into(), id: id.into() })
    }
}

/// A random whole number.
#[derive(Schema, Default)]
#[schema(resource = "random_integer", role = Logical)]
pub struct Integer {
    /// The least that it may be.
    #[schema(force_new)]
    min: i64,
    /// The most that it may be.
    #[schema(force_new)]
    max: i64,
    /// Values whose change draws a new number.
    #[schema(optional, force_new)]
    keepers: BTreeMap<String, Str>,
    /// With one, the same range always gives the same number, though not the one that Terraform's provider draws.
    #[schema(force_new)]
    seed: Option<String>,
    /// The number.
    result: Computed<i64>,
    /// The number as text.
    id: Computed<String>,
}

impl Resource<Integer> for Basic {
    fn plan(&self, draft: &mut Draft<Integer>) -> Result<(), Diagnostic> {
        if draft.known(Integer::MIN).zip(draft.known(Integer::MAX)).is_some_and(|(min, max)| min > max) {
            return Err(draft.invalid(Integer::MAX, "`max` is less than `min`").help("swap them"));
        }
        Ok(())
    }

    async fn create(&self, _: &Context, mut planned: Integer) -> Result<Integer> {
        let mut bytes = [0; 16];
        match planned.seed.as_ref().filter(|seed| !seed.is_empty()) {
            Some(seed) => bytes.copy_from_slice(&openssl::sha::sha256(seed.as_bytes())[..16]),
            None => rand_bytes(&mut bytes)?,
        }
        let offset = u128::from_le_bytes(bytes) % (u128::from(planned.max.abs_diff(planned.min)) + 1);
        let number = planned.min.wrapping_add_unsigned(offset.try_into()?);
        planned.result.set(number);
        Ok(Integer { id: number.to_string().into(), ..planned })
    }

    async fn import(&self, _: &Context, id: &str) -> Result<Integer> {
        let parts: Vec<_> = id.splitn(4, ',').collect();
        let numbers = parts.iter().take(3).map(|part| part.parse::<i64>().ok()).collect::<Option<Vec<_>>>();
        let Some(&[result, min, max]) = numbers.as_deref() else {
            bail!("the ID must be `RESULT,MIN,MAX` or `RESULT,MIN,MAX,SEED`")
        };
        let seed = parts.get(3).map(|seed| seed.to_string());
        Ok(Integer {
            min,
            max,
            seed,
            result: Computed::Known(result),
            id: result.to_string().into(),
            ..Integer::default()
        })
    }
}

impl Resource<Password> for Basic {
    fn plan(&self, draft: &mut Draft<Password>) -> Result<(), Diagnostic> {
        check(draft)
    }

    async fn create(&self, _: &Context, planned: Password) -> Result<Password> {
        let password = draw(&planned.recipe)?;
        let mut salt = [0; 16];
        rand_bytes(&mut salt)?;
        let secret = password.clone();
        let hash = tokio::task::spawn_blocking(move || bcrypt::hash_with_salt(secret, 10, salt)).await?;
        let hash = hash.ok().context("cannot hash the password")?.format_for_version(bcrypt::Version::TwoA);
        Ok(Password { result: password.into(), bcrypt_hash: hash.into(), id: "none".into(), ..planned })
    }
}

fn check<R>(draft: &mut Draft<R>) -> Result<(), Diagnostic>
where
    Recipe: PartOf<R>,
{
    let [numeric, number] = [Recipe::NUMERIC, Recipe::NUMBER].map(|field| draft.config().value(field));
    if numeric.as_bool().zip(number.as_bool()).is_some_and(|(a, b)| a != b) {
        return Err(draft.invalid(Recipe::NUMBER, "`number` and `numeric` disagree").help("set only `numeric`"));
    }
    let digits = [numeric, number].into_iter().find(|value| !value.is_null()).cloned().unwrap_or(true.into());
    draft.set_value(Recipe::NUMERIC, digits.clone());
    draft.set_value(Recipe::NUMBER, digits);

    let minimums = [Recipe::MIN_UPPER, Recipe::MIN_LOWER, Recipe::MIN_NUMERIC, Recipe::MIN_SPECIAL];
    let needed: usize = minimums.into_iter().filter_map(|field| draft.known(field)).sum();
    if draft.known(Recipe::LENGTH).is_some_and(|length| length < needed) {
        let message = format!("`length` is less than the {needed} that the minimums add up to");
        return Err(draft.invalid(Recipe::LENGTH, message));
    }
    let switches = [Recipe::UPPER, Recipe::LOWER, Recipe::NUMERIC, Recipe::SPECIAL];
    if switches.into_iter().all(|field| draft.known(field) == Some(false)) {
        let message = "one of `upper`, `lower`, `numeric` and `special` must be true";
        return Err(draft.invalid(Recipe::SPECIAL, message));
    }
    Ok(())
}

fn draw(planned: &Recipe) -> Result<String> {
    let special = planned.override_special.as_deref().filter(|own| !own.is_empty());
    let (mut allowed, mut password) = (Vec::new(), Vec::new());
    for (is_allowed, minimum, class) in [
        (planned.upper, planned.min_upper, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
        (planned.lower, planned.min_lower, "abcdefghijklmnopqrstuvwxyz"),
        (*planned.numeric.get()?, planned.min_numeric, "0123456789"),
        (planned.special, planned.min_special, special.unwrap_or("!@#$%&*()-_=+[]{}<>:?")),
    ] {
        let class: Vec<_> = class.chars().collect();
        for _ in 0..minimum {
            password.push(class[below(class.len())?]);
        }
        if is_allowed {
            allowed.extend(class);
        }
    }
    while password.len() < planned.length {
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
