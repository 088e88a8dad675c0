//! Private keys in what a machine is given at boot, which is no secret from its processes or its network.

use kprov_lang::holds_private_key;

use crate::prelude::*;

pub fn check(review: &mut Review) {
    for claims in review.claims.clone().chunk_by(|one, next| one.0 == next.0) {
        let data = claims.iter().filter_map(|(_, claim)| if let Claim::BootData(it) = claim { Some(it) } else { None });
        let (resource, data) = (claims[0].0, data.cloned().collect_vec());
        if data.is_empty() {
            continue;
        }
        // The argument's own lines may hold the key, so the finding shows the block's header.
        review.judge(resource, "", move |look, _| {
            let name = data.iter().find(|argument| holds_key(&look.at(&argument.value)))?.name;
            let message = format!("`{name}` holds a private key, and boot data can be read without logging in");
            Some(SECRET_IN_USER_DATA.finding(message).help("deliver the key with `host_file`"))
        });
    }
}

fn holds_key(value: &Value) -> bool {
    value.as_str().is_some_and(holds_private_key) || value.children().any(holds_key)
}
