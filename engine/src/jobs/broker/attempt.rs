//! One try at a LOAD LABEL: list its files, share them out, and lower it to the plan that INSERT uses.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::SessionState;
use quayside_catalog::Table;
use quayside_functions::Env;
use quayside_sql::ast;
use quayside_tvf::{File, Location, ReadOptions, Reader, StorageKind};
use quayside_types::{Result, TableId, bail};

use crate::context::Context;
use crate::ddl::drift;
use crate::execution::load::LoadPlan;
use crate::operator;
use crate::operator::Plan;
use crate::pipeline::mapper::Mapper;
use crate::pipeline::mapping::plan_mapping;
use crate::pipeline::options::{Clauses, LoadOptions, RowOptions};
use crate::pipeline::target::Target;
use crate::plan::load::LoadInput;
use crate::plan::planner::Planner;
use crate::scan::file_scan::FileScan;
use crate::settings::Settings;
use crate::txn::load::LoadTxn;

/// A LOAD LABEL that has been checked against the catalog.
pub(crate) struct AnalyzedLoad {
    state: SessionState,
    pub(crate) options: LoadOptions,
    pub(crate) priority: u8,
    pub(crate) comment: String,
    parallelism: u64,
    descriptions: Vec<Description>,
    /// For planning again, if the files may add columns.
    context: Option<Context>,
}

struct Description {
    target: Arc<Target>,
    locations: Vec<Location>,
    rows: RowOptions,
    reader: Arc<Reader>,
    mapper: Arc<Mapper>,
}

impl AnalyzedLoad {
    pub(crate) fn new(mut planner: Planner, load: &ast::Load) -> Result<Self> {
        let settings = planner.core.settings();
        let mut properties = load.properties.clone();
        let options = LoadOptions::take(
            &mut properties,
            &settings,
            planner.env.zone,
            settings.broker_load_default_timeout_second,
        )?;
        let priority = match properties.take("priority").map(|word| word.to_uppercase()).as_deref() {
            Some("HIGH") => 0,
            None | Some("NORMAL") => 1,
            Some("LOW") => 2,
            Some(other) => bail!(Invalid, "priority must be HIGH, NORMAL or LOW, not '{other}'"),
        };
        let parallelism = properties
            .take_number::<std::num::NonZeroU32>("load_parallelism")?
            .map_or(settings.default_load_parallelism, |count| count.get().into());
        let comment = properties
            .take("comment")
            .filter(|_| load.comment.is_empty())
            .unwrap_or_else(|| load.comment.clone());
        // Each data description reads it.
        properties.take("unknown_fields");
        properties.refuse_rest("LOAD LABEL")?;
        planner.env = Env::new(options.zone);
        let describe = |written: &ast::DataDescription| {
            describe(&planner, load, written, &options)
                .map_err(|error| error.about(format_args!("table {}", written.table)))
        };
        let descriptions: Vec<_> = load.descriptions.iter().map(describe).collect::<Result<_>>()?;
        let adds_columns = descriptions.iter().any(|description| description.reader.options.adds_columns());
        Ok(Self {
            state: SessionState::clone(&planner.state),
            options,
            priority,
            comment,
            parallelism,
            descriptions,
            context: adds_columns.then_some(planner.context),
        })
    }

    /// Each description's files.
    pub(crate) async fn list(&self) -> Result<Vec<Vec<File>>> {
        let mut lists = Vec::new();
        for Description { target, locations, .. } in &self.descriptions {
            let (mut files, mut seen) = (Vec::new(), std::collections::HashSet::new());
            for location in locations {
                let found = location.list().await?;
                if found.is_empty() {
                    bail!(
                        Invalid,
                        "No source file in this table({}): nothing matches {location}",
                        target.table.name
                    );
                }
                // A file that two patterns match is still one file.
                files.extend(found.into_iter().filter(|file| seen.insert(file.identity())));
            }
            lists.push(files);
        }
        Ok(lists)
    }

    /// The table of each description.
    pub(crate) fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.descriptions.iter().map(|description| &description.target.table)
    }

    /// The tables as their files need them to be, for those that `unknown_fields = add` changes.
    async fn propose(&self, lists: &[Vec<File>]) -> Result<HashMap<TableId, Arc<Table>>> {
        let mut proposed = HashMap::new();
        for (description, files) in self.descriptions.iter().zip(lists) {
            if !description.reader.options.adds_columns() {
                continue;
            }
            let id = description.target.table.id;
            let (reader, mapper) = self.map_to(description, proposed.get(&id))?;
            let mut survey = drift::survey(&mapper.target.table, &reader, &description.rows);
            for file in files {
                survey.add_file(file, false).await?;
            }
            proposed.extend(drift::propose(&mapper.target.table, &survey)?.map(|table| (id, table)));
        }
        Ok(proposed)
    }

    /// A description that adds no columns keeps to the table as it is, since its fields may go by position.
    fn map_to(
        &self,
        description: &Description,
        proposed: Option<&Arc<Table>>,
    ) -> Result<(Arc<Reader>, Arc<Mapper>)> {
        let Description { rows, reader, mapper, .. } = description;
        let Some((context, table)) =
            self.context.as_ref().zip(proposed).filter(|_| reader.options.adds_columns())
        else {
            return Ok((Arc::clone(reader), Arc::clone(mapper)));
        };
        let target = Target::for_load(context, table, &rows.partitions, &self.options)?;
        let (reader, mapper) = plan_mapping(context, &target, rows, &self.options, reader.options.clone())?;
        Ok((reader, Arc::new(mapper)))
    }

    /// The plan that loads each description's files.
    pub(crate) async fn plan(&self, mut load: LoadTxn, lists: Vec<Vec<File>>) -> Result<LoadPlan> {
        let settings = load.txns.core.settings();
        load.set_max_filter_ratio(self.options.max_filter_ratio);
        let mut inputs = Vec::new();
        let proposed = load.deadline.limit(self.propose(&lists)).await?;
        for (description, files) in self.descriptions.iter().zip(lists) {
            let (reader, mapper) = &self.map_to(description, proposed.get(&description.target.table.id))?;
            let target = &mapper.target;
            load.add_write(target);
            let most = self.parallelism.saturating_mul(target.backends.width() as u64);
            let scanners = scanners(files.iter().map(File::size).sum(), &settings, most)?;
            let scan = FileScan::new(
                &target.backends,
                &files,
                quayside_tvf::split(&files, &reader.options, scanners),
                Arc::clone(reader),
                Arc::clone(mapper) as _,
                Some(Arc::clone(&load.counters)),
            );
            inputs.push(LoadInput::scan("files", operator::plan(scan, Vec::new()), None)?);
        }
        LoadPlan::new(load, inputs, &self.state).await
    }

    /// The patterns of all descriptions.
    pub(crate) fn locations(&self) -> impl Iterator<Item = &Location> {
        self.descriptions.iter().flat_map(|description| &description.locations)
    }
}

