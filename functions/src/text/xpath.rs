//! `xpath_string`, for the location paths of XPath 1.0 in their short syntax.

use std::sync::LazyLock;

use quayside_types::{Result, bail, error, excerpt};
use regex::Regex;

use super::xml::{Document, NodeKind};
use crate::definition::{Definition, TEXT, attempt, define, text};

/// Predicates nest, and so does the code that reads and runs them.
const MOST_TOKENS: usize = 500;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"//|\.\.|[!<>]=|"[^"]*"|'[^']*'|-?\d+(\.\d+)?|\w[\w.:-]*|\S"#).expect("a valid pattern")
});

struct Path {
    is_absolute: bool,
    steps: Vec<Step>,
}

struct Step {
    axis: Axis,
    predicates: Vec<Predicate>,
}

enum Axis {
    Itself,
    Parent,
    /// What `//` stands for: the node and all within it.
    Subtree,
    /// Without a kind, any node but an attribute. Without a name, any name.
    Children(Option<NodeKind>, Option<String>),
}

enum Predicate {
    Position(f64),
    Last,
    Exists(Path),
    Compare(Path, String, Literal),
    /// `contains` or `starts-with`.
    Holds(Path, String, fn(&str, &str) -> bool),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

enum Literal {
    Text(String),
    Number(f64),
}

struct Parser<'a>(&'a [&'a str]);

impl Parser<'_> {
    fn take(&mut self, tokens: &[&'static str]) -> bool {
        self.0.strip_prefix(tokens).map(|rest| self.0 = rest).is_some()
    }

    fn unexpected<T>(&self) -> Result<T> {
        match self.0.first() {
            Some(token) => {
                let token = excerpt(token.as_bytes(), 40);
                bail!(Unsupported, "the XPath is malformed or not supported at '{token}'")
            }
            None => bail!(Invalid, "the XPath ends too soon"),
        }
    }

    fn expect(&mut self, token: &'static str) -> Result<()> {
        if self.take(&[token]) { Ok(()) } else { self.unexpected() }
    }

    fn read<T>(&mut self, meaning: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let (token, rest) = self.0.split_first()?;
        meaning(token).inspect(|_| self.0 = rest)
    }

    fn literal(&mut self) -> Result<Literal> {
        let literal = self.read(|token| match token.as_bytes() {
            [b'"' | b'\'', .., _] => Some(Literal::Text(token[1..token.len() - 1].to_owned())),
            _ => number(token).map(Literal::Number),
        });
        literal.map_or_else(|| self.unexpected(), Ok)
    }

    fn path(&mut self) -> Result<Path> {
        let mut path = Path { is_absolute: matches!(self.0, ["/" | "//", ..]), steps: Vec::new() };
        if !path.is_absolute {
            path.steps.push(self.step()?);
        }
        loop {
            if self.take(&["//"]) {
                path.steps.push(Step { axis: Axis::Subtree, predicates: Vec::new() });
            } else if !self.take(&["/"]) || self.0.is_empty() && path.steps.is_empty() {
                return Ok(path);
            }
            path.steps.push(self.step()?);
        }
    }

    fn step(&mut self) -> Result<Step> {
        let axis = if self.take(&["."]) {
            Axis::Itself
        } else if self.take(&[".."]) {
            Axis::Parent
        } else if self.take(&["text", "(", ")"]) {
            Axis::Children(Some(NodeKind::Text), None)
        } else if self.take(&["node", "(", ")"]) {
            Axis::Children(None, None)
        } else {
            let kind = if self.take(&["@"]) { NodeKind::Attribute } else { NodeKind::Element };
            let is_call = self.0.get(1) == Some(&"(");
            let name = self.read(|token| {
                let is_name = token.starts_with(|first: char| first.is_alphabetic() || first == '_');
                let is_plain = is_name && !is_call && !token.contains("::") && !token.ends_with(':');
                (token == "*").then_some(None).or(is_plain.then(|| Some(token.to_owned())))
            });
            Axis::Children(Some(kind), name.map_or_else(|| self.unexpected(), Ok)?)
        };
        let mut predicates = Vec::new();
        while self.take(&["["]) {
            predicates.push(if self.take(&["last", "(", ")"]) {
                Predicate::Last
            } else {
                self.read(number).map_or_else(|| self.condition(), |place| Ok(Predicate::Position(place)))?
            });
            self.expect("]")?;
        }
        Ok(Step { axis, predicates })
    }

    fn condition(&mut self) -> Result<Predicate> {
        let (mut any, mut all) = (Vec::new(), vec![self.test()?]);
        loop {
            if self.take(&["or"]) {
                any.push(Predicate::All(std::mem::take(&mut all)));
            } else if !self.take(&["and"]) {
                any.push(Predicate::All(all));
                return Ok(Predicate::Any(any));
            }
            all.push(self.test()?);
        }
    }

    fn test(&mut self) -> Result<Predicate> {
        let enclosed = if self.take(&["("]) {
            self.condition()?
        } else if self.take(&["not", "("]) {
            Predicate::Not(self.condition()?.into())
        } else if self.take(&["contains", "("]) {
            self.holds(|whole, part| whole.contains(part))?
        } else if self.take(&["starts-with", "("]) {
            self.holds(|whole, part| whole.starts_with(part))?
        } else {
            let path = self.path()?;
            let operator = self.read(|token| {
                matches!(token, "=" | "!=" | "<" | "<=" | ">" | ">=").then(|| token.to_owned())
            });
            return Ok(match operator {
                Some(operator) => Predicate::Compare(path, operator, self.literal()?),
                None => Predicate::Exists(path),
            });
        };
        self.expect(")").map(|()| enclosed)
    }

    fn holds(&mut self, test: fn(&str, &str) -> bool) -> Result<Predicate> {
        let path = self.path()?;
        self.expect(",")?;
        Ok(match self.literal()? {
            Literal::Text(part) => Predicate::Holds(path, part, test),
            Literal::Number(part) => Predicate::Holds(path, part.to_string(), test),
        })
    }
}

/// XPath's numbers have no exponent, and no words such as `inf`.
fn number(text: &str) -> Option<f64> {
    let text = text.trim();
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte)))
}

