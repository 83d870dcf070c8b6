//! Every function's name, and what it means.

use std::any::{Any, TypeId};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use datafusion::common::DFSchema;
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF, WindowUDF};
use datafusion::prelude::SessionContext;
use quayside_types::{ColumnType, Result};

use crate::aggregate::Aggregate;
use crate::definition::Scalar;
use crate::lambda::Lambda;
use crate::{
    Env, address, aggregate, arithmetic, array, binary, bitwise, bytes, cipher, conditional, datetime,
    generator, hash, internal, json, map, math, nested, rounding, search, sketch, system, text, udf, variant,
    wide,
};

/// The functions of one file, which are one section of the reference page.
pub(crate) struct Family {
    pub(crate) title: &'static str,
    pub(crate) definitions: Vec<Definition>,
}

pub(crate) static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    let family = |title, definitions| Family { title, definitions };
    vec![
        family("Conditions", conditional::definitions()),
        family("Arithmetic", arithmetic::definitions()),
        family("Rounding", rounding::definitions()),
        family("Mathematics", math::definitions()),
        family("Bits", bitwise::definitions()),
        family("Strings", text::definitions()),
        family(
            "Editing strings",
            text::edit::definitions().into_iter().chain(text::unicode::definitions()).collect(),
        ),
        family("Comparing strings", text::measure::definitions()),
        family("Patterns", text::regexp::definitions()),
        family(
            "Formatting",
            text::template::definitions().into_iter().chain(text::numbers::definitions()).collect(),
        ),
        family(
            "URLs and XML",
            text::url::definitions().into_iter().chain(text::xpath::definitions()).collect(),
        ),
        family("Text in integers", text::packed::definitions()),
        family("Searching text", search::definitions()),
        family("IP addresses", address::definitions()),
        family("Bytes", bytes::definitions().into_iter().chain(binary::definitions()).collect()),
        family("Encryption", cipher::definitions()),
        family("Hashes", hash::definitions()),
        family("Dates and times", datetime::definitions()),
        family("Rounding times", datetime::periods::definitions()),
        family("Counting days", datetime::day_numbers::definitions()),
        family("Times of day", datetime::time_of_day::definitions()),
        family("JSON", json::definitions()),
        family("Inspecting JSON", json::inspect::definitions()),
        family("Changing JSON", json::edit::definitions()),
        family("Arrays, maps and structs", nested::definitions()),
        family("Working on arrays", array::definitions()),
        family("Reshaping arrays", array::reshape::definitions()),
        family("Arrays of numbers", array::numbers::definitions()),
        family("Arrays with lambdas", array::conditions::definitions()),
        family("Working on maps", map::definitions()),
        family("Generators, for LATERAL VIEW", generator::definitions()),
        family("Bitmaps, HLL sketches and quantile states", sketch::definitions()),
        family("Working on bitmaps", sketch::sets::definitions()),
        family("Aggregates", aggregate::definitions()),
        family("Aggregates that collect values", aggregate::collect::definitions()),
        family("Aggregates of distributions", aggregate::distribution::definitions()),
        family("Aggregates of events", aggregate::events::definitions()),
        family("Aggregates of sets and bits", aggregate::sets::definitions()),
        family("Window functions", crate::window::definitions()),
        family("The session and tables", system::definitions()),
        family(
            "Internal",
            internal::definitions()
                .into_iter()
                .chain(variant::definitions())
                .chain(wide::definitions())
                .chain(crate::numeric::definitions())
                .collect(),
        ),
    ]
});

static BY_NAME: LazyLock<HashMap<&'static str, &'static Definition>> = LazyLock::new(|| {
    let named =
        |definition: &'static Definition| definition.names.iter().map(move |name| (*name, definition));
    definitions().flat_map(named).collect()
});

/// Chooses what a planned call becomes, given the columns that it can see.
pub(crate) type Overload = fn(Expr, &DFSchema, Env) -> Result<Expr>;

/// Gives what follows the colon in the name, from the text of each argument that is a literal.
type ByLiterals = fn(&[Option<String>]) -> Option<String>;

pub(crate) struct Definition {
    /// The name, and then its aliases.
    pub(crate) names: Vec<&'static str>,
    pub(crate) kind: Kind,
    variant: Option<ByLiterals>,
    pub(crate) overload: Option<Overload>,
    /// What it does with a lambda for its first argument, if it takes one.
    pub(crate) lambda: Option<Lambda>,
    /// Empty for a function that only Quayside calls.
    pub(crate) summary: String,
    /// An expression, and how its value prints.
    pub(crate) example: Option<(String, String)>,
}

pub(crate) enum Kind {
    Scalar(Arc<Scalar>),
    /// Gives an array for each row, whose elements LATERAL VIEW turns into rows.
    Generator(Arc<Scalar>),
    /// DataFusion's scalar function of this name, with its own typing.
    DataFusion,
    Aggregate(Aggregate),
    Window(Arc<WindowUDF>),
    /// Replaced before planning: it has a syntax of its own, or asks about the session.
    Syntax,
    /// A table function, whose rows the engine supplies.
    Table,
}

impl Definition {
    pub(crate) fn new(name: &'static str, kind: Kind) -> Self {
        Self {
            names: vec![name],
            kind,
            variant: None,
            overload: None,
            lambda: None,
            summary: String::new(),
            example: None,
        }
    }

