//! When a session's transactions begin and end, and what an error does to them.
//!
//! Doris's rules are the default: only BEGIN opens a transaction, and a statement that fails undoes only itself.
//! The Postgres port has Postgres's: statements that arrive together share an *implicit* transaction, an error
//! spoils the transaction, and a rollback undoes SET too.

use std::sync::Arc;

use futures::future::BoxFuture;
use quayside_sql::ast::{Alteration, Assignment, Ddl, SetScope, Statement, TableName};
use quayside_types::{Result, bail, error};

use super::Session;
use crate::ddl;
use crate::output::Done;
use crate::plan::planner::Planner;
use crate::txn::transaction::{Saved, Transaction};
use crate::variables::Variables;

/// What Postgres's ReadyForQuery message reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionState {
    Idle,
    Open,
    Failed,
}

/// Dropping it rolls its writes back.
pub(super) struct OpenTransaction {
    pub(super) writes: Arc<Transaction>,
    is_implicit: bool,
    /// Whether LOCK TABLES began it.
    is_for_locks: bool,
    has_failed: bool,
    variables_at_begin: Variables,
    savepoints: Vec<Savepoint>,
    /// What has taken effect already, and so will outlive a rollback.
    lasting: Vec<&'static str>,
}

struct Savepoint {
    name: String,
    writes: Saved,
    variables: Variables,
}

/// How a statement that changes something relates to a transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WriteKind {
    /// It changes rows, as a part of the transaction.
    Rows,
    /// It makes a database, table or view at once, which cannot affect the transaction's rows.
    Creation,
    /// It takes effect at once, and may depend on the rows written before it.
    Immediate,
}

impl WriteKind {
    pub(super) fn of(statement: &Statement) -> Option<Self> {
        match statement {
            Statement::Insert(_)
            | Statement::Update { .. }
            | Statement::Delete(_)
            | Statement::Merge(_)
            | Statement::Copy { .. } => Some(Self::Rows),
            Statement::Explain { analyze, statement, .. } => Self::of(statement).filter(|_| *analyze),
            Statement::Ddl(statement) => Some(match **statement {
                Ddl::Truncate { .. } => Self::Rows,
                Ddl::CreateDatabase { .. }
                | Ddl::CreateTable(_)
                | Ddl::CreateTableLike { .. }
                | Ddl::CreateView(_) => Self::Creation,
                _ => Self::Immediate,
            }),
            Statement::Load(_)
            | Statement::CancelLoad { .. }
            | Statement::Export(_)
            | Statement::CancelExport { .. }
            | Statement::CleanLabel { .. }
            | Statement::Routine(_)
            | Statement::FileJob(_)
            | Statement::Job(_)
            | Statement::Replay { .. }
            | Statement::Backends(_)
            | Statement::SetConfig(_)
            | Statement::Access(_)
            | Statement::Backup(_) => Some(Self::Immediate),
            Statement::Set(all) if all.iter().any(|one| one.scope == SetScope::Global) => {
                Some(Self::Immediate)
            }
            Statement::Query(_)
            | Statement::CopyOut { .. }
            | Statement::Outfile(_)
            | Statement::DryRun(_)
            | Statement::Show { .. }
            | Statement::Kill { .. }
            | Statement::Use(_)
            | Statement::Reset
            | Statement::Set(_)
            | Statement::Begin { .. }
            | Statement::Commit
            | Statement::Rollback
            | Statement::Savepoint(_)
            | Statement::Release(_)
            | Statement::RollbackTo(_)
            | Statement::LockTables { .. }
            | Statement::UnlockTables
            | Statement::Nothing { .. } => None,
        }
    }
}

/// Whether the statement destroys data that RECOVER cannot bring back.
fn is_irreversible(statement: &Ddl) -> bool {
    match statement {
        Ddl::DropDatabase { force, .. } | Ddl::DropTable { force, .. } => *force,
        Ddl::Alter { changes, .. } => changes.iter().any(|change| {
            matches!(change, Alteration::DropColumn { .. } | Alteration::DropPartition { force: true, .. })
        }),
        _ => false,
    }
}

impl Session {
    /// Whether BEGIN has opened a transaction.
    pub fn in_transaction(&self) -> bool {
        self.transaction_state() != TransactionState::Idle
    }

    pub fn transaction_state(&self) -> TransactionState {
        match &self.transaction {
            Some(open) if open.has_failed => TransactionState::Failed,
            Some(open) if !open.is_implicit => TransactionState::Open,
            _ => TransactionState::Idle,
        }
    }

    /// Whether `autocommit` is on. Statements commit on their own either way.
    pub fn has_autocommit(&self) -> bool {
        self.variables.flag("autocommit")
    }

