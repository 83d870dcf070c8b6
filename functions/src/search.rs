//! The MATCH operators. No index is built: each row's text is cut into terms as its column's inverted index declares.

mod analyzer;

use datafusion::arrow::datatypes::Field;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};
use quayside_types::{ColumnType, Result};

use self::analyzer::Analyzer;
use crate::definition::{
    Definition, Row, TEXT, Value, array_of, attempt, define, define_typed, expect_count, int, text,
};
use crate::pattern::Pattern;
use crate::registry::Kind;
use crate::{Env, call};

/// Field metadata that holds the properties of a column's inverted index.
const ANALYZER: &str = "quayside.analyzer";

/// The field of a column that has an inverted index with these properties.
pub fn with_analyzer<'a>(
    mut field: Field,
    properties: impl Iterator<Item = (&'a String, &'a String)>,
) -> Field {
    let written = Vec::from_iter(properties.map(|(key, value)| format!("{key}={value}")));
    field.metadata_mut().insert(ANALYZER.to_owned(), format!("parser=none,{}", written.join(",")));
    field
}

/// Puts the column's analyzer in the call's name.
fn of_column(expr: Expr, schema: &DFSchema, env: Env) -> Result<Expr> {
    let Expr::ScalarFunction(function) = &expr else { return Ok(expr) };
    let mut column = function.args.first();
    // A path into a VARIANT has the index of the whole.
    while let Some(Expr::ScalarFunction(within)) = column {
        column = within
            .args
            .first()
            .filter(|_| within.name() == "element_at" || within.name().starts_with("cast:"));
    }
    let field = column.and_then(|column| column.to_field(schema).ok());
    let Some(properties) = field.as_ref().and_then(|(_, field)| field.metadata().get(ANALYZER)) else {
        return Ok(expr);
    };
    Analyzer::parse(properties)?;
    Ok(call(&format!("{}:{properties}", function.name()), function.args.clone(), env))
}

/// `compile` prepares what is sought, and `test` judges the terms of the text, or of one element of an array.
fn matching<T: 'static>(
    name: &'static str,
    compile: fn(&Analyzer, &str) -> Result<T>,
    test: fn(&[String], &T) -> Result<bool>,
) -> Definition {
    let typing = |types: &[ColumnType], _: &str| {
        expect_count(types, 2, 2)?;
        Ok((
            vec![if matches!(types[0], ColumnType::Array(_)) { array_of(TEXT) } else { TEXT }, TEXT],
            ColumnType::Boolean,
        ))
    };
    let is_phrase = name.contains("phrase");
    define_typed(name, typing)
        .by_array(move |arguments| {
            let analyzer = Analyzer::parse(&arguments.variant)?;
            let judge = |row: Row, sought: &T| match &arguments.types[0] {
                &TEXT => test(&analyzer.terms(row.text(0))?, sought),
                _ => {
                    let each =
                        row.texts(0).into_iter().flatten().flatten().map(|element| analyzer.terms(element));
                    let each = each.collect::<Result<Vec<_>>>()?;
                    if is_phrase {
                        each.iter().try_fold(false, |found, terms| Ok(found || test(terms, sought)?))
                    } else {
                        test(&each.concat(), sought)
                    }
                }
            };
            arguments.map_rows(|row| {
                row.with_compiled(
                    1,
                    |sought| compile(&analyzer, sought),
                    |sought| attempt(judge(row, sought).map(int)),
                )
            })
        })
        .overloaded(of_column)
}

fn term_set(analyzer: &Analyzer, sought: &str) -> Result<foldhash::HashSet<String>> {
    Ok(analyzer.terms(sought)?.into_iter().collect())
}

/// Terms in a row. `a b ~3` lets them be up to three moves from that, and `~3+` only in their order.
struct Phrase {
    terms: Vec<String>,
    slop: usize,
    keeps_order: bool,
}

impl Phrase {
    fn parse(analyzer: &Analyzer, sought: &str) -> Result<Self> {
        let loose = sought
            .rsplit_once(" ~")
            .and_then(|(words, slop)| Some((words, slop.trim_end_matches('+').parse().ok()?)));
        let (words, slop) = loose.unwrap_or((sought, 0));
        Ok(Self { terms: analyzer.terms(words)?, slop, keeps_order: sought.ends_with('+') })
    }

