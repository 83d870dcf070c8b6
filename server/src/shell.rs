//! `quayside sql`: statements from a prompt or a script, on a data directory or a server.

mod commands;
mod completion;
mod editor;
mod link;
mod print;
mod progress;
mod prompt;
mod server;
mod table;

use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::time::Instant;

use futures::TryStreamExt;
use futures::future::BoxFuture;
use quayside::Result;
use quayside_types::bail;
use tokio::io::AsyncReadExt;
use tokio_util::sync::CancellationToken;

use self::commands::Command;
pub(crate) use self::link::Link;
use self::link::{Reply, Statement};
pub(crate) use self::print::Format;
use self::print::Printer;
use self::progress::Progress;
pub(crate) use self::server::Login;
use crate::terminal::{counted, escaped_line};

/// How many rows of a table the prompt shows, from its start and its end.
const SHOWN_ROWS: usize = 100;

pub(crate) struct Request {
    pub(crate) database: Option<String>,
    /// With none, statements come from standard input.
    pub(crate) script: Option<String>,
    pub(crate) format: Option<Format>,
}

struct Shell {
    link: Link,
    format: Format,
    is_timed: bool,
    shown_rows: usize,
    /// The files that `\i` is running, each within the one before.
    included: Vec<String>,
}

pub(crate) async fn run(mut link: Link, Request { database, script, format }: Request) -> Result<()> {
    if let Some(name) = &database {
        link.use_database(name).await?;
    }
    let is_prompt = script.is_none() && std::io::stdin().is_terminal();
    let usual = if std::io::stdout().is_terminal() { Format::Table } else { Format::Tsv };
    let shown_rows = if is_prompt { SHOWN_ROWS } else { usize::MAX };
    let mut shell = Shell {
        link,
        format: format.unwrap_or(usual),
        is_timed: is_prompt,
        shown_rows,
        included: Vec::new(),
    };
    let never = CancellationToken::new();
    let outcome = match script {
        Some(script) => shell.enter(&script, &never).await.map(drop),
        None if is_prompt => prompt::run(&mut shell).await,
        None => {
            let mut script = String::new();
            tokio::io::stdin().read_to_string(&mut script).await?;
            shell.enter(script.trim_start_matches('\u{feff}'), &never).await.map(drop)
        }
    };
    shell.link.finish_jobs().await;
    outcome
}

impl Shell {
    /// Runs commands and statements up to the first that fails. Breaks at `exit`.
    async fn enter(&mut self, text: &str, interrupted: &CancellationToken) -> Result<ControlFlow<()>> {
        let mut rest = text;
        loop {
            let (statements, command) = commands::split_first(rest, self.link.sql_mode());
            self.run_script(statements, interrupted).await?;
            let Some((line, after)) = command else { return Ok(ControlFlow::Continue(())) };
            if self.obey(commands::parse(line)?, interrupted).await?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            rest = after;
        }
    }

    async fn obey(&mut self, command: Command, interrupted: &CancellationToken) -> Result<ControlFlow<()>> {
        match command {
            Command::Quit => return Ok(ControlFlow::Break(())),
            Command::Help => eprintln!("{}", commands::HELP),
            Command::Sql(statement) => self.run_script(&statement, interrupted).await?,
            Command::Tables(pattern) => {
                let statement = commands::list_tables(self.link.database().is_some(), &pattern);
                self.run_script(&statement, interrupted).await?;
            }
            Command::Include(path) => {
                if self.included.contains(&path) {
                    bail!(Invalid, "{path} includes itself");
                }
                let script = crate::configuration::read_text(&path)?;
                self.included.push(path);
                let outcome = self.enter_included(&script, interrupted).await;
                self.included.pop();
                return outcome;
            }
            Command::Format(format) => self.format = format,
            Command::Rows(count) => self.shown_rows = count,
            Command::Timing => {
                self.is_timed = !self.is_timed;
                eprintln!("Timing is {}.", if self.is_timed { "on" } else { "off" });
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The recursion needs a named type.
    fn enter_included<'a>(
        &'a mut self,
        script: &'a str,
        interrupted: &'a CancellationToken,
    ) -> BoxFuture<'a, Result<ControlFlow<()>>> {
        Box::pin(self.enter(script, interrupted))
    }

    async fn run_script(&mut self, text: &str, interrupted: &CancellationToken) -> Result<()> {
        let parts = quayside_sql::split_at_vertical_marks(text, self.link.sql_mode())?;
        for (part, parts_left) in parts.iter().zip((0..parts.len()).rev()) {
            let mut statements = self.link.split(part)?.into_iter().peekable();
            while let Some(statement) = statements.next() {
                if interrupted.is_cancelled() {
                    bail!(Cancelled, "the remaining statements were not run");
                }
                let is_marked = parts_left > 0 && statements.peek().is_none();
                let format = if is_marked { Format::Vertical } else { self.format };
                self.run_statement(statement, format, interrupted).await?;
            }
        }
        Ok(())
    }

    async fn run_statement(
        &mut self,
        statement: Statement,
        format: Format,
        interrupted: &CancellationToken,
    ) -> Result<()> {
        let (started, progress) = (Instant::now(), Progress::start(self.link.observer()));
        let summary = match self.link.execute(statement, interrupted).await? {
            Reply::Rows { columns, mut batches } => {
                let mut printer = Printer::new(format, columns, self.shown_rows);
                while let Some(rows) = batches.try_next().await? {
                    progress.note_rows(rows.len(), || printer.add(rows))?;
                }
                drop(progress);
                printer.finish()?
            }
            Reply::Done { rows, filtered, info } => {
                drop(progress);
                let filtered = match filtered {
                    0 => String::new(),
                    // MySQL's protocol counts no further.
                    0xFFFF => format!(", at least {filtered} filtered"),
                    _ => format!(", {filtered} filtered"),
                };
                (rows > 0 || !filtered.is_empty())
                    .then(|| format!("OK, {}{filtered} {}", counted(rows, "row"), escaped_line(&info)))
            }
        };
        let time = self.is_timed.then(|| format!("({:.3} s)", started.elapsed().as_secs_f64()));
        let parts = Vec::from_iter(summary.iter().chain(&time).map(|part| part.trim_end()));
        if !parts.is_empty() {
            eprintln!("{}", parts.join(" "));
        }
        Ok(())
    }
}