    /// Whether the client has written since its last COMMIT or ROLLBACK, and believes that it must send one.
    pub fn awaits_commit(&self) -> bool {
        self.in_transaction() || self.has_committed_early
    }

    /// Says that more statements came with the next one. They all commit at [`Self::end_batch`], or not at all.
    pub fn begin_batch(&mut self) {
        if self.transaction.is_none() {
            self.open_transaction();
        }
        self.batch_goes_on = true;
    }

    /// Commits the implicit transaction, if there is one.
    pub fn end_batch(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { if self.in_batch() { self.commit().await.map(drop) } else { Ok(()) } })
    }

    pub fn in_batch(&self) -> bool {
        self.transaction.as_ref().is_some_and(|open| open.is_implicit)
    }

    /// Applies Postgres's rule for an error. The front door calls it, because errors also come from
    /// binding parameters and sending rows.
    pub fn fail_transaction(&mut self) {
        self.batch_goes_on = false;
        match &mut self.transaction {
            Some(open) if !open.is_implicit => open.has_failed = true,
            _ => self.roll_back(),
        }
    }

    pub fn check_not_failed(&self) -> Result<()> {
        if self.transaction_state() == TransactionState::Failed {
            bail!(
                TransactionFailed,
                "current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        Ok(())
    }

    /// What the last rollback could not undo, once.
    pub fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }

    fn open_transaction(&mut self) -> &mut OpenTransaction {
        let deadline = self.variables.write_deadline(&self.services.core.closing);
        self.transaction.insert(OpenTransaction {
            writes: Arc::new(Transaction::new(deadline)),
            is_implicit: true,
            is_for_locks: false,
            has_failed: false,
            variables_at_begin: self.variables.clone(),
            savepoints: Vec::new(),
            lasting: Vec::new(),
        })
    }

    /// Refuses a write that the transaction does not allow, and has the planner join it where it should.
    pub(super) async fn admit_write(
        &mut self,
        planner: &mut Planner,
        statement: &Statement,
        kind: WriteKind,
        batch_goes_on: bool,
    ) -> Result<()> {
        if self.variables.flag("transaction_read_only") {
            bail!(ReadOnly, "cannot write in a read-only transaction");
        }
        let Some(open) = &mut self.transaction else { return Ok(()) };
        if !matches!(statement, Statement::Insert(insert) if insert.values().is_some()) {
            open.writes.write_waiting(&self.services.txns).await?;
        }
        let has_writes = open.writes.has_writes();
        match kind {
            // A batch's last statement is as atomic by itself if nothing before it wrote.
            WriteKind::Rows if open.is_implicit && !batch_goes_on && !has_writes => {}
            WriteKind::Rows => planner.transaction = Some(Arc::clone(&open.writes)),
            WriteKind::Creation => {}
            WriteKind::Immediate if open.is_implicit && has_writes => {
                // RECOVER may be for a TRUNCATE among those writes.
                if let Statement::Ddl(statement) = statement
                    && !matches!(**statement, Ddl::Recover { .. })
                {
                    ddl::try_out(planner, statement)?;
                }
                open.writes.commit(&self.services.txns).await?;
                open.lasting.push("the writes before that");
            }
            WriteKind::Immediate => match statement {
                Statement::Ddl(statement) if has_writes && is_irreversible(statement) => bail!(
                    Unsupported,
                    "this statement destroys data at once, while the transaction's writes may yet be rolled back: COMMIT first"
                ),
                Statement::Replay { .. } if !open.is_implicit => {
                    bail!(Unsupported, "REPLAY LOAD commits by itself, so it cannot be part of a transaction")
                }
                _ => {}
            },
        }
        Ok(())
    }

    /// Follows a write that succeeded.
    pub(super) async fn note_write(&mut self, kind: WriteKind, verb: &'static str) {
        match &mut self.transaction {
            Some(open) if kind == WriteKind::Rows => open.writes.end_write(&self.services.core).await,
            Some(open) => open.lasting.insert(0, verb),
            // In MySQL too, DDL commits what came before it.
            None => {
                self.has_committed_early = kind == WriteKind::Rows
                    && verb != "TRUNCATE TABLE"
                    && !self.variables.is_postgres()
                    && !self.has_autocommit();
            }
        }
    }

    pub(super) fn begin(
        &mut self,
        planner: &Planner,
        label: Option<String>,
        modes: Vec<Assignment>,
    ) -> Result<Done> {
        if self.in_transaction() && label.is_some() {
            bail!(Invalid, "a transaction is open already, so BEGIN cannot give it a label");
        }
        let claim = |label: String| {
            planner.rights().require_loading_in(planner.database(&None)?)?;
            self.services.core.catalog.begin(planner.catalog.database(planner.database(&None)?)?.id, &label)
        };
        let txn = label.map(claim).transpose()?;
        let variables = self.assign(planner, modes)?;
        let open = match &mut self.transaction {
            Some(open) => open,
            None => self.open_transaction(),
        };
        open.is_implicit = false;
        txn.into_iter().for_each(|txn| open.writes.set_label(txn));
        let info = open.writes.info("PREPARE");
        self.variables = variables;
        self.has_committed_early = false;
        Ok(Done { verb: "BEGIN", info, ..Done::default() })
    }

    /// A commit that fails has rolled back.
    pub(super) async fn commit(&mut self) -> Result<Done> {
        self.has_committed_early = false;
        let mut done = Done { verb: "COMMIT", ..Done::default() };
        // Taken first, so that it has ended even if this future is dropped.
        let Some(open) = self.transaction.take() else { return Ok(done) };
        if open.has_failed {
            self.undo(open);
            return Ok(Done { verb: "ROLLBACK", ..done });
        }
        done.info = open.writes.info("VISIBLE");
        self.variables.end_transaction();
        if let Err(error) = open.writes.commit(&self.services.txns).await {
            self.undo(open);
            return Err(error);
        }
        self.show_database();
        Ok(done)
    }

    /// Read locks give a snapshot, so that the tables do not change as the session sees them. No one is kept waiting.
    pub(super) fn lock_tables(
        &mut self,
        planner: &Planner,
        tables: &[TableName],
        modes: Option<Vec<Assignment>>,
    ) -> Result<()> {
        for name in tables {
            if planner.catalog.view(planner.database(&name.database)?, &name.name).is_none() {
                planner.table(name)?;
            }
        }
        self.unlock_tables();
        if let (Some(modes), None) = (modes, &self.transaction) {
            self.begin(planner, None, modes)?;
            self.transaction.iter_mut().for_each(|open| open.is_for_locks = true);
        }
        Ok(())
    }

    pub(super) fn unlock_tables(&mut self) {
        if self.transaction.take_if(|open| open.is_for_locks && !open.writes.has_writes()).is_some() {
            self.variables.end_transaction();
        }
    }

    pub(super) fn rollback(&mut self) -> Result<Done> {
        if std::mem::take(&mut self.has_committed_early) {
            bail!(
                Invalid,
                "ROLLBACK undid nothing: the writes are already committed, because autocommit = 0 opens no transaction. Run BEGIN first"
            );
        }
        let info = self.transaction.as_ref().map(|open| open.writes.info("ABORTED")).unwrap_or_default();
        self.roll_back();
        Ok(Done { verb: "ROLLBACK", info, ..Done::default() })
    }

    fn roll_back(&mut self) {
        if let Some(open) = self.transaction.take() {
            self.undo(open);
        }
    }

    fn undo(&mut self, mut open: OpenTransaction) {
        open.lasting.dedup();
        self.warning = (!open.lasting.is_empty()).then(|| {
            format!("the rollback does not undo what took effect at once: {}", open.lasting.join(", "))
        });
        if self.variables.is_postgres() {
            self.variables = open.variables_at_begin;
        }
        self.variables.end_transaction();
        self.show_database();
    }

    /// The variables that a rollback would bring back.
    pub(super) fn saved_variables(&mut self) -> impl Iterator<Item = &mut Variables> {
        self.transaction.iter_mut().flat_map(|open| {
            let savepoints = open.savepoints.iter_mut().map(|savepoint| &mut savepoint.variables);
            savepoints.chain([&mut open.variables_at_begin])
        })
    }

    pub(super) fn save(&mut self, name: String) -> Result<()> {
        let open = explicit(&mut self.transaction)?;
        open.savepoints.push(Savepoint {
            name,
            writes: open.writes.save(),
            variables: self.variables.clone(),
        });
        Ok(())
    }

    /// RELEASE, or ROLLBACK TO. Either way, later savepoints are forgotten.
    pub(super) fn leave_savepoint(&mut self, name: &str, roll_back: bool) -> Result<()> {
        let open = explicit(&mut self.transaction)?;
        let Some(at) =
            open.savepoints.iter().rposition(|savepoint| savepoint.name.eq_ignore_ascii_case(name))
        else {
            bail!(Invalid, "savepoint {name} does not exist")
        };
        if roll_back {
            open.writes.restore(open.savepoints[at].writes.clone());
            open.has_failed = false;
            if self.variables.is_postgres() {
                self.variables = open.savepoints[at].variables.clone();
            }
        }
        open.savepoints.truncate(at + usize::from(roll_back));
        self.show_database();
        Ok(())
    }
}

fn explicit(transaction: &mut Option<OpenTransaction>) -> Result<&mut OpenTransaction> {
    (transaction.as_mut().filter(|open| !open.is_implicit))
        .ok_or_else(|| error!(Invalid, "a savepoint needs a transaction: run BEGIN first"))
}
