//! One command on one node. Whatever happens, a one-off pod is removed afterwards.

use std::collections::BTreeMap;
use std::time::Duration;

use termtrace_core::model::text::printable;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::watch;

use crate::Cluster;
use crate::remote::{Error, Host, OneOff};

const LONGEST_LINE: u64 = 4 << 20;
/// After Ctrl-C, for the command's last words.
const LAST_WORDS: Duration = Duration::from_secs(8);

/// A cluster, and the means to run termtrace on any of its nodes.
pub struct Sessions {
    pub(super) cluster: Cluster,
    one_off: OneOff,
    stopping: watch::Receiver<bool>,
}

/// How a command ended, and the last that it logged.
pub(super) struct Ending {
    pub code: u8,
    pub log: String,
}

impl Sessions {
    /// Every command is cut short once `interrupted` is ready, as it is on Ctrl-C.
    pub fn new(
        cluster: Cluster,
        one_off: OneOff,
        interrupted: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let (stop, stopping) = watch::channel(false);
        tokio::spawn(async move {
            interrupted.await;
            stop.send_replace(true);
        });
        Self { cluster, one_off, stopping }
    }

    /// By node. A user who may not list them can still use a one-off pod.
    pub(super) async fn agents(&self) -> BTreeMap<String, Host> {
        self.cluster.agents().await.unwrap_or_else(|error| {
            log::warn!("cannot look for agents: {}", printable(&error.to_string()));
            BTreeMap::new()
        })
    }

    pub(super) async fn stopped(&self) {
        let _ = self.stopping.clone().wait_for(|stop| *stop).await;
    }

    /// `line` gets each line of the output, and says whether it wants more.
    pub(super) async fn run(
        &self,
        node: &str,
        agent: Option<&Host>,
        args: &[String],
        limit: Duration,
        line: &mut dyn FnMut(&str) -> bool,
    ) -> Result<Ending, Error> {
        if let Some(trouble) = self.cluster.node_trouble(node).await {
            return Err(Error::NodeFault(format!("the node is not ready: {trouble}")));
        }
        let host = agent.cloned().unwrap_or_else(|| self.one_off.host(&self.cluster));
        let session = async {
            let connect = async {
                if host.is_one_off {
                    self.one_off.start(&self.cluster, &host, node).await?;
                }
                host.exec(&self.cluster, args).await
            };
            let process = tokio::select! {
                biased;
                () = self.stopped() => Err(Error::Interrupted),
                process = connect => process,
            };
            tokio::time::timeout(limit, self.attend(process?, line))
                .await
                .map_err(|_| Error::NodeFault("an exec does not end".into()))?
        };
        let result = session.await;
        host.release(&self.cluster, !matches!(result, Err(Error::NodeFault(_)))).await;
        result
    }

    async fn attend(
        &self,
        mut process: kube::api::AttachedProcess,
        line: &mut dyn FnMut(&str) -> bool,
    ) -> Result<Ending, Error> {
        let streams = (process.stdin(), process.stdout(), process.stderr(), process.take_status());
        let (Some(mut input), Some(output), Some(errors), Some(status)) = streams else {
            return Err(Error::Failed("its streams are missing".into()));
        };
        let mut log = String::new();
        let remember = |text: &str| {
            log::debug!("{text}");
            log = text.trim_start_matches("termtrace: ").into();
            true
        };
        let reading = async {
            tokio::select! {
                biased;
                () = async { lines(errors, remember).await; std::future::pending().await } => None,
                ended = lines(output, line) => Some(ended),
            }
        };
        let interrupting = async {
            self.stopped().await;
            let _ = input.write_all(b"\n").await;
            tokio::time::sleep(LAST_WORDS).await;
        };
        let has_ended = tokio::select! {
            ended = reading => ended == Some(true),
            () = interrupting => return Err(Error::Interrupted),
        };
        if !has_ended {
            let _ = input.write_all(b"\n").await;
            return Ok(Ending { code: 0, log });
        }
        let status = status.await.ok_or_else(|| Error::NodeFault("the exec was cut off".into()))?;
        let causes = status.details.and_then(|details| details.causes).unwrap_or_default();
        let code = causes.into_iter().find(|cause| cause.reason.as_deref() == Some("ExitCode"));
        match (status.status.as_deref(), code.and_then(|cause| cause.message?.parse().ok())) {
            (Some("Success"), _) => Ok(Ending { code: 0, log }),
            (_, Some(code)) => Ok(Ending { code, log }),
            (_, None) => Err(Error::NodeFault(status.message.unwrap_or_default())),
        }
    }
}

/// True at the end of the stream, and false if `line` wants no more.
async fn lines(stream: impl AsyncRead + Unpin, mut line: impl FnMut(&str) -> bool) -> bool {
    let (mut reader, mut bytes) = (BufReader::new(stream), Vec::new());
    while (&mut reader)
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut bytes)
        .await
        .is_ok_and(|len| len > 0)
    {
        if !line(String::from_utf8_lossy(&bytes).trim_end_matches('\n')) {
            return false;
        }
        bytes.clear();
    }
    true
}
