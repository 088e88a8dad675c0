//! The `provider "aws"` block, and the clients that it describes.

use anyhow::Result;
use aws_sdk_ec2::config::retry::RetryConfig;
use kprov_contract::{Attr, Schema};
use kprov_lang::{Type, Value};
use kprov_state::aws::{Account, Login, Role, redirected};

use super::api::Clients;
use super::managed::{block, optional, text};

pub fn schema() -> Schema {
    let role = [
        Attr::required("role_arn", Type::String, "The role."),
        text("session_name", "The session's name. By default, `kprov`."),
        text("external_id", "The external ID that the role asks for."),
        text("duration", "How long each session lasts, such as `1h`."),
    ];
    let endpoints = ["ec2", "elbv2", "route53", "sts"].map(|service| text(service, "The service's URL."));
    let never = |name| Attr::optional(name, Type::Bool, "kprov never makes this check, so either value will do.");
    let attributes = [
        text("region", "The region. By default, that of `AWS_REGION` or the profile."),
        text("profile", "A profile in the shared configuration."),
        text("access_key", "An access key, in place of the standard credential chain."),
        text("secret_key", "The access key's secret.").sensitive(),
        text("token", "The access key's session token.").sensitive(),
        Attr::blocks("assume_role", 0, 1, "A role to assume with those credentials.", role),
        Attr::blocks(
            "default_tags",
            0,
            1,
            "Tags for everything.",
            [Attr::optional("tags", Type::map(Type::String), "The tags.")],
        ),
        Attr::blocks("endpoints", 0, 1, "URLs in place of AWS's own, or of `AWS_ENDPOINT_URL`.", endpoints),
        never("skip_credentials_validation"),
        never("skip_region_validation"),
        never("skip_requesting_account_id"),
    ];
    Schema::new("aws", "Amazon Web Services.", attributes)
}

pub async fn connect(config: &Value) -> Result<Clients> {
    let endpoint = |service| optional(block(config, "endpoints"), service);
    let account = Account {
        region: optional(config, "region"),
        profile: optional(config, "profile"),
        access_key: optional(config, "access_key"),
        secret_key: optional(config, "secret_key"),
        token: optional(config, "token"),
        role: role(block(config, "assume_role"))?,
        sts_endpoint: endpoint("sts"),
    };
    let Login { config: shared, region, .. } = account.log_in().await?;
    let shared = shared.into_builder().retry_config(RetryConfig::disabled()).build();
    let at = |service| redirected(&shared, endpoint(service));
    Ok(Clients {
        ec2: aws_sdk_ec2::Client::new(&at("ec2")),
        elb: aws_sdk_elasticloadbalancingv2::Client::new(&at("elbv2")),
        route53: aws_sdk_route53::Client::new(&at("route53")),
        region,
        writers: Default::default(),
    })
}

fn role(block: &Value) -> Result<Option<Role>> {
    let Some(arn) = optional(block, "role_arn") else { return Ok(None) };
    let duration = optional(block, "duration").filter(|text| !text.is_empty());
    Ok(Some(Role {
        arn,
        session_name: optional(block, "session_name"),
        external_id: optional(block, "external_id"),
        duration: duration.map(|text| kprov_kit::duration::parse(&text)).transpose()?,
    }))
}
