//! Other systems report changes some time after they are made, which is too late.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

pub enum Watch {}

impl Watch {
    pub fn new(_folder: &Path) -> io::Result<Watch> {
        Err(io::Error::other("that needs Linux"))
    }

    pub fn add(&mut self, _name: &str) -> bool {
        match *self {}
    }

    pub fn changes(&mut self) -> Option<BTreeSet<String>> {
        match *self {}
    }
}
