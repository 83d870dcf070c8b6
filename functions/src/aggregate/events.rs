//! Aggregates over a group's events in the order of their times: funnels, patterns and retention.

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::bool_and_or::bool_or_udaf;
use datafusion::logical_expr::{Expr, lit};
use quayside_types::calendar::SECOND;
use quayside_types::{ColumnType, Result, bail, error};

use super::{Call, aggregate};
use crate::array::reshape::numbered;
use crate::call as scalar;
use crate::definition::{
    Behavior, Definition, INT, Row, TEXT, TIME, array_of, attempt, define, define_varying, int,
};

const MAX_CONDITIONS: usize = 32;

#[derive(Clone, Copy)]
struct Event {
    time: i64,
    /// A bit for each condition that holds.
    conditions: i64,
}

impl Event {
    fn meets(self, condition: usize) -> bool {
        self.conditions >> condition & 1 == 1
    }
}

/// A call has `constants`, then a time, then conditions. The finisher gets the events, the constants and how many conditions there are.
fn of_events(mut call: Call, constants: usize, finish: &str) -> Result<Expr> {
    let conditions = call.arguments.split_off(constants + 1);
    let (time, count) = (call.arguments.remove(constants), lit(conditions.len() as i64));
    call.arguments.splice(
        0..0,
        [scalar("cast:datetime(6)", vec![time], call.env), scalar("__conditions", conditions, call.env)],
    );
    call.arguments.push(count);
    Ok(call.gathered(2, finish))
}

fn events(row: Row) -> Vec<Event> {
    let members = row.arguments.elements(0).as_struct();
    let (times, conditions) = (
        members.column(0).as_primitive::<TimestampMicrosecondType>(),
        members.column(1).as_primitive::<Int64Type>(),
    );
    let known = row.items(0).unwrap_or_default().filter(|&item| times.is_valid(item));
    let mut events = Vec::from_iter(
        known.map(|item| Event { time: times.value(item), conditions: conditions.value(item) }),
    );
    // Rows come in no order, so events at one time are taken in that of their conditions.
    events.sort_unstable_by_key(|event| (event.time, event.conditions.trailing_zeros(), event.conditions));
    events
}

/// How many steps of a funnel follow one another from the first of `events`, which meets the first condition.
fn steps_from(events: &[Event], steps: usize, mode: &str) -> usize {
    let (mut reached, mut last_time) = (1, events[0].time);
    for event in &events[1..] {
        if reached == steps {
            break;
        } else if event.meets(reached) {
            if mode == "increase" && event.time == last_time {
                break;
            }
            (reached, last_time) = (reached + 1, event.time);
        } else if mode == "fixed" || mode == "deduplication" && event.conditions & ((1 << reached) - 1) != 0 {
            break;
        }
    }
    reached
}

fn funnel(row: Row) -> Result<usize> {
    let (window, mode, steps) = (
        row.int(1).saturating_mul(SECOND),
        row.text(2).to_lowercase(),
        row.int(3).clamp(1, MAX_CONDITIONS as i64) as usize,
    );
    if window < 0 || !["default", "deduplication", "fixed", "increase"].contains(&mode.as_str()) {
        bail!(Invalid, "it takes seconds from 0 up, and the mode default, deduplication, fixed or increase");
    }
    let (events, mut best) = (events(row), 0);
    for start in (0..events.len()).filter(|&start| events[start].meets(0)) {
        let within = events[start..].partition_point(|event| event.time - events[start].time <= window);
        if within > 1024 {
            quayside_watch::check()?;
        }
        best = best.max(steps_from(&events[start..start + within], steps, &mode));
        if best == steps {
            break;
        }
    }
    Ok(best)
}

/// A part of a pattern such as `(?1).*(?t<=60)(?2)`.
enum Part {
    /// One event that meets a condition, or any.
    Event(Option<usize>),
    /// Any number of events.
    Gap,
    /// Any number of events, so that the next is this many seconds after the last that was matched.
    Delay(std::ops::RangeInclusive<i64>),
}

fn pattern(written: &str, conditions: usize) -> Option<Vec<Part>> {
    let (mut parts, mut rest) = (vec![Part::Gap], written);
    while !rest.is_empty() {
        let (part, after) = if let Some(after) = rest.strip_prefix(".*") {
            (Part::Gap, after)
        } else if let Some(after) = rest.strip_prefix('.') {
            (Part::Event(None), after)
        } else {
            let (inner, after) = rest.strip_prefix("(?")?.split_once(')')?;
            let (test, number) = inner.split_at(inner.find(|character: char| character.is_ascii_digit())?);
            let number: i64 = number.parse::<u32>().ok()?.into();
            let part = match test {
                "" => Part::Event(Some(
                    usize::try_from(number - 1).ok().filter(|condition| *condition < conditions)?,
                )),
                "t<" => Part::Delay(0..=number - 1),
                "t<=" => Part::Delay(0..=number),
                "t==" => Part::Delay(number..=number),
                "t>=" => Part::Delay(number..=i64::MAX),
                "t>" => Part::Delay(number + 1..=i64::MAX),
                _ => return None,
            };
            (part, after)
        };
        parts.push(part);
        rest = after;
    }
    Some(parts)
}

