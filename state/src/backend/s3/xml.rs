//! The bodies of S3's replies.

use anyhow::{Context, Result};
use serde::Deserialize;

/// One page of a listing.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Page {
    pub contents: Vec<Entry>,
    pub is_truncated: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Entry {
    pub key: String,
    #[serde(default)]
    pub size: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Refusal {
    pub code: String,
    pub message: String,
}

impl Page {
    pub fn read(body: &[u8]) -> Result<Page> {
        quick_xml::de::from_reader(body).context("S3 sent a listing that cannot be read")
    }
}

impl Refusal {
    /// Empty if the body is something else, such as a proxy's page.
    pub fn read(body: &[u8]) -> Refusal {
        quick_xml::de::from_reader(body).unwrap_or_default()
    }
}

#[test]
fn replies_are_read_as_xml() {
    let page = br#"<?xml version="1.0"?><s3:ListBucketResult xmlns:s3="http://s3.amazonaws.com/doc/2006-03-01/">
        <s3:Contents><s3:Key>a&amp;b&#47;1</s3:Key><s3:Size>1</s3:Size></s3:Contents><!-- <Key>no</Key> -->
        <s3:Contents><s3:Key><![CDATA[<c>/2]]></s3:Key></s3:Contents>
        <s3:IsTruncated>true</s3:IsTruncated></s3:ListBucketResult>"#;
    let Page { contents, is_truncated } = Page::read(page).unwrap();
    assert_eq!((&*contents[0].key, &*contents[1].key, contents.len(), is_truncated), ("a&b/1", "<c>/2", 2, true));
    assert!(Page::read(b"<ListBucketResult/>").unwrap().contents.is_empty());
    assert!(Page::read(&page[..200]).is_err());

    let refusal = Refusal::read(br#"<Error xmlns="s3"><Code>Slow</Code><Message>1 &lt; 2</Message><Id/></Error>"#);
    assert_eq!((&*refusal.code, &*refusal.message), ("Slow", "1 < 2"));
    for other in [&b""[..], b"Bad Gateway", b"<html><hr>nginx</html>", b"{\"Code\": 1}", b"\xff<"] {
        assert_eq!(Refusal::read(other).code, "");
    }
}
