//! Statements that change users, roles and grants. Each is checked and applied in one catalog change.

use std::collections::BTreeSet;
use std::sync::Arc;

use quayside_catalog::{Edit, Grantee, State};
use quayside_sql::ast::{self, Access, UserName};
use quayside_types::{Privileges, Properties, Result, Scope, bail, error};

use super::login::verifiers;
use crate::context::Context;
use crate::rights::Rights;

const RESOURCES: [&str; 6] = ["s3", "hdfs", "kafka", "postgres", "mysql", "%"];

pub(crate) async fn run(context: &Context, mut statement: Access) -> Result<&'static str> {
    if let Access::Grant { scope: Scope::Database(database) | Scope::Table(database, _), .. } = &mut statement
        && database.is_empty()
    {
        context.database(&None)?.clone_into(database);
    }
    let user = context.variables.user.id;
    context.core.catalog.change((), move |edit: &mut Edit| apply(&mut edit.state, user, statement)).await
}

fn find(state: &State, name: &ast::Grantee) -> Result<Grantee> {
    let wanted = blank(name);
    let found =
        state.grantees.values().find(|known| (&known.name, &known.host) == (&wanted.name, &wanted.host));
    found.map(|found| Grantee::clone(found)).ok_or_else(|| error!(Invalid, "{wanted} does not exist"))
}

/// Only the user and administrators learn whether an account exists.
pub(crate) fn find_user(state: &State, asking: i64, name: Option<UserName>) -> Result<Grantee> {
    let own = || {
        state
            .grantees
            .get(&asking)
            .map(|user| Grantee::clone(user))
            .ok_or_else(|| error!(Invalid, "the user has been dropped"))
    };
    let found = name.map_or_else(own, |name| find(state, &ast::Grantee::User(name)));
    if !found.as_ref().is_ok_and(|user| user.id == asking) {
        Rights::of(state, asking).require_administrator()?;
    }
    found
}

fn blank(name: &ast::Grantee) -> Grantee {
    let (name, host) = match name {
        ast::Grantee::User(user) => (user.name.clone(), Some(user.host.clone())),
        ast::Grantee::Role(name) => (name.clone(), None),
    };
    Grantee { name, host, ..Grantee::default() }
}

fn role_ids(state: &State, names: Vec<String>) -> Result<BTreeSet<i64>> {
    names.into_iter().map(|name| Ok(find(state, &ast::Grantee::Role(name))?.id)).collect()
}

fn check_spelling(Grantee { name, host, .. }: &Grantee) -> Result<()> {
    if !(1..=64).contains(&name.len()) || !name.chars().all(|c| c.is_alphanumeric() || "_-.@".contains(c)) {
        bail!(Invalid, "the name of a user or role must be 1 to 64 letters, digits, '_', '-', '.' or '@'");
    }
    let is_pattern = |host: &str| {
        (1..=64).contains(&host.len()) && host.chars().all(|c| c.is_ascii_hexdigit() || ".:%_".contains(c))
    };
    if host.as_ref().is_some_and(|host| host != "localhost" && !is_pattern(host)) {
        bail!(Invalid, "a user's host must be localhost, or an IP address in which % matches anything");
    }
    Ok(())
}

