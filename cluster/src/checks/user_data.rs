//! Private keys in what a machine is given at boot, which is no secret from its processes or its network.

use kprov_lang::holds_private_key;

use crate::prelude::*;

pub fn check(review: &mut Review) {
    for (resource, claim) in review.claims.clone().iter().cloned() {
        let Claim::BootData(argument) = claim else { continue };
        // The argument's own lines may hold the key, so the finding shows the block's header.
        review.judge(resource, "", move |look, _| {
            let name = holds_key(&look.at(&argument.value)).then_some(argument.name)?;
            let message = format!("`{name}` holds a private key, and boot data can be read without logging in");
            Some(SECRET_IN_USER_DATA.finding(message).help("deliver the key with `host_file`"))
        });
    }
}

fn holds_key(value: &Value) -> bool {
    value.as_str().is_some_and(holds_private_key) || value.children().any(holds_key)
}
