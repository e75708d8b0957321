//! Short-lived credentials from STS, which a session policy confines to some folders.

use std::time::{Duration, SystemTime};

use object_store::aws::AwsAuthorizer;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Scope;
use crate::{Error, Result, Storage};

/// The longest that AWS gives to a caller who has itself assumed a role.
const LIFETIME: Duration = Duration::from_secs(3600);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Stores other than AWS's have no roles, but want the parameter.
const NO_ROLE: &str = "arn:aws:iam::000000000000:role/calve";

#[derive(Debug, Clone, Default)]
pub struct Sts {
    /// AWS needs one.
    pub role_arn: Option<String>,
    /// By default the S3 endpoint if there is one, and else AWS's for the region.
    pub endpoint: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Vended {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: String,
    /// By this machine's clock.
    #[serde(skip, default = "SystemTime::now")]
    pub expires: SystemTime,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    assume_role_result: Option<Assumed>,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Assumed {
    credentials: Vended,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Refusal {
    code: String,
}

impl Storage {
    /// `user` appears in the store's own logs.
    pub async fn vend(&self, sts: &Sts, scope: &Scope, user: &str) -> Result<Vended> {
        let failed = |cause: &dyn ToString| Error::Sts { location: scope.name().to_owned(), cause: cause.to_string() };
        let settings = self.s3_settings();
        let endpoint = match (sts.endpoint.clone().or(settings.endpoint), &sts.role_arn) {
            (Some(endpoint), _) => endpoint,
            (None, Some(_)) => format!("https://sts.{}.amazonaws.com", settings.region),
            (None, None) => return Err(failed(&"the server was started without --sts-role-arn")),
        };
        let role = sts.role_arn.as_deref().unwrap_or(NO_ROLE);
        let session: String = user.chars().filter(char::is_ascii_alphanumeric).take(48).collect();
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", "AssumeRole"), ("Version", "2011-06-15"), ("RoleArn", role)])
            .append_pair("RoleSessionName", &format!("calve-{session}"))
            .append_pair("DurationSeconds", &LIFETIME.as_secs().to_string())
            .append_pair("Policy", &policy(scope, role.split(':').nth(1).unwrap_or("aws"))?.to_string())
            .finish();
        let url = url::Url::parse(&endpoint).map_err(|error| failed(&error))?;
        let request = http::Request::post(url.as_str()).header("content-type", "application/x-www-form-urlencoded");
        let mut request = request.body(form.into()).map_err(|error| failed(&error))?;
        AwsAuthorizer::new(&*self.own_credential(scope).await?, "sts", &settings.region).authorize(&mut request, None);

        let (client, expires) = (self.web().map_err(|error| failed(&error))?.0, SystemTime::now() + LIFETIME);
        let exchange = async { client.execute(request).await?.into_body().bytes().await };
        let body = tokio::time::timeout(TIMEOUT, exchange).await.map_err(|error| failed(&error))?;
        match quick_xml::de::from_reader(&body.map_err(|error| failed(&error))?[..]) {
            Ok(Reply { assume_role_result: Some(assumed), .. }) => Ok(Vended { expires, ..assumed.credentials }),
            // Its message may quote the server's key.
            Ok(Reply { error: Some(refusal), .. }) => Err(failed(&refusal.code)),
            _ => Err(failed(&"the endpoint does not answer as STS does")),
        }
    }
}

fn policy(scope: &Scope, partition: &str) -> Result<Value> {
    let mut statements = Vec::new();
    for folder in &scope.0 {
        if folder.prefix.contains(['*', '?', '$']) {
            return Err(Error::invalid(&folder.grant.location, "a policy would take its *, ? or $ for a pattern"));
        }
        let (bucket, files) = (format!("arn:{partition}:s3:::{}", folder.bucket), format!("{}*", folder.prefix));
        let mut actions = vec!["s3:GetObject"];
        if folder.grant.writes {
            actions.extend([
                "s3:PutObject",
                "s3:DeleteObject",
                "s3:AbortMultipartUpload",
                "s3:ListMultipartUploadParts",
            ]);
            let metadata = format!("{bucket}/{files}{}", super::METADATA_SUFFIX);
            statements.push(json!({"Effect": "Deny", "Action": ["s3:PutObject"], "Resource": [metadata]}));
        }
        statements.extend([
            json!({"Effect": "Allow", "Action": actions, "Resource": [format!("{bucket}/{files}")]}),
            json!({"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": [bucket],
                "Condition": {"StringLike": {"s3:prefix": [files]}}}),
        ]);
    }
    Ok(json!({"Version": "2012-10-17", "Statement": statements}))
}
