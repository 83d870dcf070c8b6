//! The shell at a terminal, where an error or Ctrl-C ends only the statement.

use std::ops::ControlFlow;

use quayside::Result;
use quayside_types::bail;
use tokio::signal::ctrl_c;
use tokio_util::sync::CancellationToken;

use super::Shell;
use super::editor::Editor;
use super::link::Observer;
use crate::terminal::escaped_lines;

pub(super) async fn run(shell: &mut Shell) -> Result<()> {
    eprintln!(
        "End each statement with a semicolon. Tab completes, help lists the commands, and Ctrl-D leaves."
    );
    let mut editor = Editor::new()?;
    while let Some(text) = editor.read(&shell.link)? {
        match enter_until_interrupted(shell, &text).await {
            Ok(ControlFlow::Break(())) => break,
            Ok(ControlFlow::Continue(())) => {}
            Err(error) => eprintln!("ERROR: {}", escaped_lines(&error.to_string())),
        }
    }
    Ok(())
}

/// Ctrl-C asks the statement to stop. If a server does not answer that, a second one leaves its session.
async fn enter_until_interrupted(shell: &mut Shell, text: &str) -> Result<ControlFlow<()>> {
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
