//! Listings of the server itself, many of which only drivers and database tools ask for.

use std::sync::atomic::Ordering::Relaxed;

use quayside_sql::ast::ServerListing;
use quayside_types::Privileges;

use super::{Listing, NULL, time};
use crate::cluster::Cluster;
use crate::metrics;
use crate::plan::planner::Planner;
use crate::services::Services;
use crate::settings::DORIS_CONFIG;

/// Tools choose their SQL by the Doris version that this starts with.
const VERSION: &str = concat!("doris-4.1.3 (Quayside ", env!("CARGO_PKG_VERSION"), ")");

fn fixed(names: &str, rows: &[&[&str]]) -> Listing {
    let rows = rows.iter().map(|row| row.iter().map(|cell| Some((*cell).to_owned())).collect()).collect();
    Listing { rows, ..Listing::new(names) }
}

pub(super) fn listing(services: &Services, planner: &Planner, what: ServerListing) -> Listing {
    let mut listing;
    match what {
        ServerListing::Backends => listing = backends(services, planner),
        ServerListing::Frontends => listing = frontends(services, planner),
        ServerListing::ComputeGroups => listing = compute_groups(services, planner),
        ServerListing::Brokers => {
            listing = Listing::new("Name, Host, Port#, Alive, LastStartTime, LastUpdateTime, ErrMsg");
            let started = time(services.core.started_at, planner.env.zone);
            for broker in planner.catalog.brokers.values() {
                listing.add(&[&broker.name, &broker.host, &broker.port, &true, &started, &started, &""]);
            }
        }
        ServerListing::Config => {
            listing = Listing::new("Key, Value, IsMutable, Comment");
            services.core.settings().describe().iter().for_each(|setting| {
                listing.add(&[&setting.name, &setting.value, &setting.mutable, &setting.about])
            });
            DORIS_CONFIG.lines().for_each(|name| listing.add(&[&name, &"", &true, &"Has no effect here"]));
        }
        ServerListing::Variables => {
            listing = Listing::new("Variable_name, Value");
            planner.variables.all().iter().for_each(|(name, value)| listing.add(&[name, value]));
        }
        ServerListing::GlobalVariables => {
            listing = Listing::new("Variable_name, Value");
            planner
                .variables
                .of_new_session()
                .all()
                .iter()
                .for_each(|(name, value)| listing.add(&[name, value]));
        }
        ServerListing::Status => {
            listing = Listing::new("Variable_name, Value");
            metrics::figures(services).iter().for_each(|(name, _, value)| listing.add(&[name, value]));
        }
        ServerListing::Processes => listing = processes(services, planner),
        ServerListing::Privileges => {
            listing = Listing::new("Privilege, Context, Comment");
            Privileges::EVERY.names().for_each(|name| listing.add(&[&name, &"", &""]));
        }
        ServerListing::Catalogs => {
            listing = fixed(
                "CatalogId#, CatalogName, Type, IsCurrent, Comment",
                &[&["0", "internal", "internal", "Yes", ""]],
            )
        }
        ServerListing::Charsets => {
            listing = fixed(
                "Charset, Description, Default collation, Maxlen#",
                &[&["utf8mb4", "UTF-8 Unicode", "utf8mb4_bin", "4"]],
            )
        }
        ServerListing::Collations => {
            listing = fixed(
                "Collation, Charset, Id#, Default, Compiled, Sortlen#",
                &[&["utf8mb4_bin", "utf8mb4", "46", "Yes", "Yes", "1"]],
            )
        }
        ServerListing::Engines => {
            listing = fixed(
                "Engine, Support, Comment, Transactions, XA, Savepoints",
                &[&["OLAP", "DEFAULT", "The tablet store", "YES", "NO", "YES"]],
            )
        }
        ServerListing::Plugins => listing = Listing::new("Name, Status, Type, Library, License"),
        ServerListing::Routines => {
            listing = Listing::new("Db, Name, Type, Definer, Modified, Created, Security_type, Comment")
        }
        ServerListing::Triggers => {
            listing = Listing::new("Trigger, Event, Table, Statement, Timing, Created, sql_mode, Definer")
        }
        // Quayside raises errors rather than warnings.
        ServerListing::Warnings => listing = Listing::new("Level, Code#, Message"),
    }
    listing
}

fn host_and_http_port(services: &Services) -> (&str, Option<u16>) {
    services
        .core
        .address
        .get()
        .map_or(("127.0.0.1", None), |address| (&address.host, Some(address.http_port)))
}

