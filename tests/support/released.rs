//! Working directories that the released kprov left, from `tests/fixtures/released`.

use super::libraries::*;
use super::{Project, Run, checkout, sh};

impl Project {
    pub fn released(name: &str) -> Project {
        let (project, archive) = (Project::new(""), checkout().join(format!("tests/fixtures/released/{name}.tar.gz")));
        let mut tar = Command::new("tar");
        Run::from(tar.args(["--no-same-owner", "-xzf"]).arg(archive).current_dir(project.dir()).output().unwrap()).ok();
        project
    }

    /// Takes its modules from a copy in `later-release`, which gives every machine one more file.
    #[must_use]
    pub fn with_a_later_release(self) -> Project {
        let modules = self.path("later-release");
        sh(&format!("cp -rL {:?} {modules:?}", checkout().join("templates"))).ok();
        let hostname = "\"/etc/hostname\" =";
        self.edit("later-release/parts/flatcar/main.tf", hostname, &format!("\"/etc/later\" = \"\"\n{hostname}"));
        self.env("KPROV_MODULES_DIR", modules.to_str().unwrap())
    }

    /// What the released kprov printed, which it left in `seen/`.
    #[track_caller]
    pub fn seen(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(&format!("seen/{name}.json"))).unwrap()
    }

    /// Today's kprov finds every object, attribute and output that the released one did.
    #[track_caller]
    pub fn assert_opens_whole(&self) {
        assert_eq!(self.run(&["state", "list"]).ok().stdout, self.read("seen/list"));
        assert_eq!(self.run(&["output", "-json"]).ok().json(), self.seen("outputs"));
        let shown = self.run(&["show", "-json", "-show-sensitive"]).ok().json();
        assert_holds("values", &shown["values"], &self.seen("show")["values"]);
        self.run(&["show"]).ok().says("(sensitive value)").never_says("PRIVATE KEY");
    }
}

/// Everything in `then` is in `now`, whose objects may have gained keys.
#[track_caller]
pub fn assert_holds(path: &str, now: &Value, then: &Value) {
    match (now, then) {
        (Value::Object(_), Value::Object(entries)) => {
            for (key, value) in entries {
                assert_holds(&format!("{path}.{key}"), &now[key], value);
            }
        }
        (Value::Array(items), Value::Array(old)) if items.len() == old.len() => {
            for (index, (item, old)) in items.iter().zip(old).enumerate() {
                assert_holds(&format!("{path}[{index}]"), item, old);
            }
        }
        _ => assert_eq!(now, then, "at {path}"),
    }
}
