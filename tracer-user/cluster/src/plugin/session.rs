//! One command on one node. Whatever happens, a one-off pod is removed afterwards.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::watch;

use crate::Cluster;
use crate::remote::{Error, Host, OneOff};

const LONGEST_LINE: u64 = 4 << 20;
/// Earlier ones are only passed to the debug log.
const MOST_LOG_LINES: usize = 32;
/// After Ctrl-C, for the command's last words.
const LAST_WORDS: Duration = Duration::from_secs(8);

/// A cluster, and the means to run termtrace on any of its nodes.
pub struct Sessions {
    pub cluster: Cluster,
    one_off: OneOff,
    stopping: watch::Receiver<bool>,
}

/// How a command ended, and the last lines that it logged.
pub(super) struct Ending {
    pub code: u8,
    pub log: VecDeque<String>,
}

impl Ending {
    pub fn last_words(&self) -> &str {
        self.log.back().map_or("", String::as_str)
    }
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
        // A kubelet that says that it is not ready may still serve an exec, but starts no pod.
        if let Some(ready) = self.cluster.node_trouble(node).await
            && (ready.status != "False" || agent.is_none())
        {
            return Err(Error::NotReady(ready.message));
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
                .map_err(|_| Error::NoAnswer("an exec does not end".into()))?
        };
        let result = session.await;
        let was_refused = matches!(&result, Err(error @ Error::NoOneOff(_)) if matches!(error.code(), Some(400..500)));
        if !was_refused {
            host.release(&self.cluster, !matches!(result, Err(Error::NoAnswer(_)))).await;
        }
        result
    }

    /// All the lines of a command's output, which counts only if it is whole.
    pub(super) async fn whole_answer(
        &self,
        node: &str,
        agent: Option<&Host>,
        args: &[String],
        limit: Duration,
        most_lines: usize,
    ) -> Result<Vec<String>, Error> {
        let mut lines = Vec::new();
        let mut keep = |line: &str| {
            lines.push(line.to_owned());
            lines.len() < most_lines
        };
        let ending = self.run(node, agent, args, limit, &mut keep).await?;
        let command = args.first().map_or("", String::as_str);
        if ending.log.iter().any(|line| line.contains(&format!("subcommand '{command}'"))) {
            return Err(Error::Failed(format!("it is too old to have `{command}`")));
        }
        if ending.code != 0 {
            return Err(Error::Failed(ending.last_words().into()));
        }
        if lines.len() == most_lines {
            return Err(Error::Failed("its answer has no end".into()));
        }
        Ok(lines)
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
        let mut log = VecDeque::new();
        let remember = |text: &str| {
            log::debug!("{text}");
            if log.len() == MOST_LOG_LINES {
                log.pop_front();
            }
            log.push_back(text.trim_start_matches("termtrace: ").into());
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
        let status = status.await.ok_or_else(|| Error::NoAnswer("the exec was cut off".into()))?;
        let causes = status.details.and_then(|details| details.causes).unwrap_or_default();
        let code = causes.into_iter().find(|cause| cause.reason.as_deref() == Some("ExitCode"));
        match (status.status.as_deref(), code.and_then(|cause| cause.message?.parse().ok())) {
            (Some("Success"), _) => Ok(Ending { code: 0, log }),
            (_, Some(code)) => Ok(Ending { code, log }),
            (_, None) => Err(Error::NoAnswer(status.message.unwrap_or_default())),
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