fn backends(services: &Services, planner: &Planner) -> Listing {
    let (started, (host, http_port)) =
        (time(services.core.started_at, planner.env.zone), host_and_http_port(services));
    let mut listing = Listing::new(
        "BackendId#, Host, HttpPort#, LastStartTime, Alive, ComputeGroup, TaskSlots#, BusySlots#, Version, BePort#, LastHeartbeat, Tasks#, RowsWritten#, ErrMsg",
    );
    for backend in &services.core.backends.local {
        listing.add(&[
            &backend.id.0,
            &host,
            &http_port,
            &started,
            &true,
            &backend.compute_group,
            &backend.slots,
            &backend.busy_slots(),
            &VERSION,
            &NULL,
            &NULL,
            &NULL,
            &NULL,
            &"",
        ]);
    }
    let members =
        Cluster::of(&services.core).map_or_else(Vec::new, |cluster| cluster.members(&planner.catalog));
    for worker in planner.catalog.workers.values() {
        let member = members.iter().find(|member| member.worker.id == worker.id);
        let (health, at) = (member.map(|member| member.health.lock().clone()).unwrap_or_default(), |at| {
            time(at, planner.env.zone)
        });
        listing.add(&[
            &worker.id,
            &worker.host,
            &NULL,
            &health.alive_since.map(at),
            &health.is_alive,
            &worker.compute_group,
            &NULL,
            &member.map_or(0, |member| member.running_tasks()),
            &health.is_alive.then_some(VERSION),
            &worker.port,
            &health.last_heard.map(at),
            &member.map(|member| member.tasks.load(Relaxed)),
            &member.map(|member| member.rows_written.load(Relaxed)),
            &if member.is_some() { health.error.as_str() } else { "the server has no cluster_secret" },
        ]);
    }
    listing
}

fn frontends(services: &Services, planner: &Planner) -> Listing {
    let (started, (host, http_port)) =
        (time(services.core.started_at, planner.env.zone), host_and_http_port(services));
    let mut listing = Listing::new(
        "Name, Host, HttpPort#, QueryPort#, ArrowFlightSqlPort#, Role, IsMaster, Join, Alive, LastStartTime, Version, CurrentConnected",
    );
    let query_port = services.core.address.get().map(|address| address.mysql_port);
    let flight_port = services.core.address.get().and_then(|address| address.flight_port);
    listing.add(&[
        &"quayside",
        &host,
        &http_port,
        &query_port,
        &flight_port.map_or(-1, i64::from),
        &"FOLLOWER",
        &true,
        &true,
        &true,
        &started,
        &VERSION,
        &"Yes",
    ]);
    listing
}

fn compute_groups(services: &Services, planner: &Planner) -> Listing {
    let mut listing = Listing::new("Name, IsCurrent, BackendNum#");
    let mut names: Vec<&str> =
        services.core.backends.local.iter().map(|backend| backend.compute_group.as_str()).collect();
    names.extend(planner.catalog.workers.values().map(|worker| worker.compute_group.as_str()));
    for (at, name) in names.iter().enumerate() {
        if !names[..at].contains(name) && planner.backends_of(name).is_ok() {
            listing.add(&[
                name,
                &(planner.compute_group() == *name),
                &names.iter().filter(|other| *other == name).count(),
            ]);
        }
    }
    listing
}

fn processes(services: &Services, planner: &Planner) -> Listing {
    let rights = planner.rights();
    let mut listing = Listing::new("Id#, User, Host, Db, Command, Time#, State, Info");
    let open: Vec<_> = services.processes.open.lock().values().cloned().collect();
    for process in open.iter().filter(|process| process.user.id == rights.user || rights.is_administrator()) {
        let activity = process.activity.lock();
        let (command, seconds) = (
            if activity.statement.is_some() { "Query" } else { "Sleep" },
            activity.since.elapsed().as_secs(),
        );
        listing.add(&[
            &process.id,
            &process.user.name,
            &process.client,
            &activity.database,
            &command,
            &seconds,
            &(activity.statement.is_some() && activity.turn.is_waiting()).then(|| "queued".to_owned()),
            &activity.statement,
        ]);
    }
    listing
}

pub(super) fn statements(services: &Services, planner: &Planner) -> Listing {
    let rights = planner.rights();
    let mut listing = Listing::new(
        "started_at@, connection_id#, user_name, database_name, statement, duration_ms#, total_rows#, peak_memory_bytes#, error",
    );
    for ended in services.processes.ended.all() {
        if ended.user.id == rights.user || rights.is_administrator() {
            listing.add(&[
                &quayside_types::format::datetime(planner.env.zone.to_local(ended.started_at), 3),
                &ended.connection,
                &ended.user.name,
                &ended.database,
                &ended.text,
                &(ended.duration.as_millis() as u64),
                &ended.rows,
                &ended.peak_bytes,
                &ended.error,
            ]);
        }
    }
    listing
}
