//! What is wrong with a config, in the spelling that its author used.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Ignition,
    Butane,
}

/// An Ignition field's name as Butane writes it.
pub fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for c in name.replace("MiB", "Mib").chars() {
        if c.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(c.to_ascii_lowercase());
    }
    snake
}

pub struct Report {
    pub spec: u8,
    pub dialect: Dialect,
    pub place: Vec<String>,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Report {
    /// Reports a field of the object being checked. `problem` completes a sentence about it.
    pub fn error(&mut self, field: &str, problem: &str) {
        self.errors.push(format!("{} {problem}", self.path(field)));
    }

    pub fn require(&mut self, holds: bool, field: &str, problem: &str) {
        if !holds {
            self.error(field, problem);
        }
    }

    pub fn warn(&mut self, field: &str, problem: &str) {
        self.warnings.push(format!("{} {problem}", self.path(field)));
    }

    pub fn path(&self, field: &str) -> String {
        let path = self.place.iter().map(String::as_str).chain([field]).collect::<Vec<_>>().join(".");
        if self.dialect == Dialect::Butane { snake_case(&path) } else { path }
    }
}
