//! Terraform's real providers as plugins, and what `kprov init` installs.

#[cfg(feature = "aws")]
mod aws;
mod ephemeral;
mod examples;
mod faults;
mod features;
mod install;
mod modules;
mod oracle;
mod outputs;
