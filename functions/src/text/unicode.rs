//! Unicode's normal forms.

use unicode_normalization::UnicodeNormalization;

use crate::definition::{Definition, TEXT, define, fail, large, text};

pub(crate) fn definitions() -> Vec<Definition> {
    /// The most that a character grows by.
    const GROWTH: usize = 11;
    vec![
        define("unicode_normalize", &[TEXT, TEXT], TEXT)
            .by_row(|row| {
                let given = row.text(0);
                large(given.len() * GROWTH, || match row.text(1).trim().to_uppercase().as_str() {
                    "NFC" => text(given.nfc().collect::<String>()),
                    "NFD" => text(given.nfd().collect::<String>()),
                    "NFKC" => text(given.nfkc().collect::<String>()),
                    "NFKD" => text(given.nfkd().collect::<String>()),
                    "NFKC_CF" => text(given.nfkc().flat_map(char::to_lowercase).nfkc().collect::<String>()),
                    _ => fail("the form must be NFC, NFD, NFKC, NFKD or NFKC_CF"),
                })
            })
            .doc(
                "Text in the form NFC, NFD, NFKC or NFKD, or NFKC_CF for NFKC in lower case",
                "unicode_normalize('ﬁ', 'NFKC')",
                "fi",
            ),
    ]
}