    pub(crate) fn aliases(mut self, aliases: &[&'static str]) -> Self {
        self.names.extend(aliases);
        self
    }

    /// Lets literal arguments decide the result's type: see [`scalar`].
    pub(crate) fn by_literals(self, variant: ByLiterals) -> Self {
        Self { variant: Some(variant), ..self }
    }

    pub(crate) fn overloaded(self, overload: Overload) -> Self {
        Self { overload: Some(overload), ..self }
    }

    pub(crate) fn lambda(self, lambda: Lambda) -> Self {
        Self { lambda: Some(lambda), ..self }
    }

    pub(crate) fn summary(self, summary: &str) -> Self {
        Self { summary: summary.to_owned(), ..self }
    }

    /// The function's line in the reference page. The example is also a test.
    pub(crate) fn doc(self, summary: &str, example: &str, result: &str) -> Self {
        Self { example: Some((example.to_owned(), result.to_owned())), ..self.summary(summary) }
    }
}

pub(crate) fn definitions() -> impl Iterator<Item = &'static Definition> {
    FAMILIES.iter().flat_map(|family| &family.definitions)
}

pub(crate) fn find(name: &str) -> Option<&'static Definition> {
    BY_NAME.get(name.split(':').next()?).copied()
}

/// The scalar function with this name. What a literal argument decides about the result's type follows a
/// colon, as in `cast:date` or `round:2`, so that folding constants can never change a planned type.
pub fn scalar(name: &str, env: Env) -> Option<Arc<ScalarUDF>> {
    match &find(name)?.kind {
        Kind::Scalar(scalar) => Some(Arc::new(udf::Function::new(name, Arc::clone(scalar), env).into())),
        Kind::Generator(scalar) if name.contains(':') => {
            Some(Arc::new(udf::Function::new(name, Arc::clone(scalar), env).into()))
        }
        Kind::DataFusion => datafusion_scalar(name),
        _ => None,
    }
}

/// The name to plan a call under. `literals` has the text of each argument that is a literal.
pub fn specialize(name: &str, literals: &[Option<String>]) -> String {
    match BY_NAME.get(name).and_then(|definition| definition.variant?(literals)) {
        Some(variant) => format!("{name}:{variant}"),
        None => name.to_owned(),
    }
}

/// Whether the function, called with `count` arguments, reads the one at this place as bytes.
pub fn takes_bytes(name: &str, count: usize, place: usize) -> bool {
    let Some(Kind::Scalar(scalar)) = find(name).map(|definition| &definition.kind) else { return false };
    (scalar.resolve)(&vec![ColumnType::String; count], "")
        .is_ok_and(|(wanted, _)| wanted.get(place) == Some(&ColumnType::Varbinary))
}

pub fn window(name: &str) -> Option<Arc<WindowUDF>> {
    match &find(name)?.kind {
        Kind::Window(function) => Some(Arc::clone(function)),
        _ => None,
    }
}

/// Whether calls of this name must be replaced before planning.
pub fn is_syntax(name: &str) -> bool {
    find(name).is_some_and(|definition| matches!(definition.kind, Kind::Syntax))
}

/// The names that a user can call.
pub fn names() -> impl Iterator<Item = &'static str> {
    let documented = definitions().filter(|definition| !definition.summary.is_empty());
    documented.flat_map(|definition| definition.names.iter().copied())
}

/// The aggregates that are implemented here. A plan holds only these and DataFusion's.
pub fn aggregates() -> impl Iterator<Item = &'static Arc<AggregateUDF>> {
    definitions().filter_map(own_aggregate)
}

fn own_aggregate(definition: &Definition) -> Option<&Arc<AggregateUDF>> {
    let Kind::Aggregate(Aggregate { function, .. }) = &definition.kind else { return None };
    (function.name() == definition.names[0] && !is_datafusions(function.inner().as_ref())).then_some(function)
}

/// Adds the functions that DataFusion's own SQL can call. A name that is taken stays so, unless `replace`.
pub fn register(context: &SessionContext, env: Env, replace: bool) {
    let state = context.state();
    for definition in definitions().filter(|definition| !definition.summary.is_empty()) {
        let free =
            definition.names.iter().filter(|name| replace || !state.scalar_functions().contains_key(**name));
        for function in free.filter_map(|name| scalar(name, env)) {
            context.register_udf(Arc::unwrap_or_clone(function));
        }
        let is_free = |name: &&str| replace || !state.aggregate_functions().contains_key(*name);
        if let Some(function) = own_aggregate(definition).filter(|_| is_free(&definition.names[0])) {
            let aliases: Vec<&str> = definition.names[1..].iter().copied().filter(is_free).collect();
            let function = function.as_ref().clone();
            context.register_udaf(if aliases.is_empty() { function } else { function.with_aliases(aliases) });
        }
    }
}

pub(crate) fn datafusion_scalar(name: &str) -> Option<Arc<ScalarUDF>> {
    static ALL: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
        let all = SessionStateDefaults::default_scalar_functions().into_iter();
        all.map(|function| (function.name().to_owned(), function)).collect()
    });
    ALL.get(name).cloned()
}

/// Whether a function's implementation is one that DataFusion comes with.
pub(crate) fn is_datafusions(implementation: &dyn Any) -> bool {
    fn type_of(implementation: &dyn Any) -> TypeId {
        implementation.type_id()
    }
    static TYPES: LazyLock<HashSet<TypeId>> = LazyLock::new(|| {
        use SessionStateDefaults as Defaults;
        let mut types = HashSet::new();
        types.extend(Defaults::default_scalar_functions().iter().map(|one| type_of(one.inner().as_ref())));
        types.extend(Defaults::default_aggregate_functions().iter().map(|one| type_of(one.inner().as_ref())));
        types.extend(Defaults::default_window_functions().iter().map(|one| type_of(one.inner().as_ref())));
        types.extend(
            Defaults::default_higher_order_functions().iter().map(|one| type_of(one.inner().as_ref())),
        );
        types
    });
    TYPES.contains(&type_of(implementation))
}
