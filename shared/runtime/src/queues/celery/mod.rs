//! Asks Celery's nodes who is busy, and cancels their consumers, over whichever broker they use.

mod node;
pub mod pidbox;

use std::collections::BTreeMap;
use std::sync::Mutex;

use async_trait::async_trait;
use headcount_core::Failure;
use headcount_core::spec::WorkerMode;
use headcount_engine::{Advice, Framework, Process, Roster};
use headcount_store::lock;
use serde_json::json;

use crate::failures::short;
use node::Node;
use pidbox::{Answers, Broker, Command, Pidbox};

/// Stands for nodes that are connected, and that neither answer nor have a mailbox of their own.
const NAMELESS: &str = "a node with no mailbox";

pub struct Celery {
    broker: Box<dyn Broker>,
    /// The last roster, by name. It tells the pid and the queues of a node that has since fallen silent.
    known: Mutex<BTreeMap<String, Node>>,
}

impl Celery {
    pub fn new(broker: impl Broker + 'static) -> Self {
        Self { broker: Box::new(broker), known: Mutex::default() }
    }

    async fn survey(&self, pidbox: &mut Pidbox) -> Result<Vec<Node>, Failure> {
        let answers = pidbox.ask(&node::survey(), None).await?;
        let read = |(name, said): (&String, _)| Node::from_survey(name, said).unwrap_or_else(|| self.unheard(name));
        let mut nodes: Vec<Node> = answers.by_node.iter().map(read).collect();
        nodes.extend(silent(&answers, pidbox.nodes()).into_iter().map(|name| self.unheard(name)));

        let mut stopped: Vec<&mut Node> = nodes.iter_mut().filter(|node| node.needs_recount()).collect();
        let names: Vec<String> = stopped.iter().map(|node| node.name.clone()).collect();
        if !names.is_empty() {
            let answers = pidbox.ask(&node::recount(), Some(&names)).await?;
            for node in &mut stopped {
                node.add_recount(answers.by_node.get(&node.name));
            }
        }
        Ok(nodes)
    }

    fn unheard(&self, name: &str) -> Node {
        Node { name: name.to_owned(), activity: None, ..lock(&self.known).get(name).cloned().unwrap_or_default() }
    }

    /// Gives the command once for each queue.
    async fn tell(&self, process: &Process, method: &'static str, queues: &[String]) -> Result<(), Failure> {
        let commands: Vec<Command> =
            queues.iter().map(|queue| Command { method, arguments: json!({ "queue": queue }) }).collect();
        let mut pidbox = Pidbox::open(&*self.broker).await?;
        let answers = pidbox.ask(&commands, Some(std::slice::from_ref(&process.id))).await;
        pidbox.close().await;
        let said = answers?.by_node.remove(&process.id).unwrap_or_default();
        let agreed = said.iter().filter(|answers| answers.iter().any(|answer| answer["ok"].is_string())).count();
        if agreed < commands.len() {
            return Err(Failure::uncertain(format!("the Celery node {} has not confirmed it", short(&process.id))));
        }
        Ok(())
    }
}

/// The nodes that may have been reached and have said nothing. When all have answered, the other mailboxes are stale.
fn silent<'a>(answers: &Answers, with_mailbox: &'a [String]) -> Vec<&'a str> {
    let answered: usize = answers.by_node.values().filter_map(|said| said.iter().map(Vec::len).max()).sum();
    if answered >= answers.reached {
        return Vec::new();
    }
    let mut silent: Vec<&str> =
        with_mailbox.iter().map(String::as_str).filter(|name| !answers.by_node.contains_key(*name)).collect();
    if answered + silent.len() < answers.reached {
        silent.push(NAMELESS);
    }
    silent
}

#[async_trait]
impl Framework for Celery {
    fn kind(&self) -> WorkerMode {
        WorkerMode::Celery
    }

    async fn roster(&self, _: &[&str]) -> Result<Roster, Failure> {
        let mut pidbox = Pidbox::open(&*self.broker).await?;
        let nodes = self.survey(&mut pidbox).await;
        pidbox.close().await;
        let nodes = nodes?;
        let processes = nodes.iter().map(Node::process).collect();
        *lock(&self.known) = nodes.into_iter().map(|node| (node.name.clone(), node)).collect();
        Ok(Roster { processes, finished: None })
    }

    /// It holds when the node reconnects. A restart undoes it, which the next roster shows.
    async fn stop(&self, process: &Process) -> Result<(), Failure> {
        self.tell(process, "cancel_consumer", &process.queues).await
    }

    async fn resume(&self, process: &Process, queues: &[String]) -> Result<(), Failure> {
        self.tell(process, "add_consumer", queues).await
    }

    async fn inspect(&self, processes: &[&Process]) -> Vec<Advice> {
        let known = lock(&self.known);
        let nodes = || processes.iter().filter_map(|process| known.get(&process.id));
        let mut advice = Vec::new();
        if let Some(node) = nodes().find(|node| node.has_namesakes) {
            advice.push(Advice::error(
                format!("several Celery nodes are called {}, so none can be stopped alone", short(&node.name)),
                "give each a name of its own, as in sh -c 'exec celery worker -n $HEADCOUNT_WORKER_ID@%h'",
            ));
        }
        if let Some(node) = nodes().find(|node| node.is_solo) {
            advice.push(Advice::warning(
                format!("the Celery node {} has the solo pool, which cannot answer during a task", short(&node.name)),
                "use --pool prefork or threads, with --concurrency 1",
            ));
        }
        let prefetches = |node: &&Node| node.activity.as_ref().is_some_and(|activity| node.prefetch > activity.slots);
        if let Some(Node { name, prefetch, .. }) = nodes().find(prefetches) {
            advice.push(Advice::warning(
                format!(
                    "the Celery node {} prefetches {prefetch} tasks, whose waits are not seen and which no new worker can take",
                    short(name)
                ),
                "set worker_prefetch_multiplier = 1",
            ));
        }
        advice
    }
}
