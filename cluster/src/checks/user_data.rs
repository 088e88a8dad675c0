//! Private keys in what a machine is given at boot, which is no secret from its processes or its network.

use kprov_contract::Review;
use kprov_lang::{Value, holds_private_key};

use crate::codes::SECRET_IN_USER_DATA;

const BOOT_DATA: [(&str, &[&str]); 6] = [
    ("aws_instance", &["user_data", "user_data_base64"]),
    ("vsphere_virtual_machine", &["extra_config"]),
    ("lab_machine", &["ignition"]),
    ("metal_machine", &["ignition"]),
    ("matchbox_profile", &["raw_ignition", "container_linux_config", "generic_config"]),
    ("matchbox_group", &["metadata"]),
];

pub fn check(review: &mut Review) {
    for (kind, arguments) in BOOT_DATA {
        for resource in review.planned(kind) {
            // The argument's own lines may hold the key, so the finding shows the block's header.
            review.judge(resource, "", move |look| {
                let argument = arguments.iter().find(|argument| holds_key(&look.get(argument)))?;
                let message = format!("`{argument}` holds a private key, and boot data can be read without logging in");
                Some(SECRET_IN_USER_DATA.finding(message).help("deliver the key with `host_file`"))
            });
        }
    }
}

fn holds_key(value: &Value) -> bool {
    value.as_str().is_some_and(holds_private_key) || value.children().any(holds_key)
}
