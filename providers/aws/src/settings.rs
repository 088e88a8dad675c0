//! The `provider "aws"` block, and the clients that it describes.

use aws_sdk_ec2::config::retry::RetryConfig;
use kprov_contract::prelude::*;
use kprov_state::aws::{Account, Login, Role, redirected};

use crate::api::Clients;
use crate::fields::Given;

/// Amazon Web Services.
#[derive(Schema)]
#[schema(settings = "aws")]
pub struct Settings {
    /// The region. By default, that of `AWS_REGION` or the profile.
    region: Option<String>,
    /// A profile in the shared configuration.
    profile: Option<String>,
    /// An access key, in place of the standard credential chain.
    access_key: Option<String>,
    /// The access key's secret.
    #[schema(sensitive)]
    secret_key: Option<String>,
    /// The access key's session token.
    #[schema(sensitive)]
    token: Option<String>,
    /// A role to assume with those credentials.
    assume_role: Block<AssumeRole>,
    /// Tags for everything.
    default_tags: Block<DefaultTags>,
    /// URLs in place of AWS's own, or of `AWS_ENDPOINT_URL`.
    endpoints: Block<Endpoints>,
    /// kprov never makes this check, so either value will do.
    skip_credentials_validation: Option<bool>,
    /// kprov never makes this check, so either value will do.
    skip_region_validation: Option<bool>,
    /// kprov never makes this check, so either value will do.
    skip_requesting_account_id: Option<bool>,
}

#[derive(Schema)]
pub struct AssumeRole {
    /// The role.
    role_arn: String,
    /// The session's name. By default, `kprov`.
    session_name: Option<String>,
    /// The external ID that the role asks for.
    external_id: Option<String>,
    /// How long each session lasts, such as `1h`.
    duration: Option<String>,
}

#[derive(Schema)]
pub struct DefaultTags {
    /// The tags.
    tags: Option<BTreeMap<String, String>>,
}

#[derive(Schema, Default)]
pub struct Endpoints {
    /// The service's URL.
    ec2: Option<String>,
    /// The service's URL.
    elbv2: Option<String>,
    /// The service's URL.
    route53: Option<String>,
    /// The service's URL.
    sts: Option<String>,
}

impl Settings {
    pub async fn connect(self) -> Result<Clients> {
        let endpoints = self.endpoints.0.unwrap_or_default();
        let role = self.assume_role.0.filter(|role| !role.role_arn.is_empty()).map(|role| {
            let duration = role.duration.given().as_deref().map(Duration::parse).transpose()?;
            let (session_name, external_id) = (role.session_name.given(), role.external_id.given());
            anyhow::Ok(Role { arn: role.role_arn, session_name, external_id, duration })
        });
        let account = Account {
            region: self.region.given(),
            profile: self.profile.given(),
            access_key: self.access_key.given(),
            secret_key: self.secret_key.given(),
            token: self.token.given(),
            role: role.transpose()?,
            sts_endpoint: endpoints.sts.given(),
        };
        let Login { config: shared, region, .. } = account.log_in().await?;
        let shared = shared.into_builder().retry_config(RetryConfig::disabled()).build();
        Ok(Clients {
            ec2: aws_sdk_ec2::Client::new(&redirected(&shared, endpoints.ec2.given())),
            elb: aws_sdk_elasticloadbalancingv2::Client::new(&redirected(&shared, endpoints.elbv2.given())),
            route53: aws_sdk_route53::Client::new(&redirected(&shared, endpoints.route53.given())),
            region,
        })
    }
}