    /// Whether some run of `terms` has, at each place, one that `fits` the phrase's.
    fn is_run(&self, terms: &[String], fits: impl Fn(&str, &str, usize) -> bool) -> Result<bool> {
        for (start, run) in
            terms.windows(self.terms.len().max(1)).enumerate().filter(|_| !self.terms.is_empty())
        {
            if start % 1024 == 1023 {
                quayside_watch::check()?;
            }
            if run
                .iter()
                .zip(&self.terms)
                .enumerate()
                .all(|(place, (term, sought))| fits(term, sought, place))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_in(&self, terms: &[String]) -> Result<bool> {
        if self.slop == 0 || self.terms.is_empty() {
            return self.is_run(terms, |term, sought, _| term == sought);
        }
        // Each of the phrase's terms must stand within `slop` places after where a start would put it.
        for start in -(self.terms.len() as isize)..terms.len() as isize {
            quayside_watch::check()?;
            let mut taken: Vec<usize> = Vec::new();
            for (place, sought) in self.terms.iter().enumerate() {
                let earliest = start + place as isize;
                let Some(latest) = self.slop.min(terms.len()).checked_add_signed(earliest) else { break };
                let is_free =
                    |at: &usize| if self.keeps_order { taken.last() < Some(at) } else { !taken.contains(at) };
                let found = (earliest.max(0) as usize..terms.len().min(latest + 1))
                    .find(|at| terms[*at] == *sought && is_free(at));
                let Some(at) = found else { break };
                taken.push(at);
            }
            if taken.len() == self.terms.len() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn tokenize(row: Row<'_>) -> Option<Value<'_>> {
    row.with_compiled(1, Analyzer::parse, |analyzer| {
        attempt(analyzer.terms(row.text(0)).map(|terms| {
            let tokens = Vec::from_iter(
                terms.iter().map(|term| format!(r#"{{"token":{}}}"#, crate::json::quoted(term))),
            );
            text(format!("[{}]", tokens.join(",")))
        }))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        matching("match_any", term_set, |terms, sought| Ok(terms.iter().any(|term| sought.contains(term))))
            .doc(
                "`text MATCH_ANY terms`, or `MATCH`: whether it has any of them",
                "'The slow tug' MATCH_ANY 'fast tug'",
                "1",
            ),
        matching("match_all", term_set, |terms, sought| {
            let found: foldhash::HashSet<&String> =
                terms.iter().filter(|term| sought.contains(*term)).collect();
            Ok(!sought.is_empty() && found.len() == sought.len())
        })
        .doc("Whether it has all of them", "'The slow tug' MATCH_ALL 'fast tug'", "0"),
        matching("match_phrase", Phrase::parse, |terms, phrase| phrase.is_in(terms)).doc(
            "Whether it has them in a row. After them, `~n` allows n moves, and `~n+` keeps their order",
            "'The slow tug' MATCH_PHRASE 'the tug ~1'",
            "1",
        ),
        matching("match_phrase_prefix", Phrase::parse, |terms, phrase| {
            phrase.is_run(terms, |term, sought, place| {
                term == sought || place + 1 == phrase.terms.len() && term.starts_with(sought)
            })
        })
        .doc(
            "Likewise, where the last need only begin a term",
            "'The slow tug' MATCH_PHRASE_PREFIX 'slow t'",
            "1",
        ),
        matching("match_phrase_edge", Phrase::parse, |terms, phrase| {
            phrase.is_run(terms, |term, sought, place| match (place == 0, place + 1 == phrase.terms.len()) {
                (true, true) => term.contains(sought),
                (true, false) => term.ends_with(sought),
                (false, true) => term.starts_with(sought),
                (false, false) => term == sought,
            })
        })
        .doc(
            "Likewise, where the first need only end one",
            "'The slow tug' MATCH_PHRASE_EDGE 'low t'",
            "1",
        ),
        matching(
            "match_regexp",
            |_, sought| Pattern::new(sought),
            |terms, pattern| terms.iter().try_fold(false, |found, term| Ok(found || pattern.is_match(term)?)),
        )
        .doc(
            "Whether a term matches a regular expression",
            "'The slow tug' MATCH_REGEXP '^sl.w$'",
            "1",
        ),
        Definition::new("multi_match", Kind::Syntax).doc(
            "Whether any of several columns matches: `'any'`, `'all'`, `'phrase'` or `'phrase_prefix'` of the terms",
            "multi_match('A barge', 'The slow tug', 'phrase', 'slow tug')",
            "1",
        ),
        define("tokenize", &[TEXT, TEXT], TEXT).by_row(tokenize).doc(
            "The terms of text, under the properties of an index",
            r#"tokenize('A tug', '"parser" = "english"')"#,
            r#"[{"token":"a"},{"token":"tug"}]"#,
        ),
    ]
}
