//! Says once what would be said of many nodes.

use super::nodes::Nodes;
use crate::prelude::*;

const NODE: &str = "<node>";
const ADDRESS: &str = "<address>";
const DISK: &str = "<its disk>";
/// Up to this many disks are named, each with its nodes.
const MOST_DISKS: usize = 8;

/// Texts about nodes, gathered by what they say.
pub struct Wording<'a> {
    nodes: &'a Nodes,
    places: HashMap<String, usize>,
    /// In the order of their first mention.
    groups: Vec<Vec<(Option<usize>, String)>>,
}

impl<'a> Wording<'a> {
    pub fn new(nodes: &'a Nodes) -> Self {
        Wording { nodes, places: HashMap::new(), groups: Vec::new() }
    }

    pub fn add(&mut self, node: Option<usize>, text: String) {
        let key = node.map_or(format!("\n{text}"), |at| self.nodes.without_disk(at, &self.nodes.general(at, &text)));
        let place = *self.places.entry(key).or_insert(self.groups.len());
        self.groups.resize_with(self.groups.len().max(place + 1), Vec::new);
        self.groups[place].push((node, text));
    }

    /// A line for each thing said, which names every node that it is said of.
    pub fn lines(self) -> Vec<String> {
        let (nodes, mut lines) = (self.nodes, Vec::new());
        for group in &self.groups {
            let mut variants = BTreeMap::<_, BTreeMap<_, _>>::new();
            for (node, text) in group.iter().filter_map(|(node, text)| Some(((*node)?, text))) {
                variants.entry(nodes.general(node, text)).or_default().insert(node, text);
            }
            match &group[0] {
                (None, text) => lines.push(text.clone()),
                (Some(node), text) if variants.len() > MOST_DISKS => {
                    let general = nodes.without_disk(*node, &nodes.general(*node, text));
                    lines.push(of_many(&general, &nodes.list(group.iter().filter_map(|(node, _)| *node))));
                }
                _ => lines.extend(variants.iter().map(|(general, members)| match members.first_key_value() {
                    Some((node, text)) if members.len() == 1 => match has_word(text, &nodes[*node].name) {
                        true => (*text).clone(),
                        false => format!("on {}: {text}", nodes[*node].name),
                    },
                    _ => of_many(general, &nodes.list(members.keys().copied())),
                })),
            }
        }
        lines
    }
}

fn of_many(general: &str, list: &str) -> String {
    match general.split_once(NODE).filter(|(_, after)| !after.contains(NODE)) {
        Some(("", after)) if after.starts_with(' ') => format!("each of {list}{after}"),
        Some((before, after)) if before.ends_with(' ') && (after.is_empty() || after.starts_with([' ', ','])) => {
            let subject = ["node ", "machine ", "instance "].iter().any(|noun| before.ends_with(noun));
            let before =
                if subject && !list.starts_with("all ") { format!("{}s ", before.trim_end()) } else { before.into() };
            format!("{}{list}{after}", before.strip_suffix("node ").unwrap_or(&before))
        }
        _ => format!("on {list}: {general}"),
    }
}

impl Nodes {
    /// The text, with a placeholder for each of the node's names and addresses.
    pub fn general(&self, at: usize, text: &str) -> String {
        let node = &self[at];
        let addresses = node.traits.iter().map(|traits| (&traits.address, ADDRESS));
        let addresses = addresses.filter(|(address, _)| address.parse::<IpAddr>().is_ok());
        let words = node.aliases.iter().chain([&node.name]).map(|name| (name, NODE)).chain(addresses);
        words.fold(text.into(), |text, (word, placeholder)| replace_word(text, word, placeholder))
    }

    fn without_disk(&self, at: usize, text: &str) -> String {
        let disks =
            self[at].traits.iter().map(|traits| self.general(at, &traits.size)).filter(|it| it.starts_with('/'));
        disks.fold(text.into(), |text, disk| replace_word(text, &disk, DISK))
    }
}

/// Where `word` stands by itself, and not within a placeholder.
fn places<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = usize> + 'a {
    let found = text.match_indices(word).map(|(at, _)| at).take_while(move |_| !word.is_empty());
    found.filter(move |at| {
        let (before, after) = (&text[..*at], &text[at + word.len()..]);
        !before.ends_with(|c: char| c.is_alphanumeric() || c == '<')
            && !after.starts_with(|c: char| c.is_alphanumeric() || c == '>')
    })
}

fn has_word(text: &str, word: &str) -> bool {
    places(text, word).next().is_some()
}

fn replace_word(text: String, word: &str, placeholder: &str) -> String {
    let (mut replaced, mut done) = (String::new(), 0);
    for at in places(&text, word) {
        replaced.extend([&text[done..at], placeholder]);
        done = at + word.len();
    }
    if done == 0 { text } else { replaced + &text[done..] }
}
