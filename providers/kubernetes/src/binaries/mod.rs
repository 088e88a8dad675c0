//! The programs that kprov delivers.

mod binary;
mod download;
mod mirror;
mod recorded;
mod step;
mod tool;
mod upstream;

use kprov_contract::prelude::*;

pub use binary::{ReleaseBinary, Releases};
pub use step::ReleaseStep;

impl Provider for Releases {
    fn offers(self: Arc<Self>) -> Offers {
        offers!(self; ; ReleaseBinary, ReleaseStep, tool::ReleaseTool)
    }
}
