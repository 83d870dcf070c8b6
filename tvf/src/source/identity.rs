//! The server's own AWS identity.

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use quayside_types::{Result, bail};

use super::Access;

/// A builder that has the named kind of credentials, and cannot fall back on another.
pub(super) fn builder(kind: &str, access: &Access) -> Result<AmazonS3Builder> {
    let (needed, optional): (&[&str], &[&str]) = match kind {
        "ENV" => (&["AWS_ACCESS_KEY_ID"], &["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]),
        "CONTAINER" => (&["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"], &[]),
        "WEB_IDENTITY" => (&["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"], &[]),
        "INSTANCE_PROFILE" => (&[], &[]),
        _ => bail!(
            Unsupported,
            "s3.credentials_provider_type {kind} is not supported: use ANONYMOUS, ENV, WEB_IDENTITY, CONTAINER or INSTANCE_PROFILE"
        ),
    };
    access.require_administrator("the server's cloud identity")?;
    if !access.has_cloud_identity {
        bail!(
            AccessDenied,
            "s3.credentials_provider_type {kind} is off: give keys, or start the server with enable_cloud_identity"
        );
    }
    let mut builder = AmazonS3Builder::new();
    for name in needed.iter().chain(optional) {
        match (std::env::var(name), name.to_lowercase().parse::<AmazonS3ConfigKey>()) {
            (Ok(value), Ok(key)) => builder = builder.with_config(key, value),
            (Err(_), _) if needed.contains(name) => {
                bail!(Invalid, "s3.credentials_provider_type {kind} needs {name} in the server's environment")
            }
            _ => {}
        }
    }
    Ok(builder)
}
