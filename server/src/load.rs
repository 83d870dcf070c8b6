//! `quayside load`: one Stream Load for each file, which the table remembers by its content.

mod create;
mod destination;
mod header;
mod input;
mod layout;
mod sources;
mod widen;

use std::collections::{BTreeSet, HashSet};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

pub(crate) use destination::{Destination, Remote};
use destination::{Reply, Status};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use input::Input;
use quayside::{Counts, LoadOnce, Properties, Result, SourceFile};
use quayside_sql::{quote_name, quote_text};
use quayside_types::{bail, error, excerpt, parse_flag};

use crate::terminal::counted;

const SHOWN_REJECTS: usize = 5;
const OPENED_AT_ONCE: usize = 8;
/// The exit code when every file went in, but without some of its rows.
const ROWS_REJECTED: u8 = 3;
pub(crate) const DEFAULT_LABEL_PREFIX: &str = "load";
/// The options that leave a file's rows the same, so that they may differ from one run to the next.
const INCIDENTAL: [&str; 4] = ["max_filter_ratio", "timeout", "load_to_single_tablet", "compute_group"];

pub(crate) struct Request {
    pub(crate) files: Vec<PathBuf>,
    pub(crate) database: String,
    pub(crate) table: String,
    /// Stream Load's headers.
    pub(crate) options: Properties,
    /// The properties with which to reach S3. They go to no server, and into no receipt.
    pub(crate) storage: Properties,
    pub(crate) label_prefix: String,
    pub(crate) create: bool,
    pub(crate) dry_run: bool,
    pub(crate) skip_known: bool,
}

impl Request {
    /// An option that decides which field feeds which column, if one was given.
    fn mapping_option(&self) -> Option<&'static str> {
        ["columns", "jsonpaths"].into_iter().find(|name| self.options.get(name).is_some())
    }

    /// False if the options ask for values to be made to fit.
    fn keeps_values(&self) -> Result<bool> {
        let is_on = |name| self.options.get(name).map_or(Ok(true), |value| parse_flag(name, value));
        Ok(is_on("strict_mode")? && is_on("exact_values")?)
    }
}

/// Prints a line that may quote a file, which must not be able to drive the terminal.
fn say(line: impl AsRef<str>) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", excerpt(line.as_ref().as_bytes(), usize::MAX))?)
}

pub(crate) async fn run(destination: &Destination, request: Request) -> Result<ExitCode> {
    // A signal that ended the process at once would leave the copy of a pipe behind.
    let stop = crate::stop_signal()?;
    tokio::select! {
        outcome = load_all(destination, &request) => outcome,
        stopped = stop => {
            stopped?;
            bail!(Cancelled, "stopped: run the same command again to load what is left")
        }
    }
}

async fn open_inputs(request: &Request) -> Result<Vec<Input>> {
    let mut found = Vec::new();
    for argument in &request.files {
        found.extend(sources::find(argument, &request.storage).await?);
    }
    let open = |source: sources::Source| async {
        let blame = source.blame();
        Input::open(source, &request.options).await.map_err(blame)
    };
    stream::iter(found).map(open).buffered(OPENED_AT_ONCE).boxed().try_collect().await
}

/// Says once which column each heading feeds that could not be its name.
fn report_chosen_names(inputs: &[Input], columns: &[String]) -> Result<()> {
    let mut told = HashSet::new();
    let chosen = inputs.iter().flat_map(|input| &input.header).flat_map(|header| header.chosen_names());
    for (position, cell, name) in chosen.filter(|choice| told.insert(*choice)) {
        if columns.iter().any(|column| column.eq_ignore_ascii_case(name)) {
            let heading = match cell {
                "" => "has no heading".to_owned(),
                _ => format!("is headed '{}'", excerpt(cell.as_bytes(), 40)),
            };
            say(format!("Note: field {position} {heading}, and is loaded as {}", quote_name(name)))?;
        }
    }
    Ok(())
}

/// Creates or widens the table if that was asked for, and fits the inputs to it. Gives what a dry run has not done.
async fn prepare(
    destination: &Destination,
    request: &Request,
    inputs: &mut [Input],
) -> Result<Option<&'static str>> {
    let found = destination.columns(request).await;
    let may_widen = request.create && found.is_ok();
    if request.create || found.is_ok() {
        for input in inputs.iter_mut() {
            if input.adopt_first_row(found.as_deref().ok())? {
                say(format!(
                    "Note: {} has no header, so its fields are named c1, c2 and so on",
                    input.source.name
                ))?;
            }
        }
    }
    let columns = match found {
        Err(error) if destination::is_missing(&error) && !request.create => {
            bail!(Invalid, "{error}: add --create to make it from the files")
        }
        Err(error) if destination::is_missing(&error) => {
            let statement = create::definition(request, inputs).await?;
            statement.lines().try_for_each(say)?;
            if request.dry_run {
                return Ok(Some("created"));
            }
            destination.create(request, &error, &statement).await?;
            destination.columns(request).await?
        }
        found => found?,
    };
    for input in inputs.iter_mut() {
        input.fit(&columns).await.map_err(input.source.blame())?;
    }
    let mut unused =
        BTreeSet::from_iter(inputs.iter().flat_map(|input| &input.source.path_values).map(|(name, _)| name));
    unused.retain(|name| !columns.iter().any(|column| column.eq_ignore_ascii_case(name)));
    for name in unused {
        say(format!("Note: the folder {name}=... gives no value, because the table has no such column"))?;
    }
    if request.mapping_option().is_none() {
        report_chosen_names(inputs, &columns)?;
    }
    if may_widen && widen::widen(destination, request, inputs).await? && request.dry_run {
        return Ok(Some("widened"));
    }
    if request.keeps_values()? && inputs.iter().any(|input| !input.source.path_values.is_empty()) {
        let columns = destination.column_types(request).await?;
        for input in inputs {
            if let Some((name, value)) = input.path_misfits(&columns)?.first() {
                bail!(
                    Invalid,
                    "{}: the column {name} would not keep '{value}' from the path",
                    input.source.name
                );
            }
        }
    }
    Ok(None)
}

