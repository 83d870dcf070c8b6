//! CREATE JOB and asynchronous materialized views, with the statements that control them.

use quayside_types::{Properties, Result, TimeUnit, bail};
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::ast::{
    Control, CreateTable, Job, JobName, JobWork, Moment, Schedule, Statement, StoredSql, Trigger, ViewChange,
};

impl Parser<'_, '_> {
    /// `None` if another kind of statement comes next.
    pub(super) fn job(&mut self) -> Result<Option<Job>> {
        let verb = if self.at("PAUSE") {
            Control::Pause
        } else if self.at("RESUME") {
            Control::Resume
        } else {
            Control::Stop
        };
        Ok(Some(if self.eat("CREATE JOB") {
            self.create_job()?
        } else if self.eat("ALTER JOB") {
            let (name, properties) = (self.name_or_string()?, self.optional_properties()?);
            let has_work = self.peek() != &Token::EOF || properties == Properties::default();
            Job::Alter { name, properties, work: has_work.then(|| self.job_work()).transpose()? }
        } else if self.eat_any(&["PAUSE JOB", "RESUME JOB", "DROP JOB"]).is_some() {
            let if_exists = verb == Control::Stop && self.eat("IF EXISTS");
            let of = self.job_name()?;
            Job::Control { verb, of, if_exists, force: verb == Control::Stop && self.eat("FORCE") }
        } else if self.eat("CANCEL TASK") {
            let of = self.job_name()?;
            self.expect("AND TASKID")?;
            self.expect_token(&Token::Eq)?;
            Job::CancelTask { of, task: self.number()? }
        } else if self.at("CREATE MATERIALIZED VIEW") && self.has_word_of_refreshed_view() {
            self.refreshed_view()?
        } else if self.eat("ALTER MATERIALIZED VIEW") {
            Job::AlterView { name: self.table_name()?, change: self.view_change()? }
        } else if self.eat("REFRESH MATERIALIZED VIEW") {
            let name = self.table_name()?;
            if self.at("PARTITION") || self.at("PARTITIONS") {
                bail!(Unsupported, "a materialized view is refreshed whole: leave out PARTITIONS");
            }
            self.eat_any(&["COMPLETE", "AUTO"]);
            Job::Refresh(name)
        } else if self
            .eat_any(&["PAUSE MATERIALIZED VIEW JOB ON", "RESUME MATERIALIZED VIEW JOB ON"])
            .is_some()
        {
            Job::Control { verb, of: JobName::View(self.table_name()?), if_exists: false, force: false }
        } else if self.eat("CANCEL MATERIALIZED VIEW TASK") {
            let task = self.number()?;
            self.expect("ON")?;
            Job::CancelTask { of: JobName::View(self.table_name()?), task }
        } else if self.at("DROP MATERIALIZED VIEW") && !self.words_ahead().any(|word| word == "ON") {
            self.expect("DROP MATERIALIZED VIEW")?;
            let if_exists = self.eat("IF EXISTS");
            Job::Control { verb, of: JobName::View(self.table_name()?), if_exists, force: false }
        } else {
            return Ok(None);
        }))
    }

