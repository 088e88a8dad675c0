//! The simplest provider.

use std::sync::Arc;

use kprov_contract::Provider;
use kprov_contract::dynamic::{DataSource, Resource};

/// A provider that is only a list of types.
pub struct Family(pub Vec<Arc<dyn Resource>>, pub Vec<Arc<dyn DataSource>>);

impl Provider for Family {
    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        self.0.clone()
    }

    fn data_sources(&self) -> Vec<Arc<dyn DataSource>> {
        self.1.clone()
    }

    /// These steps are brief, and those that run together share one write to the journal.
    fn concurrency(&self) -> usize {
        256
    }
}
