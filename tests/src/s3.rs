//! An S3 server: MinIO, with one empty bucket.

use std::fs;

use crate::service::Service;

const BUCKET: &str = "calve";

/// A running S3 server.
pub struct S3 {
    service: Service<1>,
    endpoint: String,
}

impl S3 {
    pub const ACCESS_KEY: &str = "calve-test";
    pub const SECRET_KEY: &str = "calve-test-secret";
    pub const REGION: &str = "us-east-1";

    pub fn start() -> Self {
        let service = Service::start("minio", "API: http://", |command, folder, [port]| {
            // MinIO takes each top-level folder for a bucket, which spares us a signed request.
            let data = folder.join("data");
            fs::create_dir_all(data.join(BUCKET)).expect("cannot make the bucket's folder");
            command.arg("server").arg(data).args(["--address", &format!("127.0.0.1:{port}")]);
            command.envs([("MINIO_ROOT_USER", Self::ACCESS_KEY), ("MINIO_ROOT_PASSWORD", Self::SECRET_KEY)]);
            command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        });
        Self { endpoint: format!("http://127.0.0.1:{}", service.ports[0]), service }
    }

    /// `http://127.0.0.1:PORT`.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// The name of the bucket that exists.
    pub fn bucket(&self) -> &str {
        BUCKET
    }

    /// The `AWS_*` variables that point a client at this server and nowhere else.
    pub fn env(&self) -> Vec<(String, String)> {
        let variables = [
            ("AWS_ACCESS_KEY_ID", Self::ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET_KEY),
            ("AWS_REGION", Self::REGION),
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// Ends the server, so that its endpoint is unreachable.
    pub fn kill(&mut self) {
        self.service.process.kill();
    }
}
