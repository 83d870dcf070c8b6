//! IP addresses as text, as numbers and bytes, and as the types IPV4 and IPV6.

use std::net::{Ipv4Addr, Ipv6Addr};

use quayside_types::ColumnType::{self, Boolean, Ipv4, Ipv6};
use quayside_types::address::{parse_v4, parse_v6};
use quayside_types::excerpt;

use crate::definition::{
    BYTES, Behavior, Definition, INT, Row, TEXT, Value, bytes, define, define_typed, expect_count, fail, int,
    list, text,
};

type Parse = fn(&str) -> Option<Value<'static>>;

/// The function for which bad text is an error, the one that gives the address 0, and the one that gives NULL.
fn parsers(
    [strict, or_default, or_null]: [&'static str; 3],
    returns: &ColumnType,
    zero: &'static str,
    parse: Parse,
) -> [Definition; 3] {
    let function = |name| define(name, &[TEXT], returns.clone());
    // Unlike a cast, these take no white space around an address.
    let parse = move |written: &str| parse(written).filter(|_| written.trim().len() == written.len());
    [
        function(strict).by_row(move |row| {
            parse(row.text(0)).or_else(|| {
                fail(format!("'{}' is not a valid address", excerpt(row.text(0).as_bytes(), 256)))
            })
        }),
        function(or_default)
            .behavior(Behavior::HandlesNull)
            .by_row(move |row| parse(row.text(0)).filter(|_| !row.is_null(0)).or_else(|| parse(zero))),
        function(or_null).by_row(move |row| parse(row.text(0))),
    ]
}

fn documented(
    [strict, or_default, or_null]: [Definition; 3],
    summary: &str,
    [written, value, zero]: [&str; 3],
) -> [Definition; 3] {
    let examples = [(&strict, written), (&or_default, "?"), (&or_null, "?")]
        .map(|(function, text)| format!("{}('{text}')", function.names[0]));
    [
        strict.doc(&format!("{summary}. Bad text is an error"), &examples[0], value),
        or_default.doc("Likewise, with zeros for bad text and for NULL", &examples[1], zero),
        or_null.doc("Likewise, with NULL for bad text", &examples[2], "NULL"),
    ]
}

/// An IPv4 address becomes the IPv6 one that is mapped to it.
fn either(written: &str) -> Option<Ipv6Addr> {
    parse_v6(written).or_else(|| Some(parse_v4(written)?.to_ipv6_mapped()))
}

/// An address of 4 or 16 bytes as a number, and its width in bits.
fn bits(address: &[u8]) -> (u128, u32) {
    (address.iter().fold(0, |high, &low| high << 8 | u128::from(low)), 8 * address.len() as u32)
}

/// The bits after a prefix. `None` if the prefix is too long.
fn host_mask(width: u32, prefix: i64) -> Option<u128> {
    let free = width.checked_sub(prefix.try_into().ok()?)?;
    Some(u128::MAX.checked_shr(128 - free).unwrap_or(0))
}

fn printed<'a>(address: &[u8]) -> Option<Value<'a>> {
    let mut written = String::new();
    quayside_types::address::write(address, &mut written);
    text(written)
}

fn range(name: &'static str, of: ColumnType) -> Definition {
    let ends = ColumnType::Struct(vec![("min".to_owned(), of.clone()), ("max".to_owned(), of.clone())]);
    define(name, &[of, INT], ends).by_row(|row| {
        let (address, width) = bits(row.bytes(0));
        let Some(mask) = host_mask(width, row.int(1)) else {
            return fail(format!("the prefix must be from 0 to {width}"));
        };
        list(
            [address & !mask, address | mask].map(|end| bytes(&end.to_be_bytes()[16 - width as usize / 8..])),
        )
    })
}

fn is_in_range(row: Row<'_>) -> Option<Value<'_>> {
    let parse = |written: &str| {
        parse_v4(written).map(|v4| bits(&v4.octets())).or_else(|| Some(bits(&parse_v6(written)?.octets())))
    };
    let network = row.text(1).split_once('/').and_then(|(start, prefix)| {
        let (start, width) = parse(start)?;
        Some((start, width, host_mask(width, prefix.parse().ok()?)?))
    });
    match (parse(row.text(0)), network) {
        (Some((address, given)), Some((start, width, mask))) => {
            int(given == width && address | mask == start | mask)
        }
        _ => fail("it takes an address, and a network such as 10.0.0.0/8"),
    }
}

fn cut(row: Row<'_>) -> Option<Value<'_>> {
    let (address, _) = bits(row.bytes(0));
    if !(1..3).all(|at| (0..=16).contains(&row.int(at))) {
        return fail("it cuts from 0 to 16 bytes");
    }
    let count = row.int(if address >> 32 == 0xFFFF { 2 } else { 1 });
    printed(&(address & !host_mask(128, 128 - 8 * count)?).to_be_bytes())
}

pub(crate) fn definitions() -> Vec<Definition> {
    let v6_types = |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 1).map(|()| (vec![if types[0] == Ipv6 { Ipv6 } else { BYTES }], TEXT))
    };
    let range_types = |types: &[ColumnType], _: &str| {
        expect_count(types, 2, 2).map(|()| (vec![if types[0] == BYTES { Ipv6 } else { TEXT }, TEXT], Boolean))
    };
    let [number, number_or_default, number_or_null] = parsers(
        ["ipv4_string_to_num", "ipv4_string_to_num_or_default", "ipv4_string_to_num_or_null"],
        &INT,
        "0.0.0.0",
        |written| int(parse_v4(written)?.to_bits()),
    );
    let [packed, packed_or_default, packed_or_null] = parsers(
        ["ipv6_string_to_num", "ipv6_string_to_num_or_default", "ipv6_string_to_num_or_null"],
        &BYTES,
        "::",
        |written| bytes(either(written)?.octets()),
    );
    let families = [
        documented(
            parsers(["to_ipv4", "to_ipv4_or_default", "to_ipv4_or_null"], &Ipv4, "0.0.0.0", |written| {
                bytes(parse_v4(written)?.octets())
            }),
            "Text as an IPV4",
            ["10.0.0.1", "10.0.0.1", "0.0.0.0"],
        ),
        documented(
            parsers(["to_ipv6", "to_ipv6_or_default", "to_ipv6_or_null"], &Ipv6, "::", |written| {
                bytes(parse_v6(written)?.octets())
            }),
            "Text as an IPV6",
            ["2001:DB8:0::1", "2001:db8::1", "::"],
        ),
        documented(
            [number, number_or_default, number_or_null.aliases(&["inet_aton"])],
            "An IPv4 address's text as a number",
            ["0.0.1.1", "257", "0"],
        ),
        documented(
            [packed, packed_or_default, packed_or_null.aliases(&["inet6_aton"])],
            "Either kind's text as 16 bytes",
            ["::1", "0x00000000000000000000000000000001", "0x00000000000000000000000000000000"],
        ),
    ];
    let others = [
        define("ipv4_num_to_string", &[INT], TEXT)
            .by_row(|row| text(Ipv4Addr::from_bits(row.int(0).try_into().ok()?).to_string()))
            .aliases(&["inet_ntoa"])
            .doc("A number as an IPv4 address's text, or NULL", "inet_ntoa(257)", "0.0.1.1"),
        define_typed("ipv6_num_to_string", v6_types)
            .by_row(|row| {
                let mut address = [0; 16];
                address
                    .get_mut(..row.bytes(0).len())
                    .filter(|given| !given.is_empty())?
                    .copy_from_slice(row.bytes(0));
                printed(&address)
            })
            .aliases(&["inet6_ntoa"])
            .doc(
                "Up to 16 bytes as an IPv6 address's text, or NULL",
                "inet6_ntoa(inet6_aton('10.0.0.1'))",
                "::ffff:10.0.0.1",
            ),
        define("ipv6_from_uint128_string_or_null", &[TEXT], Ipv6)
            .by_row(|row| bytes(row.text(0).parse::<u128>().ok()?.to_be_bytes()))
            .doc("A number's digits as an IPV6, or NULL", "ipv6_from_uint128_string_or_null('255')", "::ff"),
        define("ipv4_to_ipv6", &[Ipv4], Ipv6)
            .by_row(|row| bytes((0xFFFF << 32 | bits(row.bytes(0)).0).to_be_bytes()))
            .doc("The IPV6 that is mapped to an IPV4", "ipv4_to_ipv6('10.0.0.1')", "::ffff:10.0.0.1"),
        define("is_ipv4_string", &[TEXT], Boolean).by_row(|row| int(parse_v4(row.text(0)).is_some())).doc(
            "Whether text is an IPv4 address",
            "is_ipv4_string('10.0.0.256')",
            "0",
        ),
        define("is_ipv6_string", &[TEXT], Boolean).by_row(|row| int(parse_v6(row.text(0)).is_some())).doc(
            "Whether it is an IPv6 address",
            "is_ipv6_string('::1')",
            "1",
        ),
        define("is_ipv4_mapped", &[Ipv6], Boolean)
            .by_row(|row| int(bits(row.bytes(0)).0 >> 32 == 0xFFFF))
            .doc(
                "Whether an IPv6 address has the form `::ffff:a.b.c.d`",
                "is_ipv4_mapped(inet6_aton('10.0.0.1'))",
                "1",
            ),
        define("is_ipv4_compat", &[Ipv6], Boolean)
            .by_row(|row| int((1..1 << 32).contains(&bits(row.bytes(0)).0)))
            .doc("Whether it has the form `::a.b.c.d`", "is_ipv4_compat(inet6_aton('::10.0.0.1'))", "1"),
        define_typed("is_ip_address_in_range", range_types)
            .by_array(|arguments| {
                let texts = quayside_types::convert::convert(
                    &arguments.arrays[0],
                    &arguments.types[0],
                    &TEXT,
                    arguments.env.casting(),
                )?
                .array;
                arguments
                    .with_arrays(vec![texts, arguments.arrays[1].clone()], vec![TEXT; 2], Boolean)
                    .map_rows(is_in_range)
            })
            .doc(
                "Whether an address is in a network",
                "is_ip_address_in_range('10.1.2.3', '10.0.0.0/8')",
                "1",
            ),
        range("ipv4_cidr_to_range", Ipv4).doc(
            "The first and last addresses of the network with a prefix",
            "ipv4_cidr_to_range('10.1.2.3', 24)",
            r#"{"min":"10.1.2.0", "max":"10.1.2.255"}"#,
        ),
        range("ipv6_cidr_to_range", Ipv6).doc(
            "Likewise, for IPv6",
            "ipv6_cidr_to_range('1::2', 120)",
            r#"{"min":"1::", "max":"1::ff"}"#,
        ),
        define("cut_ipv6", &[Ipv6, INT, INT], TEXT).by_row(cut).doc(
            "An address's text with its last bytes zeroed. The second count is for a mapped IPv4 address",
            "cut_ipv6('1::2:3', 2, 1)",
            "1::2:0",
        ),
    ];
    families.into_iter().flatten().chain(others).collect()
}