    /// The unquoted words from here on in upper case, and `(` for each opening bracket.
    fn words_ahead(&self) -> impl Iterator<Item = String> {
        let tokens = (self.inner.index()..).map(|at| &self.inner.token_at(at).token);
        tokens.take_while(|token| **token != Token::EOF).filter_map(|token| match token {
            Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_uppercase()),
            Token::LParen => Some("(".to_owned()),
            _ => None,
        })
    }

    /// As in Doris, a view with none of these clauses is a synchronous one.
    fn has_word_of_refreshed_view(&self) -> bool {
        let mut head =
            self.words_ahead().take_while(|word| !["AS", "SELECT", "PROPERTIES"].contains(&word.as_str()));
        head.any(|word| ["BUILD", "REFRESH", "DISTRIBUTED", "("].contains(&word.as_str()))
    }

    fn job_name(&mut self) -> Result<JobName> {
        self.expect("WHERE JOBNAME")?;
        self.expect_token(&Token::Eq)?;
        self.string().map(JobName::Job)
    }

    fn create_job(&mut self) -> Result<Job> {
        let (name, properties) = (self.name_or_string()?, self.optional_properties()?);
        let schedule = match self.eat_any(&["ON STREAMING", "ON SCHEDULE"]) {
            Some("ON STREAMING") => None,
            Some(_) => Some(self.schedule()?),
            None => return self.expected("ON STREAMING or ON SCHEDULE"),
        };
        let comment = self.optional_comment()?;
        if !self.at("FROM") {
            self.expect("DO")?;
        }
        Ok(Job::Create { name, properties, schedule, comment, work: self.job_work()? })
    }

    fn job_work(&mut self) -> Result<JobWork> {
        if !self.eat("FROM") {
            let insert = self.rest();
            if !self.at("INSERT") && !self.at("WITH") || !matches!(self.statement()?, Statement::Insert(_)) {
                bail!(
                    Unsupported,
                    "a job runs an INSERT, or follows a database with FROM POSTGRES or FROM MYSQL"
                );
            }
            return Ok(JobWork::Insert(insert));
        }
        let Some(kind) = self.eat_any(&["POSTGRES", "MYSQL"]) else {
            return self.expected("POSTGRES or MYSQL");
        };
        let source_options = self.bare_properties()?;
        self.expect("TO DATABASE")?;
        Ok(JobWork::Capture {
            kind,
            source_options,
            database: self.database_name()?,
            target_options: self.bare_properties()?,
        })
    }

    /// Its text is filled in later, from the tokens as they were written.
    fn rest(&self) -> StoredSql {
        StoredSql { text: String::new(), start: self.inner.peek_token_ref().span.start }
    }

    fn schedule(&mut self) -> Result<Schedule> {
        if self.eat("AT") {
            return Ok(Schedule { every: None, starts: Some(self.moment()?), ends: None });
        }
        self.expect("EVERY")?;
        let count = self.number()?;
        let Some(unit) = self.eat_keyword(TimeUnit::from_keyword) else {
            return self.expected("a unit of time");
        };
        let starts = self.eat("STARTS").then(|| self.moment()).transpose()?;
        Ok(Schedule {
            every: Some((count, unit)),
            starts,
            ends: self.eat("ENDS").then(|| self.string()).transpose()?,
        })
    }

    fn moment(&mut self) -> Result<Moment> {
        if self.eat("CURRENT_TIMESTAMP") { Ok(Moment::Now) } else { self.string().map(Moment::At) }
    }

    /// What follows REFRESH. Both methods recompute the whole view.
    fn trigger(&mut self) -> Result<Option<Trigger>> {
        self.eat_any(&["COMPLETE", "AUTO"]);
        Ok(match self.eat_any(&["ON MANUAL", "ON COMMIT", "ON SCHEDULE"]) {
            Some("ON MANUAL") => Some(Trigger::Manual),
            Some("ON COMMIT") => Some(Trigger::Commit),
            Some(_) => Some(Trigger::Schedule(self.schedule()?)),
            None => None,
        })
    }

    fn refreshed_view(&mut self) -> Result<Job> {
        self.expect("CREATE MATERIALIZED VIEW")?;
        let if_not_exists = self.eat("IF NOT EXISTS");
        let (mut table, mut columns) =
            (CreateTable { if_not_exists, ..CreateTable::new(self.table_name()?) }, Vec::new());
        if self.peek() == &Token::LParen {
            columns = self.view_columns()?;
        }
        let is_deferred = self.eat_any(&["BUILD IMMEDIATE", "BUILD DEFERRED"]) == Some("BUILD DEFERRED");
        let trigger =
            self.eat("REFRESH").then(|| self.trigger()).transpose()?.flatten().unwrap_or(Trigger::Manual);
        // The key only orders the rows, and partitions only let Doris refresh a part.
        if self.eat_any(&["DUPLICATE KEY", "KEY"]).is_some() {
            self.names()?;
        }
        table.comment = self.optional_comment()?;
        if self.eat("PARTITION BY") {
            self.expr()?;
        }
        table.distribution = self.distribution()?;
        table.properties = self.optional_properties()?;
        self.eat("AS");
        let query = self.rest();
        self.query()?;
        Ok(Job::CreateView { table: Box::new(table), columns, is_deferred, trigger, query })
    }

    fn view_change(&mut self) -> Result<ViewChange> {
        match self.eat_any(&["RENAME", "REFRESH", "SET"]) {
            Some("RENAME") => self.name().map(ViewChange::Rename),
            Some("REFRESH") => self.trigger().map(ViewChange::Trigger),
            Some(_) => self.properties().map(ViewChange::Set),
            None => self.expected("RENAME, REFRESH or SET"),
        }
    }
}