fn compare(value: &str, operator: &str, literal: &Literal) -> bool {
    let other = match (literal, operator) {
        (Literal::Text(other), "=" | "!=") => return (value == other) == (operator == "="),
        (Literal::Text(other), _) => number(other),
        (Literal::Number(other), _) => Some(*other),
    };
    match number(value).zip(other).map(|(value, other)| (value < other, value > other)) {
        None => operator == "!=",
        Some((true, _)) => matches!(operator, "<" | "<=" | "!="),
        Some((_, true)) => matches!(operator, ">" | ">=" | "!="),
        Some(_) => matches!(operator, "=" | "<=" | ">="),
    }
}

impl Path {
    fn parse(written: &str) -> Result<Self> {
        let tokens =
            Vec::from_iter(TOKEN.find_iter(written).take(MOST_TOKENS + 1).map(|token| token.as_str()));
        if tokens.len() > MOST_TOKENS {
            bail!(Limit, "an XPath has at most {MOST_TOKENS} names and signs");
        }
        let mut parser = Parser(&tokens);
        let path = parser.path()?;
        if parser.0.is_empty() { Ok(path) } else { parser.unexpected() }
    }

    /// The nodes that it leads to from `start`, in the document's order.
    fn select(&self, document: &Document, start: usize) -> Result<Vec<usize>> {
        let mut nodes = vec![if self.is_absolute { 0 } else { start }];
        for step in &self.steps {
            let (mut reached, mut covered) = (Vec::new(), 0);
            for node in nodes {
                quayside_watch::check()?;
                let mut chosen: Vec<usize> = match &step.axis {
                    Axis::Itself => vec![node],
                    Axis::Parent => Vec::from_iter(document.parent(node)),
                    // A subtree within the one before adds nothing.
                    Axis::Subtree if node < covered => continue,
                    Axis::Subtree => {
                        covered = document.subtree(node).end;
                        document.subtree(node).collect()
                    }
                    Axis::Children(kind, name) => document.children(node, *kind, name.as_deref()).collect(),
                };
                for predicate in &step.predicates {
                    let count = chosen.len();
                    for (place, node) in std::mem::take(&mut chosen).into_iter().enumerate() {
                        chosen.extend(predicate.holds(document, node, place + 1, count)?.then_some(node));
                    }
                }
                reached.append(&mut chosen);
            }
            reached.sort_unstable();
            reached.dedup();
            nodes = reached;
        }
        Ok(nodes)
    }

    fn first_text<'a>(&self, document: &'a Document, start: usize) -> Result<&'a str> {
        Ok(self.select(document, start)?.first().map_or("", |node| document.text(*node)))
    }
}

impl Predicate {
    fn holds(&self, document: &Document, node: usize, place: usize, count: usize) -> Result<bool> {
        let holds = |part: &Self| part.holds(document, node, place, count);
        Ok(match self {
            Self::Position(wanted) => place as f64 == *wanted,
            Self::Last => place == count,
            Self::Exists(path) => !path.select(document, node)?.is_empty(),
            Self::Compare(path, operator, literal) => {
                path.select(document, node)?.into_iter().try_fold(false, |found, node| {
                    quayside_watch::check().map(|()| found || compare(document.text(node), operator, literal))
                })?
            }
            Self::Holds(path, part, test) => test(path.first_text(document, node)?, part),
            Self::Not(part) => !holds(part)?,
            Self::All(parts) => parts.iter().try_fold(true, |all, part| holds(part).map(|one| all && one))?,
            Self::Any(parts) => {
                parts.iter().try_fold(false, |any, part| holds(part).map(|one| any || one))?
            }
        })
    }
}

pub(crate) fn definitions() -> Vec<Definition> {
    let first_text = |xml: &str, path: &Path| {
        let document =
            Document::parse(xml)?.map_err(|cause| error!(Invalid, "the XML is malformed: {cause}"))?;
        Ok(text(path.first_text(&document, 0)?.to_owned()))
    };
    vec![
        define("xpath_string", &[TEXT, TEXT], TEXT)
            .by_row(move |row| match (row.text(0), row.text(1)) {
                ("", _) | (_, "") => None,
                (xml, _) => row.with_compiled(1, Path::parse, |path| attempt(first_text(xml, path))),
            })
            .doc(
                "The text within the first XML node at a path, or '' if there is none. Steps are names, `*`, `@name`, `.`, `..`, `text()` and `node()`. \
                 A predicate is a position, `last()`, or tests of paths against literals with `contains`, `starts-with`, `not`, `and` and `or`",
                r#"xpath_string('<a><b>1</b><b id="x">2</b></a>', '//b[@id="x"]')"#,
                "2",
            ),
    ]
}
