//! Cuts text into terms, by the properties of an inverted index.

use std::sync::LazyLock;

use jieba_rs::Jieba;
use quayside_types::{Result, bail, excerpt};
use unicode_segmentation::UnicodeSegmentation;

/// Lucene's list, which the parsers `unicode` and `chinese` leave out.
const STOP_WORDS: [&str; 33] = [
    "a", "an", "and", "are", "as", "at", "be", "but", "by", "for", "if", "in", "into", "is", "it", "no",
    "not", "of", "on", "or", "such", "that", "the", "their", "then", "there", "these", "they", "this", "to",
    "was", "will", "with",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Parser {
    /// The whole text is one term.
    None,
    /// Runs of ASCII letters and digits.
    English,
    /// Those, and each ideograph.
    Basic,
    /// Unicode's words.
    Unicode,
    Chinese,
}

pub(super) struct Analyzer {
    parser: Parser,
    is_fine_grained: bool,
    lowers_case: bool,
    drops_stop_words: bool,
    /// Characters that count as spaces.
    blanked: String,
}

impl Analyzer {
    /// Reads `key=value` pairs with commas between, in quotes or not. With none, it is the parser `english`.
    pub(super) fn parse(properties: &str) -> Result<Self> {
        let mut analyzer = Self {
            parser: Parser::English,
            is_fine_grained: false,
            lowers_case: true,
            drops_stop_words: true,
            blanked: String::new(),
        };
        let bare = |text: &str| text.trim().trim_matches(['"', '\'']).to_owned();
        let mut last_key = String::new();
        for pair in properties.split(',') {
            let Some((key, value)) =
                pair.split_once('=').map(|(key, value)| (bare(key).to_lowercase(), bare(value)))
            else {
                if last_key == "char_filter_pattern" {
                    analyzer.blanked += &format!(",{}", bare(pair));
                }
                continue;
            };
            match (key.as_str(), value.to_lowercase().as_str()) {
                ("parser" | "built_in_analyzer" | "analyzer", name) => {
                    analyzer.parser = match name {
                        "none" => Parser::None,
                        "english" => Parser::English,
                        "basic" => Parser::Basic,
                        "unicode" | "standard" | "icu" => Parser::Unicode,
                        "chinese" => Parser::Chinese,
                        _ => bail!(
                            Unsupported,
                            "the {key} '{}' is not supported",
                            excerpt(name.as_bytes(), 80)
                        ),
                    };
                    analyzer.drops_stop_words &= name != "icu";
                }
                ("parser_mode", mode) => analyzer.is_fine_grained = mode == "fine_grained",
                ("lower_case", flag) => analyzer.lowers_case = flag != "false",
                ("stopwords", "none") => analyzer.drops_stop_words = false,
                ("char_filter_pattern", _) => analyzer.blanked = value,
                _ => {}
            }
            last_key = key;
        }
        analyzer.drops_stop_words &= matches!(analyzer.parser, Parser::Unicode | Parser::Chinese);
        Ok(analyzer)
    }

    pub(super) fn terms(&self, text: &str) -> Result<Vec<String>> {
        static DICTIONARY: LazyLock<Jieba> = LazyLock::new(Jieba::new);
        crate::limits::reserve(32 * text.len())?;
        let text = &text.replace(|character| self.blanked.contains(character), " ");
        let terms: Vec<&str> = match self.parser {
            Parser::None => return Ok(vec![text.clone()]),
            Parser::English => text.split(|character: char| !character.is_ascii_alphanumeric()).collect(),
            Parser::Basic => text
                .unicode_words()
                .flat_map(|word| word.split(|character: char| !character.is_alphanumeric()))
                .collect(),
            Parser::Unicode => text.unicode_words().collect(),
            Parser::Chinese if self.is_fine_grained => DICTIONARY.cut_for_search(text, true),
            Parser::Chinese => DICTIONARY.cut(text, true),
        };
        let words = terms.into_iter().filter(|term| term.contains(char::is_alphanumeric));
        let cased = words.map(|word| if self.lowers_case { word.to_lowercase() } else { word.to_owned() });
        Ok(cased.filter(|word| !(self.drops_stop_words && STOP_WORDS.contains(&word.as_str()))).collect())
    }
}
