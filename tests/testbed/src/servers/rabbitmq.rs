//! A RabbitMQ broker with its management API. The user is `guest`, and so is the password.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;

use super::{http, listen};
use crate::{Installed, Process, Run, Scratch, Tool, free_port};

const FIRST_NODE: &str = "rabbit@localhost";
const SECOND_NODE: &str = "hare@localhost";

pub struct RabbitMq {
    node: &'static str,
    amqp_port: u16,
    management_port: u16,
    tls_port: Option<u16>,
    epmd_port: u16,
    cluster_port: u16,
    tool: Installed,
    broker: Option<Process>,
    epmd: Arc<Process>,
    scratch: Scratch,
}

impl RabbitMq {
    pub fn start() -> Result<Self> {
        Self::launch(Tool::RabbitMq, None)
    }

    /// Also serves the management API over TLS, with a certificate from a private CA.
    pub fn start_with_tls() -> Result<Self> {
        Self::launch(Tool::RabbitMq, Some(free_port()?))
    }

    pub fn start_old() -> Result<Self> {
        Self::launch(Tool::OldRabbitMq, None)
    }

    fn launch(tool: Tool, tls_port: Option<u16>) -> Result<Self> {
        let (tool, epmd_port) = (tool.install()?, free_port()?);
        // Left to itself, Erlang starts a port mapper that detaches and never ends.
        let mut epmd = tool.command("epmd");
        epmd.args(["-address", "127.0.0.1", "-port", &epmd_port.to_string()]);
        let mut server = Self {
            node: FIRST_NODE,
            amqp_port: free_port()?,
            management_port: free_port()?,
            tls_port,
            epmd_port,
            cluster_port: free_port()?,
            broker: None,
            epmd: listen(&mut epmd, epmd_port)?.into(),
            tool,
            scratch: Scratch::new()?,
        };
        server.configure()?;
        server.start_again()?;
        Ok(server)
    }

    /// Starts a node that forms a cluster with this one.
    pub fn start_second_node(&self) -> Result<Self> {
        let mut server = Self {
            node: SECOND_NODE,
            amqp_port: free_port()?,
            management_port: free_port()?,
            tls_port: None,
            epmd_port: self.epmd_port,
            cluster_port: free_port()?,
            broker: None,
            epmd: Arc::clone(&self.epmd),
            tool: self.tool.clone(),
            scratch: Scratch::new()?,
        };
        std::fs::copy(self.scratch.path().join(".erlang.cookie"), server.scratch.path().join(".erlang.cookie"))?;
        server.configure()?;
        server.start_again()?;
        Ok(server)
    }

    /// Makes this node the leader of a quorum queue of the default vhost.
    pub fn take_lead_of(&self, queue: &str) -> Result<()> {
        let script = format!(
            r#"{{ok, Q}} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{queue}">>)),
               {{migrated, _}} = rabbit_quorum_queue:transfer_leadership(Q, node())."#
        );
        self.command("rabbitmqctl").args(["eval", &script]).read().map(drop)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.tool.command(program);
        command
            .current_dir(self.scratch.path())
            .env("HOME", self.scratch.path())
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", self.epmd_port.to_string())
            // Loopback for the helper nodes too, and no spinning while idle.
            .env("ERL_AFLAGS", "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none")
            .env("RABBITMQ_NODENAME", self.node);
        command
    }

    fn configure(&self) -> Result<()> {
        let Self { amqp_port, management_port, .. } = self;
        let mut settings = format!(
            "listeners.tcp.1 = 127.0.0.1:{amqp_port}\n\
             management.tcp.ip = 127.0.0.1\n\
             management.tcp.port = {management_port}\n\
             distribution.listener.interface = 127.0.0.1\n\
             log.console = true\n"
        );
        if self.node == SECOND_NODE {
            settings += &format!(
                "cluster_formation.peer_discovery_backend = classic_config\n\
                 cluster_formation.classic_config.nodes.1 = {FIRST_NODE}\n\
                 cluster_formation.classic_config.nodes.2 = {SECOND_NODE}\n"
            );
        }
        if let Some(port) = self.tls_port {
            self.issue_certificate()?;
            let folder = self.scratch.path().display();
            settings += &format!(
                "management.ssl.ip = 127.0.0.1\n\
                 management.ssl.port = {port}\n\
                 management.ssl.cacertfile = {folder}/ca.pem\n\
                 management.ssl.certfile = {folder}/server.pem\n\
                 management.ssl.keyfile = {folder}/server.key\n"
            );
        }
        self.scratch.write("rabbitmq.conf", settings)?;
        self.scratch.write("plugins", "[rabbitmq_management].")?;
        Ok(())
    }

    fn issue_certificate(&self) -> Result<()> {
        for particulars in [
            "-subj /CN=test-ca -keyout ca.key -out ca.pem",
            "-subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:localhost",
        ] {
            let mut openssl = self.tool.command("openssl");
            openssl.current_dir(self.scratch.path()).args(["req", "-x509", "-newkey", "rsa:2048", "-nodes"]);
            openssl.args(particulars.split_whitespace()).read()?;
        }
        Ok(())
    }

    /// Shuts the broker down in good order, so durable queues and persistent messages are kept.
    pub fn stop(&mut self) -> Result<()> {
        if let Some(mut broker) = self.broker.take() {
            broker.terminate()?;
        }
        Ok(())
    }

    /// Starts it after [`Self::stop`], on the same ports and with the same data.
    pub fn start_again(&mut self) -> Result<()> {
        self.stop()?;
        let folder = self.scratch.path();
        let mut command = self.command("rabbitmq-server");
        command
            .env("RABBITMQ_DIST_PORT", self.cluster_port.to_string())
            .env("RABBITMQ_CONFIG_FILE", folder.join("rabbitmq.conf"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", folder.join("plugins"))
            .env("RABBITMQ_MNESIA_BASE", folder.join("data"))
            .env("RABBITMQ_LOG_BASE", folder.join("log"));
        let broker = self.broker.insert(Process::spawn(&mut command)?);
        broker.wait_for_output("Server startup complete")?;
        [self.amqp_port, self.management_port].into_iter().try_for_each(|port| broker.wait_for_port(port))
    }

    pub fn amqp_url(&self) -> String {
        format!("amqp://guest:guest@127.0.0.1:{}/%2F", self.amqp_port)
    }

    pub fn management_url(&self) -> String {
        http(self.management_port)
    }

    /// The management API over TLS, and the PEM file of its CA. `None` unless started with TLS.
    pub fn tls(&self) -> Option<(String, PathBuf)> {
        self.tls_port.map(|port| (format!("https://127.0.0.1:{port}"), self.scratch.path().join("ca.pem")))
    }
}
