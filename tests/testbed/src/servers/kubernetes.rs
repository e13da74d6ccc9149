//! A Kubernetes control plane with no nodes: scaling a workload makes real Pod objects, which stay Pending.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{http, listen};
use crate::{Installed, Process, Run, Scratch, Tool, free_port};

pub struct Kubernetes {
    port: u16,
    tool: Installed,
    processes: Vec<Process>,
    scratch: Scratch,
}

impl Kubernetes {
    /// The administrator's.
    pub const TOKEN: &str = "testtoken";

    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    /// With more controllers, such as "horizontalpodautoscaling".
    pub fn start_with(controllers: &[&str]) -> Result<Self> {
        let (tool, scratch) = (Tool::Kubernetes.install()?, Scratch::new()?);
        let mut cluster = Self { port: free_port()?, tool, processes: Vec::new(), scratch };
        cluster.write_kubeconfig("kubeconfig", Self::TOKEN)?;
        let etcd = cluster.start_etcd()?;
        cluster.start_api_server(&etcd)?;
        cluster.start_controllers(controllers)?;
        Ok(cluster)
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// The kubeconfig file of an administrator.
    pub fn kubeconfig(&self) -> PathBuf {
        self.scratch.path().join("kubeconfig")
    }

    /// The API server's certificate, and then its CA's. Its key is beside it, as `.key`.
    pub fn certificate(&self) -> PathBuf {
        self.scratch.path().join("certs/apiserver.crt")
    }

    /// Writes a kubeconfig file for another identity, such as a token from `kubectl create token`.
    pub fn write_kubeconfig(&self, name: &str, token: &str) -> Result<PathBuf> {
        let authority = self.certificate();
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{ "name": "test", "cluster": { "server": self.url(), "certificate-authority": authority } }],
            "users": [{ "name": "test", "user": { "token": token } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test", "namespace": "default" } }],
        });
        self.scratch.write(name, config.to_string())
    }

    /// `kubectl`, as the administrator.
    pub fn kubectl(&self) -> Command {
        let mut command = self.tool.command("kubectl");
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.scratch.path().join("cache"));
        command
    }

    /// SIGSTOP makes the controllers lag, and SIGCONT lets them catch up.
    pub fn signal_controllers(&self, signal: Signal) -> Result<()> {
        let manager = self.processes.last().context("the controllers have not started")?;
        Ok(kill(Pid::from_raw(manager.id().cast_signed()), signal)?)
    }

    fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = self.tool.command(program);
        command.current_dir(self.scratch.path()).args(arguments.split_whitespace());
        command
    }

    fn start_etcd(&mut self) -> Result<String> {
        let port = free_port()?;
        let (clients, peers) = (http(port), http(free_port()?));
        let arguments = format!(
            "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients} \
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        );
        self.processes.push(listen(&mut self.command("etcd", &arguments), port)?);
        Ok(clients)
    }

    fn start_api_server(&mut self, etcd: &str) -> Result<()> {
        self.command("openssl", "genrsa -out accounts.key 2048").read()?;
        self.scratch.write("tokens.csv", format!("{},admin,1,system:masters\n", Self::TOKEN))?;
        let arguments = format!(
            "--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={} \
             --endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
             --service-account-issuer=https://localhost --service-cluster-ip-range=10.0.0.0/24",
            self.port
        );
        let mut server = listen(&mut self.command("kube-apiserver", &arguments), self.port)?;
        server.wait_until("the API server", |_| self.kubectl().args(["get", "--raw=/readyz"]).read().is_ok())?;
        self.processes.push(server);
        Ok(())
    }

    fn start_controllers(&mut self, more: &[&str]) -> Result<()> {
        let controllers = [&["deployment", "replicaset", "statefulset", "serviceaccount"], more].concat().join(",");
        let arguments =
            format!("--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --controllers={controllers}");
        let mut manager = Process::spawn(&mut self.command("kube-controller-manager", &arguments))?;
        // No pod can be made until a controller has made this account.
        manager.wait_until("the controllers", |_| self.kubectl().args(["get", "sa", "default"]).read().is_ok())?;
        self.processes.push(manager);
        Ok(())
    }
}
