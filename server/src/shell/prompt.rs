//! The shell at a terminal, where an error or Ctrl-C ends only the statement.

use std::io::Write;

use quayside::Result;
use quayside_types::bail;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::signal::ctrl_c;
use tokio_util::sync::CancellationToken;

use super::Shell;
use super::commands::{self, Command};
use super::link::Observer;
use crate::terminal::{escaped_line, escaped_lines};

pub(super) async fn run(shell: &mut Shell) -> Result<()> {
    println!("End each statement with a semicolon. help lists the commands, and Ctrl-D leaves.");
    let (mut lines, mut text) = (BufReader::new(tokio::io::stdin()).lines(), String::new());
    loop {
        let name = if text.is_empty() { shell.link.database().unwrap_or("quayside") } else { "   " };
        print!("{}> ", escaped_line(name));
        std::io::stdout().flush()?;
        tokio::select! {
            line = lines.next_line() => match line? {
                Some(line) if text.is_empty() && line.trim().is_empty() => {}
                Some(line) => text += &(line + "\n"),
                None => return Ok(()),
            },
            _ = ctrl_c() => {
                println!();
                text.clear();
            }
        }
        if !shell.is_complete(&text) {
            continue;
        }
        if commands::is_command(&text) && matches!(commands::parse(&text), Ok(Command::Quit)) {
            return Ok(());
        }
        if let Err(error) = enter_until_interrupted(shell, &std::mem::take(&mut text)).await {
            eprintln!("ERROR: {}", escaped_lines(&error.to_string()));
        }
    }
}

/// Ctrl-C asks the statement to stop. If a server does not answer that, a second one leaves its session.
async fn enter_until_interrupted(shell: &mut Shell, text: &str) -> Result<()> {
    let (observer, interrupted) = (shell.link.observer(), CancellationToken::new());
    let give_up = async {
        loop {
            ctrl_c().await?;
            if interrupted.is_cancelled() && matches!(observer, Observer::Server(..)) {
                return Ok::<_, std::io::Error>(());
            }
            interrupted.cancel();
            let observer = observer.clone();
            tokio::spawn(async move { observer.cancel().await });
        }
    };
    tokio::select! {
        outcome = shell.enter(text, &interrupted) => return outcome,
        signalled = give_up => signalled?,
    }
    shell.link.abandon();
    bail!(Cancelled, "the server did not answer, so its session was left. A write may still commit")
}
