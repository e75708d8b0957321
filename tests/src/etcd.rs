//! A one-member etcd cluster.

use crate::service::Service;

/// A running etcd with no keys.
pub struct Etcd {
    service: Service<2>,
    url: String,
}

impl Etcd {
    pub fn start() -> Self {
        let service = Service::start("etcd", "ready to serve client requests", |command, folder, ports| {
            let [client, peer] = ports.map(url);
            command.arg("--data-dir").arg(folder.join("data"));
            command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
            command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
            command.args(["--initial-cluster", &format!("default={peer}")]);
        });
        Self { url: url(service.ports[0]), service }
    }

    /// The client URL, `http://127.0.0.1:PORT`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Ends the server, so that its URL is unreachable.
    pub fn kill(&mut self) {
        self.service.process.kill();
    }
}

fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}
