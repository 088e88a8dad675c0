//! Gates: steps that end when a condition holds, and that a refresh checks again.

mod dns;
mod gate;
mod http;
mod resolver;
mod tcp;

use kprov_contract::prelude::*;

pub use dns::GateDns;
pub use gate::{Gate, Gates};
pub use http::GateHttp;
pub use resolver::resolve;
pub use tcp::GateTcp;

use crate::host::Ordering;

impl Provider for Gates {
    fn offers(self: Arc<Self>) -> Offers {
        offers!(self; GateDns, GateTcp, GateHttp)
    }

    fn patience(&self, object: &Value) -> Option<Duration> {
        Partial::<Ordering>::of(object).known(Ordering::TIMEOUT).map(|timeout| timeout.limit)
    }
}
