//! A RabbitMQ broker with its management API. The user is `guest`, and so is the password.

use std::path::PathBuf;

use anyhow::Result;

use super::{http, listen};
use crate::{Installed, Process, Run, Scratch, Tool, free_port};

pub struct RabbitMq {
    amqp_port: u16,
    management_port: u16,
    tls_port: Option<u16>,
    epmd_port: u16,
    cluster_port: u16,
    tool: Installed,
    broker: Option<Process>,
    _epmd: Process,
    scratch: Scratch,
}

impl RabbitMq {
    pub fn start() -> Result<Self> {
        Self::launch(None)
    }

    /// Also serves the management API over TLS, with a certificate from a private CA.
    pub fn start_with_tls() -> Result<Self> {
        Self::launch(Some(free_port()?))
    }

    fn launch(tls_port: Option<u16>) -> Result<Self> {
        let (tool, epmd_port) = (Tool::RabbitMq.install()?, free_port()?);
        // Left to itself, Erlang starts a port mapper that detaches and never ends.
        let mut epmd = tool.command("epmd");
        epmd.args(["-address", "127.0.0.1", "-port", &epmd_port.to_string()]);
        let mut server = Self {
            amqp_port: free_port()?,
            management_port: free_port()?,
            tls_port,
            epmd_port,
            cluster_port: free_port()?,
            broker: None,
            _epmd: listen(&mut epmd, epmd_port)?,
            tool,
            scratch: Scratch::new()?,
        };
        server.configure()?;
        server.start_again()?;
        Ok(server)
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
        let mut command = self.tool.command("rabbitmq-server");
        command
            .current_dir(folder)
            .env("HOME", folder)
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", self.epmd_port.to_string())
            // Loopback for the helper nodes too, and no spinning while idle.
            .env("ERL_AFLAGS", "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none")
            .env("RABBITMQ_DIST_PORT", self.cluster_port.to_string())
            .env("RABBITMQ_NODENAME", "rabbit@localhost")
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
