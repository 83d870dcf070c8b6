//! Paths that may find several values, such as `$.items[*].sku` and `$**.id`.

use jiter::{Jiter, Peek};

use super::{Path, Step};
use crate::{Result, error};

const MAX_STEPS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Step(Step),
    /// `[last-n]`
    FromLast(usize),
    /// `.*`
    Members,
    /// `[*]`
    Elements,
    /// `**`: the value and all that is within it.
    Descendants,
}

pub struct Query {
    pub selectors: Vec<Selector>,
    /// The same, if it has only names and places from the start.
    pub plain: Option<Path>,
}

/// An object's members or an array's elements, which have no names. `None` for anything else.
pub fn parts(value: &str) -> Option<Vec<(Option<String>, &str)>> {
    let mut reader = Jiter::new(value.as_bytes());
    let mut parts = Vec::new();
    let next_value = |reader: &mut Jiter| {
        let peek = reader.peek().ok()?;
        let start = reader.current_index();
        reader.known_skip(peek).ok()?;
        value.get(start..reader.current_index())
    };
    match reader.peek().ok()? {
        Peek::Object => {
            let mut name = reader.known_object().ok()?.map(str::to_owned);
            while name.is_some() {
                parts.push((name, next_value(&mut reader)?));
                name = reader.next_key().ok()?.map(str::to_owned);
            }
        }
        Peek::Array => {
            let mut has_more = reader.known_array().ok()?.is_some();
            while has_more {
                parts.push((None, next_value(&mut reader)?));
                has_more = reader.array_step().ok()?.is_some();
            }
        }
        _ => return None,
    }
    Some(parts)
}

fn place(written: &str) -> Option<Selector> {
    Some(match written.replace(' ', "").to_lowercase().as_str() {
        "*" => Selector::Elements,
        "last" => Selector::FromLast(0),
        text if let Some(back) = text.strip_prefix("last-") => Selector::FromLast(back.parse().ok()?),
        text if let Some(back) = text.strip_prefix('-') => {
            Selector::FromLast(back.parse::<usize>().ok()?.checked_sub(1)?)
        }
        text => Selector::Step(Step::Index(text.parse().ok()?)),
    })
}

fn selectors(text: &str) -> Option<Vec<Selector>> {
    let mut rest = text.strip_prefix('$')?;
    let mut selectors = Vec::new();
    while !matches!(rest, "" | ".") {
        let key = |name: &str| Selector::Step(Step::Key(name.to_owned()));
        let (selector, after) = if let Some(inner) = rest.strip_prefix('[').or(rest.strip_prefix(".[")) {
            let (written, after) = inner.split_once(']')?;
            (place(written)?, after)
        } else if let Some(inner) = rest.strip_prefix(".\"") {
            inner.split_once('"').map(|(name, after)| (key(name), after))?
        } else if let Some(after) = rest.strip_prefix("**").filter(|after| after.starts_with(['.', '['])) {
            (Selector::Descendants, after)
        } else {
            let inner = rest.strip_prefix('.')?;
            let inner_end = inner.find(['.', '[']).unwrap_or(inner.len());
            match inner.split_at(inner[..inner_end].strip_suffix("**").map_or(inner_end, str::len)) {
                ("", _) => return None,
                ("*", after) => (Selector::Members, after),
                (name, after) => (key(name), after),
            }
        };
        selectors.push(selector);
        rest = after;
    }
    Some(selectors)
}

impl Selector {
    /// Whether it picks the part at this place among `count`.
    pub fn picks(&self, name: Option<&str>, place: usize, count: usize) -> bool {
        match (self, name) {
            (Self::Step(Step::Key(wanted)), Some(name)) => wanted == name,
            (Self::Step(Step::Index(wanted)), None) => *wanted == place,
            (Self::FromLast(back), None) => count - 1 - place == *back,
            (Self::Members, Some(_)) | (Self::Elements, None) | (Self::Descendants, _) => true,
            _ => false,
        }
    }
}

impl Query {
    pub fn parse(text: &str) -> Result<Self> {
        let selectors = selectors(text.trim()).filter(|all| all.len() <= MAX_STEPS).ok_or_else(|| {
            error!(
                Invalid,
                "Invalid JSON path '{}': write up to {MAX_STEPS} steps such as $.a.b, $.a[0] or $.\"a.b\"",
                crate::excerpt(text.as_bytes(), 200)
            )
        })?;
        let step =
            |selector: &Selector| if let Selector::Step(step) = selector { Some(step.clone()) } else { None };
        Ok(Self { plain: selectors.iter().map(step).collect::<Option<_>>().map(Path), selectors })
    }

    pub fn has_wildcard(&self) -> bool {
        self.selectors.iter().any(|selector| !matches!(selector, Selector::Step(_) | Selector::FromLast(_)))
    }

    /// The text of each value that it finds, in the document's order.
    pub fn find_all<'a>(&self, document: &'a str) -> Vec<&'a str> {
        let mut found = vec![document.trim()];
        for selector in &self.selectors {
            let descends = *selector == Selector::Descendants;
            let mut pending = if descends { found.clone() } else { std::mem::take(&mut found) };
            // A value inside another that was found would be searched twice.
            let mut seen = std::collections::HashSet::new();
            while let Some(value) = pending.pop() {
                let parts = seen.insert(value.as_ptr()).then(|| parts(value)).flatten().unwrap_or_default();
                for (place, (name, part)) in parts.iter().enumerate() {
                    if selector.picks(name.as_deref(), place, parts.len()) {
                        found.push(part);
                        pending.extend(descends.then_some(part));
                    }
                }
            }
            found.sort_by_key(|value| value.as_ptr());
            found.dedup_by_key(|value| value.as_ptr());
        }
        found
    }
}
