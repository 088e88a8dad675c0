//! Holds a plan's summary against the plan's JSON, which has a line for each disruption of each node.

use super::Project;
use super::libraries::*;

impl Project {
    /// Each disruption of a saved plan is in its summary, and above its comment's fold, with the node that it
    /// concerns. Gives the summary.
    #[track_caller]
    pub fn assert_summary_omits_nothing(&self, file: &str) -> String {
        let plan = self.run(&["show", "-json", file]).ok().json();
        let changes = plan["resource_changes"].as_array().unwrap().iter();
        let hosts = changes.filter(|change| change["type"] == "ssh_host");
        let nodes: Vec<_> = hosts.filter_map(|host| host["index"].as_str()).collect();
        let (summary, comment) =
            (self.run(&["show", file]).ok().stdout, self.run(&["show", "-markdown", file]).ok().stdout);
        let above = comment.split("<details>").next().unwrap();
        for (text, bullet) in [(&*summary, "  ! "), (above, "- ` ")] {
            let lines: Vec<_> = text.lines().filter_map(|line| line.strip_prefix(bullet)).map(words).collect();
            for disruption in plan["disruptions"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()) {
                let is_told = lines.iter().any(|line| tells(line, disruption, &nodes));
                assert!(is_told, "nothing says {disruption:?} in:\n{text}");
            }
        }
        for row in summary.lines().filter(|row| row.ends_with("no change") || row.ends_with("with no restart")) {
            let spared = nodes.iter().filter(|node| words(row).contains(**node)).copied().collect::<Vec<_>>();
            let hits = plan["disruptions"].as_array().unwrap().iter().flat_map(|it| words(it.as_str().unwrap()));
            assert!(
                hits.into_iter().all(|word| !spared.iter().any(|node| stands_for(&word, node))),
                "{row} is untrue in:\n{summary}"
            );
        }
        summary
    }
}

fn stands_for(word: &str, node: &str) -> bool {
    word == node || word.starts_with(&format!("{node}.")) || word.ends_with(&format!("-{node}"))
}

/// Its words, with each run of names such as `w1 to w9` written out.
pub fn words(line: &str) -> BTreeSet<String> {
    let parts: Vec<_> = line.split([' ', ',', ':', '"']).filter(|part| !part.is_empty()).collect();
    let mut words: BTreeSet<_> = parts.iter().map(ToString::to_string).collect();
    for run in parts.windows(3).filter(|run| run[1] == "to") {
        let prefix = run[0].trim_end_matches(|c: char| c.is_ascii_digit());
        let ends = [run[0], run[2]].map(|end| end.strip_prefix(prefix)?.parse::<u32>().ok());
        if let [Some(first), Some(last)] = ends {
            let width = run[0].len() - prefix.len();
            words.extend((first..=last).map(|number| format!("{prefix}{number:0width$}")));
        }
    }
    words
}

/// Whether a line has every word of a disruption. One that stands for a node may be that node's name.
fn tells(line: &BTreeSet<String>, disruption: &str, nodes: &[&str]) -> bool {
    let is_of_all = line.contains("all") && line.contains(&nodes.len().to_string());
    words(disruption).iter().all(|word| {
        let is_instance = word.starts_with("i-") && line.contains("instances");
        let names_it =
            nodes.iter().find(|node| stands_for(word, node)).is_some_and(|node| is_of_all || line.contains(*node));
        line.contains(word) || line.contains(&format!("{word}s")) || names_it || is_instance
    })
}
