//! Says once what would be said of many nodes.

use super::node::Node;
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
    said: Vec<(Option<usize>, String)>,
}

impl<'a> Wording<'a> {
    pub fn new(nodes: &'a Nodes) -> Self {
        Wording { nodes, said: Vec::new() }
    }

    pub fn add(&mut self, node: Option<usize>, text: String) {
        self.said.push((node, text));
    }

    /// A line for each thing said, which names every node that it is said of, in the order of first mention.
    pub fn lines(self) -> Vec<String> {
        let nodes = self.nodes;
        // What is said of several nodes in the very same words holds no name, even if a node is called like one of them.
        let mut subjects = HashMap::<_, BTreeSet<usize>>::new();
        self.said.iter().for_each(|(node, text)| subjects.entry(text).or_default().extend(*node));
        let (mut places, mut groups) = (HashMap::new(), Vec::<(String, BTreeMap<_, BTreeMap<_, _>>)>::new());
        for (node, text) in &self.said {
            let own = node.filter(|_| subjects[text].len() == 1);
            let general = own.map_or(text.clone(), |at| nodes.general(at, text));
            let vague = own.map_or(text.clone(), |at| nodes.without_disk(at, &general));
            let place = *places.entry((node.is_some(), vague.clone())).or_insert(groups.len());
            groups.extend((place == groups.len()).then(|| (vague, BTreeMap::new())));
            if let Some(at) = node {
                groups[place].1.entry(general).or_default().insert(*at, text);
            }
        }
        let line = |(general, members): (&String, &BTreeMap<usize, &String>)| match members.iter().exactly_one() {
            Ok((node, text)) if nodes[*node].is_named_in(text) => (*text).clone(),
            Ok((node, text)) => format!("on {}: {text}", nodes[*node].name),
            Err(_) => of_many(general, &nodes.list(members.keys().copied())),
        };
        let lines = groups.into_iter().flat_map(|(vague, variants)| match variants.len() {
            0 => vec![vague],
            1..=MOST_DISKS => variants.iter().map(line).collect(),
            _ => vec![of_many(&vague, &nodes.list(variants.values().flat_map(|members| members.keys().copied())))],
        });
        let mut seen = HashSet::new();
        lines.filter(|line| seen.insert(line.clone())).collect()
    }
}

impl Node {
    /// A name of letters alone may be any word of the text.
    fn is_named_in(&self, text: &str) -> bool {
        let is_distinct =
            !self.name.chars().all(char::is_alphabetic) || text.starts_with(&format!("{} will ", self.name));
        (is_distinct && has_word(text, &self.name))
            || self.aliases.iter().any(|it| it.starts_with(&self.name) && has_word(text, it))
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
