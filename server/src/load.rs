//! `quayside load`: one Stream Load for each file, which the table remembers by its content.

mod destination;
mod input;
mod widen;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

pub(crate) use destination::{Destination, Remote};
use destination::{Reply, Status};
use indicatif::{ProgressBar, ProgressStyle};
use input::Input;
use quayside::{ColumnType, Counts, LoadOnce, Properties, Result, SourceFile};
use quayside_sql::{quote_name, quote_text};
use quayside_tvf::Survey;
use quayside_types::{bail, error, excerpt};

const SHOWN_REJECTS: usize = 5;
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
}

/// Prints a line that may quote a file, which must not be able to drive the terminal.
fn say(line: impl AsRef<str>) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", excerpt(line.as_ref().as_bytes(), usize::MAX))?)
}

pub(crate) async fn run(destination: &Destination, request: Request) -> Result<ExitCode> {
    let (started, mut inputs) = (Instant::now(), Vec::new());
    for path in &request.files {
        inputs.push(Input::open(path, &request.options).await.map_err(|error| error.about(path.display()))?);
    }
    let found = destination.columns(&request).await;
    let may_widen = request.create && found.is_ok();
    let columns = match found {
        Err(error) if destination::is_missing(&error) && !request.create => {
            bail!(Invalid, "{error}: add --create to make it from the files")
        }
        Err(error) if destination::is_missing(&error) => {
            let statement = definition(&request, &mut inputs).await?;
            statement.lines().try_for_each(say)?;
            if request.dry_run {
                return say("Nothing was created, so no rows were tried.").map(|()| ExitCode::SUCCESS);
            }
            destination.create(&request, &error, &statement).await?;
            destination.columns(&request).await?
        }
        found => found?,
    };
    for input in &mut inputs {
        input.fit(&columns).await.map_err(|error| error.about(&input.name))?;
    }
    if may_widen && widen::widen(destination, &request, &inputs).await? && request.dry_run {
        return say("Nothing was widened, so no rows were tried.").map(|()| ExitCode::SUCCESS);
    }
    let (mut total, mut loaded, mut skipped, mut has_failed) = (Counts::default(), 0, 0, false);
    let verb = if request.dry_run { "would load" } else { "loaded" };
    for input in &inputs {
        let reply = send(destination, &request, input).await.map_err(|error| error.about(&input.name))?;
        let (name, Counts { loaded: rows, filtered, unselected }) = (&input.name, reply.counts);
        reply.schema_changes.iter().try_for_each(say)?;
        match &reply.status {
            Status::Loaded => {
                say(format!("{name}: {verb} {rows} rows, {filtered} rejected, {unselected} unselected"))?;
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
            show_rejects(destination, &reply).await?;
        }
        // Later files must not overtake this one, or its keys would win when it is loaded.
        if has_failed {
            break;
        }
    }
    say(format!(
        "{} files: {loaded} {verb}, {skipped} skipped, {} left. {} rows, {} rejected, {:.1} s",
        inputs.len(),
        inputs.len() - loaded - skipped,
        total.loaded,
        total.filtered,
        started.elapsed().as_secs_f64()
    ))?;
    Ok(match (has_failed, total.filtered) {
        (true, _) => ExitCode::FAILURE,
        (false, 0) => ExitCode::SUCCESS,
        (false, _) => ExitCode::from(ROWS_REJECTED),
    })
}

async fn definition(request: &Request, inputs: &mut [Input]) -> Result<String> {
    if let Some(key) = request.mapping_option() {
        bail!(
            Invalid,
            "--create takes the columns from the files, so it cannot be used with the option {key}"
        );
    }
    let mut survey = Survey::default();
    for input in inputs.iter() {
        let hidden = ProgressBar::hidden();
        let read = tokio::try_join!(input.add_to(&mut survey), input.digest(&hidden));
        read.map_err(|error| error.about(&input.name))?;
    }
    for (name, value) in survey.surprises() {
        say(format!("Note: {name} would have a narrower type but for the value {value}"))?;
    }
    let mut columns = Vec::new();
    for (name, of) in survey.columns() {
        if let Some(input) = inputs.iter().find(|input| input.is_unnamed(name)) {
            match of {
                ColumnType::Null => continue,
                // This is how a data frame's index is saved.
                _ if name == "c1" => {}
                _ => bail!(
                    Invalid,
                    "{}: the header has no name for field {}, so it may be a title: name every field, or remove the line",
                    input.name,
                    &name[1..]
                ),
            }
        }
        columns.push(format!(
            "  {} {}",
            quote_name(name),
            if of == ColumnType::Null { ColumnType::String } else { of }
        ));
    }
    if columns.is_empty() {
        bail!(Invalid, "the files are empty, so there are no columns to create");
    }
    // A key could not be widened to text.
    Ok(format!(
        "CREATE TABLE IF NOT EXISTS {}.{} (\n{}\n) PROPERTIES ('enable_duplicate_without_keys_by_default' = 'true')",
        quote_name(&request.database),
        quote_name(&request.table),
        columns.join(",\n")
    ))
}

async fn send(destination: &Destination, request: &Request, input: &Input) -> Result<Reply> {
    let style =
        ProgressStyle::with_template("{prefix} {msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}");
    let bar = ProgressBar::new(input.file.size())
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let bar =
        bar.with_prefix(excerpt(input.name.as_bytes(), 60)).with_finish(indicatif::ProgressFinish::AndClear);
    bar.set_message("hashing");
    let digest = input.digest(&bar).await?;
    bar.reset();
    bar.set_message("loading");
    let mut options = input.options.clone();
    options.insert("source_file", source_file(request, input, digest.to_owned())?);
    options.insert("label", format!("{}_{}", request.label_prefix, hex::encode(rand::random::<[u8; 16]>())));
    options.insert("group_commit", "off_mode");
    options.insert("comment", excerpt(input.name.as_bytes(), 1000));
    options.insert("content-length", input.file.size().to_string());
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
        bytes: Some(input.file.size()),
        path: Some(input.path.display().to_string()),
        options: Some(options),
        label_prefix: Some(request.label_prefix.clone()).filter(|prefix| prefix != DEFAULT_LABEL_PREFIX),
    };
    serde_json::to_string(&LoadOnce { file, skip_known: request.skip_known })
        .map_err(|cause| error!(Internal, "{cause}"))
}

async fn show_rejects(destination: &Destination, reply: &Reply) -> Result<()> {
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
    say(format!("  To see them all: SELECT * FROM information_schema.load_rejects WHERE load_id = {id}"))
}
