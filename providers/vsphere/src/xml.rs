//! The XML of vSphere's API, as a tree. Servers enforce the order of elements, so it is kept.

use std::fmt::{Display, Write as _};

use anyhow::{Context as _, Result, bail, ensure};
use quick_xml::escape::{escape, resolve_xml_entity};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

const DEEPEST: usize = 100;

/// A reference to a managed object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Moref {
    pub kind: String,
    pub id: String,
}

impl Moref {
    pub fn new(kind: &str, id: &str) -> Moref {
        Moref { kind: kind.into(), id: id.into() }
    }

    /// The start of a call of `method` on this object.
    pub fn request(&self, method: &str) -> Node {
        Node::new(method).reference("_this", self)
    }
}

pub struct Object {
    pub moref: Moref,
    /// One child for each property that is set.
    pub props: Node,
}

#[derive(Clone, Default)]
pub struct Node {
    /// Without its prefix.
    pub name: String,
    /// Its `xsi:type`, without the value's prefix.
    pub class: String,
    /// Its other attributes, without their prefixes.
    attributes: Vec<(String, String)>,
    pub text: String,
    pub children: Vec<Node>,
}

static ABSENT: Node = Node {
    name: String::new(),
    class: String::new(),
    attributes: Vec::new(),
    text: String::new(),
    children: Vec::new(),
};

/// Building.
impl Node {
    pub fn new(name: &str) -> Node {
        Node { name: name.into(), ..Node::default() }
    }

    pub fn of_class(name: &str, class: &str) -> Node {
        Node { class: class.into(), ..Node::new(name) }
    }

    pub fn leaf(name: &str, text: impl Display) -> Node {
        Node { text: text.to_string(), ..Node::new(name) }
    }

    pub fn named(self, name: &str) -> Node {
        Node { name: name.into(), ..self }
    }

    pub fn child(self, child: Node) -> Node {
        self.all([child])
    }

    pub fn all(mut self, children: impl IntoIterator<Item = Node>) -> Node {
        self.children.extend(children);
        self
    }

    pub fn field(self, name: &str, text: impl Display) -> Node {
        self.child(Node::leaf(name, text))
    }

    pub fn optional(self, name: &str, text: Option<impl Display>) -> Node {
        self.all(text.map(|text| Node::leaf(name, text)))
    }

    pub fn reference<'a>(self, name: &str, to: impl Into<Option<&'a Moref>>) -> Node {
        let leaf = |to: &Moref| Node { attributes: vec![("type".into(), to.kind.clone())], ..Node::leaf(name, &to.id) };
        self.all(to.into().map(leaf))
    }

    /// Copies the children of `other` that have these names.
    pub fn copy(self, other: &Node, names: &[&str]) -> Node {
        self.all(other.children.iter().filter(|child| names.contains(&child.name.as_str())).cloned())
    }

    pub fn write(&self, out: &mut String) -> Result<()> {
        let illegal = |c: char| (c < ' ' && !"\t\n\r".contains(c)) || matches!(c, '\u{fffe}' | '\u{ffff}');
        ensure!(!self.text.contains(illegal), "vSphere cannot take control characters, and a {} has one", self.name);
        write!(out, "<{}", self.name)?;
        if !self.class.is_empty() {
            let prefix = if self.class.starts_with(char::is_lowercase) { "xsd:" } else { "" };
            write!(out, " xsi:type=\"{prefix}{}\"", escape(&self.class))?;
        }
        if let Some(kind) = self.attribute("type") {
            write!(out, " type=\"{}\"", escape(kind))?;
        }
        write!(out, ">{}", escape(&self.text).replace('\r', "&#13;"))?;
        self.children.iter().try_for_each(|child| child.write(out))?;
        Ok(write!(out, "</{}>", self.name)?)
    }
}

/// Reading. Unset properties are left out, so what is missing reads as empty.
impl Node {
    /// The first element at a path such as `hardware/numCPU`.
    pub fn get(&self, path: &str) -> &Node {
        path.split('/').fold(self, |node, name| node.each(name).next().unwrap_or(&ABSENT))
    }

    pub fn each<'a>(&'a self, name: &str) -> impl DoubleEndedIterator<Item = &'a Node> {
        self.children.iter().filter(move |child| child.name == name)
    }

    pub fn has(&self, path: &str) -> bool {
        !self.get(path).name.is_empty()
    }

    pub fn str(&self, path: &str) -> &str {
        &self.get(path).text
    }

    pub fn int(&self, path: &str) -> i64 {
        self.str(path).parse().unwrap_or_default()
    }

    pub fn flag(&self, path: &str) -> bool {
        matches!(self.str(path), "true" | "1")
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn moref(&self) -> Option<Moref> {
        Some(Moref::new(self.attribute("type")?, &self.text))
    }

    pub fn parse(text: &str) -> Result<Node> {
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Node> = Vec::new();
        loop {
            let piece = match reader.read_event()? {
                Event::Start(start) => {
                    ensure!(open.len() < DEEPEST, "the XML is nested too deeply");
                    open.push(Node::start(&start)?);
                    continue;
                }
                Event::End(_) => {
                    let mut node = open.pop().context("an end tag closes nothing")?;
                    if !node.children.is_empty() {
                        node.text.clear();
                    }
                    match open.last_mut() {
                        Some(parent) => parent.children.push(node),
                        None => return Ok(node),
                    }
                    continue;
                }
                Event::Text(text) => text.xml10_content().into_owned(),
                Event::CData(text) => text.xml10_content().into_owned(),
                Event::GeneralRef(entity) => match entity.resolve_char_ref()? {
                    Some(character) => character.into(),
                    None => resolve_xml_entity(&entity.xml10_content()).context("an entity is not known")?.into(),
                },
                Event::Eof => bail!("the XML ends early"),
                _ => continue,
            };
            if let Some(node) = open.last_mut() {
                node.text += &piece;
            }
        }
    }

    fn start(start: &BytesStart) -> Result<Node> {
        let mut node = Node::new(start.local_name().as_ref());
        for attribute in start.attributes() {
            let attribute = attribute?;
            let (name, value) = (attribute.key.local_name(), attribute.normalized_value(XmlVersion::Implicit1_0)?);
            // Servers choose their own prefix for `xsi`, and it is the only namespace with a `type`.
            if attribute.key.prefix().is_some() && name.as_ref() == "type" {
                node.class = value.rsplit(':').next().unwrap_or_default().into();
            } else {
                node.attributes.push((name.as_ref().into(), value.into_owned()));
            }
        }
        Ok(node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_types_survive_a_round_trip() {
        let text = " a & <b> \"é\"\r\n]]> ";
        let mut xml = String::new();
        Node::of_class("a", "A").field("b", text).reference("c", &Moref::new("Folder", "f&1")).write(&mut xml).unwrap();
        let node = Node::parse(&xml.replace("xsi:", "_other:")).unwrap();
        assert_eq!((node.class.as_str(), node.str("b")), ("A", text));
        assert_eq!(node.get("c").moref(), Some(Moref::new("Folder", "f&1")));
    }

    #[test]
    fn bad_xml_is_an_error() {
        for xml in ["", "<a>", "</a>", "<a>&x;</a>", &"<a>".repeat(10_000)] {
            assert!(Node::parse(xml).is_err());
        }
        assert!(Node::leaf("name", "\u{1}").write(&mut String::new()).is_err());
    }
}