fn describe(
    planner: &Planner,
    load: &ast::Load,
    written: &ast::DataDescription,
    options: &LoadOptions,
) -> Result<Description> {
    let table = planner.catalog.table(planner.database(&load.label.database)?, &written.table)?;
    let (mut properties, mut storage) = (written.properties.clone(), load.storage_properties.clone());
    // Doris's guide puts this among the storage's properties.
    if let (Some(codec), None) = (storage.take("compress_type"), properties.get("compress_type")) {
        properties.insert("compress_type", codec);
    }
    if let (Some(rule), None) = (load.properties.get("unknown_fields"), properties.get("unknown_fields")) {
        properties.insert("unknown_fields", rule);
    }
    let rows = RowOptions {
        mappings: written.mappings.clone(),
        path_columns: written.path_columns.clone(),
        preceding_filter: written.preceding_filter.clone(),
        condition: written.condition.clone(),
        partitions: written.partitions.clone(),
        clauses: Some(Clauses::Description(written.text.clone())),
        ..RowOptions::take(&mut properties, written.delete_on.clone())?
    };
    let read = ReadOptions::take(&mut properties)?;
    properties.refuse_rest("a data description")?;
    let kind = match load.storage {
        "S3" => StorageKind::S3,
        "HDFS" => StorageKind::Hdfs,
        "LOCAL" => StorageKind::Local,
        _ => StorageKind::ByScheme,
    };
    let locate = |path: &String| {
        let (mut storage, access) = (storage.clone(), planner.rights().storage(&planner.core));
        if let Some(name) = load.broker.as_ref().filter(|_| quayside_tvf::needs_broker(path)) {
            let named = planner.catalog.brokers.values().filter(|broker| broker.name == *name);
            let addresses = Vec::from_iter(named.map(|broker| (broker.host.clone(), broker.port)));
            if addresses.is_empty() {
                bail!(
                    Invalid,
                    "Unknown broker name({name}): this storage needs a broker process, registered with ALTER SYSTEM ADD BROKER"
                );
            }
            return Location::through_broker(addresses, path, storage, &access);
        }
        let location = Location::new(kind, path, &mut storage, &access)?;
        // A broker is handed these whatever the storage, and any backend can read a local file.
        storage.take_any(&["username", "password", "backend_id", "shared_storage"]);
        storage.refuse_rest(&format!("WITH {}", load.storage)).map(|()| location)
    };
    let locations = written.paths.iter().map(locate).collect::<Result<_>>()?;
    let target = Target::for_load(planner, table, &rows.partitions, options)?;
    let (reader, mapper) = plan_mapping(planner, &target, &rows, options, read)?;
    Ok(Description { target, locations, rows, reader, mapper: Arc::new(mapper) })
}

/// Doris's formula for how many scanners share `bytes`.
fn scanners(bytes: u64, settings: &Settings, most: u64) -> Result<usize> {
    let count =
        (bytes / settings.min_bytes_per_broker_scanner).min(settings.max_broker_concurrency).min(most).max(1);
    if bytes / count > settings.max_bytes_per_broker_scanner {
        bail!(
            Limit,
            "Scan bytes per broker scanner exceed limit:{}. Raise max_bytes_per_broker_scanner or max_broker_concurrency",
            settings.max_bytes_per_broker_scanner
        );
    }
    Ok(count as usize)
}

/// What SHOW LOAD reads while the job runs.
#[derive(Clone)]
pub(crate) struct Progress {
    pub(crate) scans: Vec<Arc<FileScan>>,
}

impl Progress {
    pub(crate) fn of(plan: &LoadPlan) -> Self {
        fn scans_in(plan: &Plan) -> Vec<Arc<FileScan>> {
            match operator::find::<FileScan>(plan) {
                Some(scan) => vec![Arc::clone(scan)],
                None => plan.children().into_iter().flat_map(scans_in).collect(),
            }
        }
        Self { scans: scans_in(&plan.physical) }
    }
}
