//! Base64, JSON and URL encodings.

use super::Takes::*;
use super::{Call, Function, Outcome};
use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, PAD, STANDARD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

use super::strings::text;
use crate::Value;
use crate::budget::room_for;
use crate::limits::{STRING_BYTES, check_string};
use crate::serial::json::Json;
use crate::value::Stop;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("base64decode", &[Text], Text, |call| utf8(call, from_base64(call, 0)?)),
    Function::new("base64encode", &[Text], Text, |call| Ok(to_base64(call.text(0)))),
    Function::new("base64gunzip", &[Text], Text, base64gunzip),
    Function::new("base64gzip", &[Text], Text, base64gzip),
    Function::new("jsondecode", &[Text], Nullable, jsondecode),
    Function::new("jsonencode", &[Nullable], Text, jsonencode),
    Function::new("urldecode", &[Text], Text, urldecode),
    Function::new("urlencode", &[Text], Text, urlencode),
];

pub(super) fn to_base64(bytes: impl AsRef<[u8]>) -> Value {
    STANDARD.encode(bytes).into()
}

pub(super) fn from_base64(call: &Call, at: usize) -> Result<Vec<u8>, Stop> {
    const LENIENT: GeneralPurpose =
        GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    LENIENT.decode(call.text(at).replace(['\r', '\n'], "")).map_err(|_| call.invalid(at, "it is not Base64"))
}

pub(super) fn utf8(call: &Call, bytes: Vec<u8>) -> Outcome {
    text(String::from_utf8(bytes).map_err(|_| call.invalid(0, "what it holds is not UTF-8 text"))?)
}

fn base64gzip(call: &Call) -> Outcome {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    let packed = encoder.write_all(call.text(0).as_bytes()).and_then(|()| encoder.finish());
    Ok(to_base64(packed.map_err(|error| call.invalid(0, error))?))
}

fn base64gunzip(call: &Call) -> Outcome {
    let (packed, mut bytes) = (from_base64(call, 0)?, Vec::new());
    let mut decoder = flate2::read::MultiGzDecoder::new(&packed[..]).take(STRING_BYTES as u64 + 1);
    decoder.read_to_end(&mut bytes).map_err(|_| call.invalid(0, "what it holds is not gzip data"))?;
    check_string(bytes.len())?;
    utf8(call, bytes)
}

/// Terraform escapes what is special in HTML. None of it occurs in JSON outside strings.
pub(super) fn json(value: &Value) -> String {
    let escape = |json: String, c: char| {
        if json.contains(c) { json.replace(c, &format!("\\u{:04x}", u32::from(c))) } else { json }
    };
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(value.to_json_string(), escape)
}

fn jsonencode(call: &Call) -> Outcome {
    let size = call.value(0).size();
    check_string(size.bytes + size.values)?;
    Ok(json(call.value(0)).into())
}

fn jsondecode(call: &Call) -> Outcome {
    room_for(Json::memory(call.text(0)))?;
    let decoded = || Value::from_json_str(call.text(0)).map_err(|error| call.invalid(0, error));
    Ok(if call.text(0).is_ascii() && !call.text(0).contains("\\u") { decoded()? } else { normalized(&decoded()?) })
}

fn normalized(value: &Value) -> Value {
    match value.as_str() {
        Some(text) => Value::text(text),
        None => value.map_children(|_, child| normalized(child)),
    }
}

fn urlencode(call: &Call) -> Outcome {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b' ');
    text(percent_encoding::utf8_percent_encode(call.text(0), RESERVED).to_string().replace(' ', "+"))
}

fn urldecode(call: &Call) -> Outcome {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !call.text(0).split('%').skip(1).all(is_escape) {
        return Err(call.invalid(0, "each `%` must be followed by two hexadecimal digits"));
    }
    utf8(call, percent_encoding::percent_decode_str(&call.text(0).replace('+', " ")).collect())
}
