//! The releases that profiles boot from.

use std::collections::HashMap;

use anyhow::Result;

use super::release::Release;
use crate::matchbox::messages::Profile;
use crate::matchbox::{Directory, Kind};
use crate::serve::mirror::Index;

#[derive(Default)]
pub struct Named {
    /// How often each is named, which is at least once.
    pub releases: HashMap<Release, usize>,
    /// Grows with each new or changed profile.
    pub edition: u64,
}

impl Index for Named {
    type Item = Profile;
    const KIND: Kind = Kind::Profile;

    fn read(store: &Directory, file: &str) -> Result<Option<Profile>> {
        store.read_profile(file)
    }

    fn add(&mut self, _file: &str, profile: &Profile) {
        self.edition += 1;
        for release in profile.boot.iter().flat_map(Release::named_by) {
            *self.releases.entry(release).or_default() += 1;
        }
    }

    fn remove(&mut self, _file: &str, profile: &Profile) {
        for release in profile.boot.iter().flat_map(Release::named_by) {
            if let Some(count @ 2..) = self.releases.remove(&release) {
                self.releases.insert(release, count - 1);
            }
        }
    }
}