/// How many events the match that ends first takes up, if there is one.
fn first_match(events: &[Event], parts: &[Part]) -> Result<Option<usize>> {
    // For each part, the times of the last matched event in the attempts that have reached it and wait for their next.
    let mut waiting = vec![std::collections::VecDeque::<i64>::new(); parts.len() + 1];
    waiting[0].push_back(0);
    for (taken, event) in events.iter().map(Some).chain([None]).enumerate() {
        if taken % 1024 == 1023 {
            quayside_watch::check()?;
        }
        let mut has_matched = Vec::new();
        for (place, part) in parts.iter().enumerate() {
            let (before, after) = waiting.split_at_mut(place + 1);
            let (here, next) = (&mut before[place], &mut after[0]);
            match (part, event) {
                (Part::Event(condition), Some(event)) => {
                    has_matched.extend(
                        (!here.is_empty() && condition.is_none_or(|condition| event.meets(condition)))
                            .then_some(place + 1),
                    );
                    here.clear();
                }
                (Part::Gap, _) if matches!(parts.get(place + 1), Some(Part::Delay(_))) => next.append(here),
                (Part::Gap, _) => next.extend(here.back().filter(|_| next.is_empty())),
                (Part::Delay(seconds), Some(event)) => {
                    while here.pop_front_if(|last| (event.time - *last) / SECOND > *seconds.end()).is_some() {
                    }
                    if next.is_empty()
                        && here.front().is_some_and(|last| seconds.contains(&((event.time - last) / SECOND)))
                    {
                        next.push_back(event.time);
                    }
                }
                _ => {}
            }
        }
        if !waiting[parts.len()].is_empty() {
            return Ok(Some(taken));
        }
        has_matched.into_iter().for_each(|place| waiting[place].extend(event.map(|event| event.time)));
    }
    Ok(None)
}

/// The matches that do not overlap, up to `most`. Events that meet no condition are passed over.
fn matches(row: Row, most: usize) -> Result<usize> {
    let parts = pattern(row.text(1), MAX_CONDITIONS.min(row.int(2) as usize)).ok_or_else(|| {
        error!(Invalid, "the pattern must be made of (?n) for a condition that is given, . and .*, and (?t>s) with <, <=, ==, >= or >")
    })?;
    let mut events = events(row);
    events.retain(|event| event.conditions != 0);
    let (mut rest, mut count) = (&events[..], 0);
    while count < most
        && !rest.is_empty()
        && let Some(taken) = first_match(rest, &parts)?
    {
        (rest, count) = (&rest[taken.max(1)..], count + 1);
    }
    Ok(count)
}

fn retention(call: Call) -> Result<Expr> {
    let call = call.converted("__truth");
    let known = call.arguments.iter().fold(call.clone(), Call::where_known);
    let ever = |condition: &Expr| known.beside(bool_or_udaf(), vec![condition.clone()]).unordered();
    let each = call.arguments.iter().map(|condition| ever(&call.arguments[0]).and(ever(condition)));
    Ok(scalar("__retention", each.collect(), call.env))
}

pub(crate) fn definitions() -> Vec<Definition> {
    let gathered = || array_of(numbered(vec![TIME, INT]));
    vec![
        aggregate("window_funnel", array_agg_udaf(), 4..=3 + MAX_CONDITIONS, |call| of_events(call, 2, "__window_funnel")).doc(
            "`window_funnel(seconds, mode, time, conditions...)`: how many of the conditions hold in turn within the seconds. In the mode `deduplication` a repeated step ends the run, in `fixed` any other row does, and in `increase` an equal time",
            "window_funnel(60, 'default', from_second(id), n = 10, n = 40, n = 99)",
            "2",
        ),
        aggregate("sequence_match", array_agg_udaf(), 3..=2 + MAX_CONDITIONS, |call| of_events(call, 1, "__sequence_match")).doc(
            "`sequence_match(pattern, time, conditions...)`. `(?n)` is a row that meets the nth, `.` and `.*` are rows that meet any, and `(?t>s)` sets the seconds between two",
            "sequence_match('(?1)(?t>1)(?2)', from_second(id), n = 10, n = 40)",
            "1",
        ),
        aggregate("sequence_count", array_agg_udaf(), 3..=2 + MAX_CONDITIONS, |call| of_events(call, 1, "__sequence_count"))
            .doc("The number of matches that do not overlap", "sequence_count('(?1).*(?2)', from_second(id), n = 10, n = 40)", "1"),
        aggregate("retention", bool_or_udaf(), 1..=MAX_CONDITIONS, retention)
            .doc("For each condition, whether some row meets it and some row meets the first", "retention(n = 10, n = 40, n = 99)", "[1, 1, 0]"),
        define_varying("__conditions", 1, MAX_CONDITIONS, &[ColumnType::Boolean], INT)
            .behavior(Behavior::HandlesNull)
            .by_row(|row| int((0..row.len()).filter(|&at| !row.is_null(at) && row.is_true(at)).map(|at| 1_i64 << at).sum::<i64>())),
        define_varying("__retention", 1, MAX_CONDITIONS, &[ColumnType::Boolean], array_of(ColumnType::Boolean))
            .by_row(|row| crate::definition::list((0..row.len()).map(|at| int(row.is_true(at))))),
        define("__window_funnel", &[gathered(), INT, TEXT, INT], ColumnType::Int).behavior(Behavior::SeesNull).by_row(|row| attempt(funnel(row).map(int))),
        define("__sequence_match", &[gathered(), TEXT, INT], ColumnType::Boolean).by_row(|row| attempt(matches(row, 1).map(int))),
        define("__sequence_count", &[gathered(), TEXT, INT], INT).behavior(Behavior::SeesNull).by_row(|row| attempt(matches(row, usize::MAX).map(int))),
    ]
}
