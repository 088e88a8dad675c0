//! Static files, such as kernels and OS images.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use futures::{StreamExt as _, stream};
use percent_encoding::percent_decode_str;

use super::files::Files;

const PIECE: u64 = 64 << 10;

/// `asset` is as the URL spells it.
pub async fn serve(files: &Files, root: &Path, asset: &str, headers: &HeaderMap) -> Result<Response> {
    let file = files.open(root, &percent_decode_str(asset).decode_utf8()?).await?;
    let size = file.size;
    let mut response = Response::builder()
        .header(header::ACCEPT_RANGES, "bytes")
        .header(header::CONTENT_TYPE, "application/octet-stream");

    // No validator is ever sent, so an If-Range cannot match, and gets the whole file.
    let asked = headers.get(header::RANGE).filter(|_| !headers.contains_key(header::IF_RANGE));
    let mut part = 0..size;
    if let Some(range) = asked.and_then(|value| range(value.to_str().ok()?, size)) {
        if range.is_empty() {
            let refusal = response.status(StatusCode::RANGE_NOT_SATISFIABLE);
            return Ok(refusal.header(header::CONTENT_RANGE, format!("bytes */{size}")).body(Body::empty())?);
        }
        let content_range = format!("bytes {}-{}/{size}", range.start, range.end - 1);
        response = response.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, content_range);
        part = range;
    }
    let (length, end) = (part.end - part.start, part.end);
    let pieces = stream::iter(part.step_by(PIECE as usize)).then(move |at| file.clone().read(at, PIECE.min(end - at)));
    let body = Body::from_stream(pieces);
    Ok(response.header(header::CONTENT_LENGTH, length).body(body)?)
}

/// One range of bytes, empty if it lies past the end. Any other header may be ignored, and is.
fn range(header: &str, size: u64) -> Option<Range<u64>> {
    Some(match header.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", last) => size.saturating_sub(last.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => first.parse().ok()?..last.parse::<u64>().ok()?.saturating_add(1).min(size),
    })
}
