//! The names of the partitions that an AUTO table makes.

use crate::format;

pub fn of_range(start: i64) -> String {
    format!("p{}", format::datetime(start, 0).replace(['-', ' ', ':'], ""))
}

/// Letters and digits stay, anything else is spelt in hexadecimal, and each value ends with its length.
pub fn of_list<'a>(values: impl IntoIterator<Item = Option<&'a str>>) -> String {
    let mut name = "p".to_owned();
    for value in values {
        let Some(value) = value else {
            name.push('X');
            continue;
        };
        for character in value.chars().take(100) {
            if character.is_ascii_alphanumeric() {
                name.push(character)
            } else {
                name.push_str(&format!("{:x}", u32::from(character)))
            }
        }
        name.push_str(&value.chars().count().to_string());
    }
    name
}