fn apply(state: &mut State, user: i64, statement: Access) -> Result<&'static str> {
    let rights = Rights::of(state, user);
    let (verb, changed) = match statement {
        Access::Create { grantee, if_not_exists, password, roles } => {
            rights.require(
                if roles.is_empty() { Privileges::GRANT } else { Privileges::ADMIN },
                &Scope::Global,
            )?;
            let new = Grantee {
                password: verifiers(&password.0),
                roles: role_ids(state, roles)?,
                ..blank(&grantee)
            };
            check_spelling(&new)?;
            // A more exact host would take over the logins of a namesake.
            if state.grantees.values().any(|known| known.name == new.name) {
                rights.require_administrator()?;
            }
            match find(state, &grantee) {
                Ok(_) if if_not_exists => ("CREATE ROLE", Vec::new()),
                Ok(known) => bail!(Invalid, "{known} already exists"),
                Err(_) => ("CREATE ROLE", vec![Grantee { id: state.new_ids(1), ..new }]),
            }
        }
        Access::Drop { grantee, if_exists } => {
            rights.require_administrator()?;
            match find(state, &grantee) {
                Ok(found) if found.is_built_in() => {
                    bail!(Invalid, "{found} is built in, and cannot be dropped")
                }
                Err(_) if if_exists => {}
                found => _ = state.grantees.remove(&found?.id),
            }
            ("DROP ROLE", Vec::new())
        }
        Access::SetPassword { user: name, password } => {
            let found = find_user(state, user, name)?;
            if found.id == Grantee::ROOT && user != Grantee::ROOT {
                bail!(AccessDenied, "Access denied: only root can change root's password");
            }
            ("SET", vec![Grantee { password: verifiers(&password.0), ..found }])
        }
        Access::SetProperty { user: name, properties } => {
            ("SET", set_properties(state, user, name, properties)?)
        }
        Access::Grant { revoke, privileges, scope, grantee } => {
            rights.require(privileges | Privileges::GRANT, &scope)?;
            (
                if revoke { "REVOKE" } else { "GRANT" },
                vec![grant(find(state, &grantee)?, revoke, privileges, scope)?],
            )
        }
        Access::GrantRoles { revoke, roles, user: name } => {
            rights.require_administrator()?;
            let (mut found, roles) = (find(state, &ast::Grantee::User(name))?, role_ids(state, roles)?);
            if found.id == Grantee::ROOT {
                bail!(Invalid, "root's roles cannot be changed");
            }
            found.roles = if revoke { &found.roles - &roles } else { &found.roles | &roles };
            (if revoke { "REVOKE" } else { "GRANT" }, vec![found])
        }
    };
    state.grantees.extend(changed.into_iter().map(|grantee| (grantee.id, Arc::new(grantee))));
    Ok(verb)
}

fn set_properties(
    state: &State,
    asking: i64,
    name: Option<String>,
    mut properties: Properties,
) -> Result<Vec<Grantee>> {
    let group =
        properties.take_any(&["default_compute_group", "default_cloud_cluster", "resource_tags.location"]);
    properties.refuse_rest("a user")?;
    let own = find_user(state, asking, None)?;
    // A property is for every account of that name, as in Doris.
    let accounts = match name.filter(|name| *name != own.name) {
        None => vec![own],
        Some(name) => {
            Rights::of(state, asking).require_administrator()?;
            let named: Vec<_> = state
                .grantees
                .values()
                .filter(|user| user.name == name && user.host.is_some())
                .map(|user| Grantee::clone(user))
                .collect();
            if named.is_empty() {
                bail!(Invalid, "the user '{name}' does not exist");
            }
            named
        }
    };
    let group = group.filter(|group| !group.is_empty());
    Ok(accounts.into_iter().map(|account| Grantee { compute_group: group.clone(), ..account }).collect())
}

fn grant(mut grantee: Grantee, revoke: bool, privileges: Privileges, scope: Scope) -> Result<Grantee> {
    let possible = match &scope {
        Scope::Resource(name) if !RESOURCES.contains(&name.as_str()) => {
            bail!(
                Invalid,
                "Unknown resource '{name}': there are 's3', 'hdfs', 'kafka', 'postgres' and 'mysql', and '%' for all"
            )
        }
        Scope::Resource(_) | Scope::ComputeGroup(_) => Privileges::USAGE | Privileges::GRANT,
        Scope::Global => Privileges::EVERY.without(Privileges::USAGE),
        _ => Privileges::EVERY.without(Privileges::USAGE | Privileges::NODE | Privileges::ADMIN),
    };
    if !possible.contains(privileges) {
        bail!(Invalid, "{} does not apply to {scope}", privileges.without(possible));
    }
    if grantee.is_built_in() && grantee.host.is_none() {
        bail!(Invalid, "{grantee} is built in, and cannot be changed");
    }
    let held = grantee
        .grants
        .extract_if(.., |(granted, _)| *granted == scope)
        .last()
        .map_or(Privileges::NONE, |(_, held)| held);
    let now = if revoke { held.without(privileges) } else { held | privileges };
    // Or it would seem to have taken away what a wider grant or a role still gives.
    if revoke && now == held {
        bail!(Invalid, "There is no such grant: {grantee} was not given {privileges} on {scope}");
    }
    grantee.grants.extend((now != Privileges::NONE).then_some((scope, now)));
    Ok(grantee)
}
