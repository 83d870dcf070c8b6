//! Gives a lambda's parameters names that no column or alias has.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, OneOrManyWithParens, visit_expressions_mut};
use quayside_sql::build::{self, call, column_name};

const PREFIX: &str = "__lambda_";

/// Renames the parameters of `expr`, if it is a lambda that still has those that were written.
pub(crate) fn rename(expr: &mut Expr) {
    let Expr::Lambda(lambda) = expr else { return };
    let mut written = Vec::new();
    let parameters = match &mut lambda.params {
        OneOrManyWithParens::One(only) => std::slice::from_mut(only),
        OneOrManyWithParens::Many(all) => all,
    };
    for parameter in parameters.iter_mut().filter(|parameter| !parameter.name.value.starts_with(PREFIX)) {
        written.push(parameter.name.value.to_lowercase());
        parameter.name = column_name(&format!("{PREFIX}{}", parameter.name.value.to_lowercase()));
    }
    _ = visit_expressions_mut(&mut *lambda.body, |part| {
        let names = match &*part {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(names) => names,
            _ => &[],
        };
        if let Some((first, members)) =
            names.split_first().filter(|(first, _)| written.contains(&first.value.to_lowercase()))
        {
            let parameter = Expr::Identifier(column_name(&format!("{PREFIX}{}", first.value.to_lowercase())));
            *part = members
                .iter()
                .fold(parameter, |value, member| call("struct_element", [value, build::text(&member.value)]));
        }
        ControlFlow::<()>::Continue(())
    });
}
