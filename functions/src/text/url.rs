//! The parts of URLs. None has to be well formed.

use quayside_types::error;

use crate::definition::{Definition, Row, TEXT, Value, define, define_varying, fail, text};

/// Before a country's label, these belong to the public suffix.
const SECOND_LEVELS: [&str; 8] = ["com", "net", "org", "co", "biz", "gov", "mil", "edu"];

fn url_part(row: Row<'_>) -> Option<Value<'_>> {
    let (protocol, rest) = row.text(0).trim().split_once("://")?;
    let (rest, reference) =
        rest.split_once('#').map_or((rest, None), |(rest, reference)| (rest, Some(reference)));
    let (authority, file) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (user, address) =
        authority.rsplit_once('@').map_or((None, authority), |(user, address)| (Some(user), address));
    let (host, port) = address
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'))
        .map_or((address, None), |(host, port)| (host, Some(port)));
    let (path, query) = file.split_once('?').map_or((file, None), |(path, query)| (path, Some(query)));
    text(match row.text(1).to_uppercase().as_str() {
        "PROTOCOL" => protocol,
        "AUTHORITY" => authority,
        "USERINFO" => user?,
        "HOST" => host,
        "PORT" => port?,
        "FILE" => file,
        "PATH" => path,
        "REF" => reference?,
        "QUERY" if row.len() == 2 => query?,
        "QUERY" => query?.split('&').find_map(|pair| pair.strip_prefix(row.text(2))?.strip_prefix('='))?,
        part => return Some(Value::Error(error!(Invalid, "'{part}' is not a part of a URL"))),
    })
}

fn scheme(url: &str) -> Option<&str> {
    let is_scheme =
        |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    url.split_once(':').map(|(name, _)| name).filter(is_scheme)
}

/// Empty unless it has a dot.
fn host(url: &str) -> &str {
    let rest = &url[scheme(url).map_or(0, |name| name.len() + 1)..];
    let authority = rest.strip_prefix("//").unwrap_or(url).split(['/', '?', '#']).next().unwrap_or_default();
    let host = authority.rsplit('@').next().and_then(|address| address.split(':').next()).unwrap_or_default();
    let is_name = host.trim_end_matches('.').contains('.')
        && !host.contains(|mark| " \t<>%{}|\\^~[];=&".contains(mark));
    if is_name { host } else { "" }
}

/// The host from the label before its public suffix on.
fn registered_domain(url: &str) -> &str {
    let host = host(url).trim_end_matches('.');
    let is_second_level = host.rsplit('.').nth(1).is_some_and(|label| SECOND_LEVELS.contains(&label));
    host.rmatch_indices('.').nth(1 + usize::from(is_second_level)).map_or(host, |(dot, _)| &host[dot + 1..])
}

fn part(name: &'static str, find: fn(&str) -> Option<&str>) -> Definition {
    define(name, &[TEXT], TEXT).by_row(move |row| text(find(row.text(0)).unwrap_or_default()))
}

fn parameter(row: Row<'_>) -> Option<&str> {
    let (_, query) = row.text(0).trim().split('#').next()?.split_once('?')?;
    let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    pairs.find(|(key, _)| *key == row.text(1) && !key.is_empty()).map(|(_, value)| value)
}

fn decode(row: Row<'_>) -> Option<Value<'_>> {
    let is_escape = |rest: &str| {
        rest.get(..2).is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    if !row.text(0).split('%').skip(1).all(is_escape) {
        return fail("a % is not followed by two hexadecimal digits");
    }
    text(
        percent_encoding::percent_decode_str(&row.text(0).replace('+', " ")).decode_utf8().ok()?.into_owned(),
    )
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        define_varying("parse_url", 2, 3, &[TEXT], TEXT).by_row(url_part).doc(
            "A URL's `PROTOCOL`, `AUTHORITY`, `USERINFO`, `HOST`, `PORT`, `FILE`, `PATH`, `REF` \
                 or `QUERY`, or a key of its query",
            "parse_url('http://example.com/?p=2', 'QUERY', 'p')",
            "2",
        ),
        define("extract_url_parameter", &[TEXT, TEXT], TEXT)
            .by_row(|row| text(parameter(row).unwrap_or_default()))
            .doc(
                "The first value of a key in the query, or empty text",
                "extract_url_parameter('/?p=2&q=5#top', 'q')",
                "5",
            ),
        part("protocol", scheme).doc("The scheme, or empty text", "protocol('https://example.com')", "https"),
        part("domain", |url| Some(host(url))).doc(
            "The host, or empty text",
            "domain('http://www.example.com:80/a')",
            "www.example.com",
        ),
        part("domain_without_www", |url| host(url).strip_prefix("www.").or(Some(host(url)))).doc(
            "The host without a leading `www.`",
            "domain_without_www('www.example.com/a')",
            "example.com",
        ),
        part("top_level_domain", |url| {
            host(url)
                .trim_end_matches('.')
                .rsplit('.')
                .next()
                .filter(|label| !label.starts_with(|first: char| first.is_ascii_digit()))
        })
        .doc("The host's last label", "top_level_domain('www.example.com')", "com"),
        part("first_significant_subdomain", |url| registered_domain(url).split('.').next()).doc(
            "The label before the last, or before an ending such as `co.uk`",
            "first_significant_subdomain('a.example.co.uk')",
            "example",
        ),
        part("cut_to_first_significant_subdomain", |url| Some(registered_domain(url))).doc(
            "The host from that label on",
            "cut_to_first_significant_subdomain('a.example.co.uk')",
            "example.co.uk",
        ),
        define("url_encode", &[TEXT], TEXT)
            .by_row(|row| text(form_urlencoded::byte_serialize(row.text(0).as_bytes()).collect::<String>()))
            .doc("Text as a form sends it", "url_encode('tug & tow')", "tug+%26+tow"),
        define("url_decode", &[TEXT], TEXT).by_row(decode).doc(
            "The reverse. A broken escape is an error, and bytes that are not UTF-8 give NULL",
            "url_decode('tug+%26+tow')",
            "tug & tow",
        ),
    ]
}