async fn load_all(destination: &Destination, request: &Request) -> Result<ExitCode> {
    let started = Instant::now();
    let mut inputs = open_inputs(request).await?;
    if let Some(undone) = prepare(destination, request, &mut inputs).await? {
        return say(format!("Nothing was {undone}, so no rows were tried.")).map(|()| ExitCode::SUCCESS);
    }
    let (mut total, mut loaded, mut skipped, mut has_failed) = (Counts::default(), 0, 0, false);
    let verb = if request.dry_run { "would load" } else { "loaded" };
    for input in &inputs {
        let name = &input.source.name;
        let reply = send(destination, request, input).await.map_err(input.source.blame())?;
        let Counts { loaded: rows, filtered, unselected } = reply.counts;
        reply.schema_changes.iter().try_for_each(say)?;
        match &reply.status {
            Status::Loaded => {
                say(format!(
                    "{name}: {verb} {}, {filtered} rejected, {unselected} unselected",
                    counted(rows, "row")
                ))?;
                (total.loaded, total.filtered, loaded) =
                    (total.loaded + rows, total.filtered + filtered, loaded + 1);
            }
            Status::Known => {
                say(format!("{name}: skipped, because it has been loaded into this table already"))?;
                skipped += 1;
            }
            Status::Failed(message) => {
                eprintln!("quayside: {}", excerpt(format!("{name}: {message}").as_bytes(), usize::MAX));
                has_failed = true;
            }
        }
        reply.preview.iter().take(SHOWN_REJECTS).try_for_each(|row| say(format!("  {row}")))?;
        if filtered > 0 {
            show_rejects(destination, request, &reply).await?;
        }
        // Later files must not overtake this one, or its keys would win when it is loaded.
        if has_failed {
            break;
        }
    }
    say(format!(
        "{}: {loaded} {verb}, {skipped} skipped, {} left. {}, {} rejected, {:.1} s",
        counted(inputs.len() as u64, "file"),
        inputs.len() - loaded - skipped,
        counted(total.loaded, "row"),
        total.filtered,
        started.elapsed().as_secs_f64()
    ))?;
    Ok(match (has_failed, total.filtered) {
        (true, _) => ExitCode::FAILURE,
        (false, 0) => ExitCode::SUCCESS,
        (false, _) => ExitCode::from(ROWS_REJECTED),
    })
}

async fn send(destination: &Destination, request: &Request, input: &Input) -> Result<Reply> {
    let style =
        ProgressStyle::with_template("{prefix} {msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}");
    let bar = ProgressBar::new(input.source.file.size())
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let bar = bar
        .with_prefix(excerpt(input.source.name.as_bytes(), 60))
        .with_finish(indicatif::ProgressFinish::AndClear);
    bar.set_message("hashing");
    let digest = input.digest(&bar).await?;
    bar.reset();
    bar.set_message("loading");
    let mut options = input.options.clone();
    options.insert("source_file", source_file(request, input, digest.to_owned())?);
    options.insert("label", format!("{}_{}", request.label_prefix, hex::encode(rand::random::<[u8; 16]>())));
    options.insert("group_commit", "off_mode");
    options.insert("comment", excerpt(input.source.name.as_bytes(), 1000));
    options.insert("content-length", input.source.file.size().to_string());
    options.insert("dry_run", request.dry_run.to_string());
    let reply = destination.load(request, &options, input.bytes(&bar)).await?;
    bar.finish_and_clear();
    Ok(reply)
}

/// The option by which the table remembers a file.
fn source_file(request: &Request, input: &Input, digest: String) -> Result<String> {
    let mut options = request.options.clone();
    options.retain(|name, _| !INCIDENTAL.contains(&name));
    let file = SourceFile {
        digest,
        bytes: Some(input.source.file.size()),
        path: Some(input.source.identity.clone()),
        options: Some(options),
        label_prefix: Some(request.label_prefix.clone()).filter(|prefix| prefix != DEFAULT_LABEL_PREFIX),
        path_values: input.source.path_values.clone(),
    };
    serde_json::to_string(&LoadOnce { file, skip_known: request.skip_known })
        .map_err(|cause| error!(Internal, "{cause}"))
}

async fn show_rejects(destination: &Destination, request: &Request, reply: &Reply) -> Result<()> {
    let found = destination
        .sql(&format!("SELECT max(load_id) FROM loads WHERE label = {}", quote_text(&reply.label)))
        .await?;
    let Some(id) = found.first().and_then(|row| row[0].parse::<i64>().ok()) else { return Ok(()) };
    let first = format!(
        "SELECT line, reason, raw_row FROM load_rejects WHERE load_id = {id} ORDER BY line LIMIT {SHOWN_REJECTS}"
    );
    for row in destination.sql(&first).await? {
        say(format!("  line {}: {}", row[0], row[1]))?;
        say(format!("    {}", excerpt(row[2].as_bytes(), 200)))?;
    }
    say(format!("  To see them all: SELECT * FROM information_schema.load_rejects WHERE load_id = {id}"))?;
    if matches!(reply.status, Status::Loaded) && !request.dry_run {
        let (database, label) = (quote_name(&request.database), quote_name(&reply.label));
        say(format!("  To try them again: REPLAY LOAD {database}.{label} PROPERTIES (...)"))?;
    }
    Ok(())
}
