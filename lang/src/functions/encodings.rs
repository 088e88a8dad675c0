//! Base64, JSON, URL and character encodings.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, PAD, STANDARD};
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

use super::prelude::*;
use crate::limits::STRING_BYTES;
use crate::serial::json::Json;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("base64decode", &[Text], Text, |call| utf8(call, from_base64(call)?)),
    Function::new("base64encode", &[Text], Text, |call| Ok(to_base64(call.text(0)))),
    Function::new("base64gunzip", &[Text], Text, base64gunzip),
    Function::new("base64gzip", &[Text], Text, base64gzip),
    Function::new("jsondecode", &[Text], Nullable, jsondecode),
    Function::new("jsonencode", &[Nullable], Text, jsonencode),
    Function::new("textdecodebase64", &[Text, Text], Text, textdecode),
    Function::new("textencodebase64", &[Text, Text], Text, textencode),
    Function::new("urldecode", &[Text], Text, urldecode),
    Function::new("urlencode", &[Text], Text, urlencode),
];

pub(super) fn to_base64(bytes: impl AsRef<[u8]>) -> Value {
    STANDARD.encode(bytes).into()
}

pub(super) fn from_base64(call: &Call) -> Result<Vec<u8>, Stop> {
    const LENIENT: GeneralPurpose =
        GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    LENIENT.decode(call.text(0).replace(['\r', '\n'], "")).map_err(|_| call.invalid(0, "it is not Base64"))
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
    let (packed, mut bytes) = (from_base64(call)?, Vec::new());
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

enum Charset {
    /// Each byte is the character of that number, up to this one.
    Direct(u8),
    /// Big-endian, after a byte order mark.
    MarkedUtf16,
    Other(&'static Encoding),
}

/// Browsers, and so encoding_rs, read a few IANA names as other encodings.
fn charset(call: &Call) -> Result<Charset, Stop> {
    let name = call.text(1).trim().to_lowercase();
    match Encoding::for_label_no_replacement(name.as_bytes()) {
        _ if name == "utf-16" => Ok(Charset::MarkedUtf16),
        _ if name.contains("ascii") => Ok(Charset::Direct(0x7f)),
        Some(encoding) if encoding == WINDOWS_1252 && !name.contains("1252") => Ok(Charset::Direct(0xff)),
        Some(encoding) => Ok(Charset::Other(encoding)),
        None => Err(call.invalid(1, format_args!("{} is not a supported encoding", call.value(1)))),
    }
}

fn textencode(call: &Call) -> Outcome {
    let (text, units) = (call.text(0), call.text(0).encode_utf16());
    let bytes: Option<Vec<u8>> = match charset(call)? {
        Charset::Direct(last) => text.chars().map(|c| u8::try_from(c).ok().filter(|byte| *byte <= last)).collect(),
        Charset::MarkedUtf16 => Some([0xfeff].into_iter().chain(units).flat_map(u16::to_be_bytes).collect()),
        Charset::Other(encoding) if encoding == UTF_16BE => Some(units.flat_map(u16::to_be_bytes).collect()),
        Charset::Other(encoding) if encoding == UTF_16LE => Some(units.flat_map(u16::to_le_bytes).collect()),
        Charset::Other(encoding) => {
            let (bytes, _, lossy) = encoding.encode(text);
            (!lossy).then(|| bytes.into())
        }
    };
    bytes.map(to_base64).ok_or_else(|| call.invalid(0, "it has characters that the encoding lacks"))
}

fn textdecode(call: &Call) -> Outcome {
    let bytes = from_base64(call)?;
    let strictly = |encoding: &'static Encoding, bytes| {
        encoding.decode_without_bom_handling_and_without_replacement(bytes).map(String::from)
    };
    let decoded: Option<String> = match charset(call)? {
        Charset::Direct(last) => bytes.iter().map(|byte| (*byte <= last).then_some(char::from(*byte))).collect(),
        Charset::MarkedUtf16 => {
            let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_16BE, 0));
            strictly(encoding, &bytes[mark..])
        }
        Charset::Other(encoding) => strictly(encoding, &bytes),
    };
    text(decoded.ok_or_else(|| call.invalid(0, "what it holds is not text in that encoding"))?)
}
