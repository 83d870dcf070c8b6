//! The line editor. A statement of several lines is edited and remembered as one.

use std::path::PathBuf;

use quayside::{Error, Result, SqlMode};
use quayside_types::error;
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::{FileHistory, History};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, CompletionType, Config, Context};

use super::completion::Completion;
use super::{Link, commands};
use crate::terminal::escaped_line;

const HISTORY_ENTRIES: usize = 1000;

pub(super) struct Editor {
    lines: rustyline::Editor<Helper, FileHistory>,
    config: Config,
    history_file: Option<PathBuf>,
}

fn failure(cause: ReadlineError) -> Error {
    error!(Io, "cannot read from the terminal: {cause}")
}

impl Editor {
    pub(super) fn new() -> Result<Self> {
        let config = Config::builder()
            .behavior(Behavior::PreferTerm)
            .completion_type(CompletionType::List)
            .completion_show_all_if_ambiguous(true);
        let config = config.max_history_size(HISTORY_ENTRIES).map_err(failure)?.build();
        let mut lines = rustyline::Editor::with_config(config.clone()).map_err(failure)?;
        let history_file = std::env::home_dir().map(|home| home.join(".quayside_history"));
        // There is none at first.
        _ = history_file.as_ref().map(|path| lines.load_history(path));
        Ok(Self { lines, config, history_file })
    }

    /// Waits for a whole command or statement. Ctrl-C starts afresh, and Ctrl-D gives `None`.
    pub(super) fn read(&mut self, link: &Link) -> Result<Option<String>> {
        let (prompt, mode) =
            (format!("{}> ", escaped_line(link.database().unwrap_or("quayside"))), link.sql_mode());
        self.lines.set_helper(Some(Helper { completion: Completion::new(link), mode }));
        loop {
            match tokio::task::block_in_place(|| self.lines.readline(&prompt)) {
                Ok(text) if text.trim().is_empty() => {}
                Ok(text) => {
                    self.remember(&text, mode);
                    return Ok(Some(text));
                }
                Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => return Ok(None),
                Err(cause) => return Err(failure(cause)),
            }
        }
    }

    /// Text with a secret can be recalled in this session, but never reaches the file.
    fn remember(&mut self, text: &str, mode: SqlMode) {
        let is_new = self.lines.add_history_entry(text.trim_end()).is_ok_and(|is_new| is_new);
        let is_public = !text.starts_with(' ') && !quayside_sql::has_secret(text, mode);
        let Some(path) = self.history_file.as_ref().filter(|_| is_new && is_public) else { return };
        let mut entry = FileHistory::with_config(&self.config);
        if let Err(cause) = entry.add(text.trim_end()).and_then(|_| entry.append(path)) {
            eprintln!("The history cannot be saved in {}: {cause}", path.display());
            self.history_file = None;
        }
    }
}

struct Helper {
    completion: Completion,
    mode: SqlMode,
}

impl Validator for Helper {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let mut rest = context.input();
        while let (_, Some((_, after))) = commands::split_first(rest, self.mode) {
            rest = after;
        }
        let is_whole = commands::is_between_statements(rest, self.mode);
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Completer for Helper {
    type Candidate = Pair;

    fn complete(&self, text: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<Pair>)> {
        self.completion.at(text, cursor)
    }
}

impl Hinter for Helper {
    type Hint = String;
}

impl Highlighter for Helper {}

impl rustyline::Helper for Helper {}
