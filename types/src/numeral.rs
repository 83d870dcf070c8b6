//! A number of any size as its decimal digits, for what must not pass through a double.

/// Beyond this many zeros of padding, a number is written with an exponent.
const MAX_PADDING: i64 = 40;

/// The number `0.digits × 10^point`. Equal numbers have equal parts.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Numeral {
    pub is_negative: bool,
    /// Without zeros at either end, and so empty for zero.
    pub digits: String,
    pub point: i64,
}

impl Numeral {
    /// Reads a sign, digits with or without a point, and an exponent.
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let exponent: i32 = exponent.parse().ok()?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let written = [whole, fraction].concat();
        if written.is_empty() || !written.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = written.trim_start_matches('0');
        if significant.is_empty() {
            return Some(Self::default());
        }
        Some(Self {
            is_negative: text.starts_with('-'),
            digits: significant.trim_end_matches('0').to_owned(),
            point: significant.len() as i64 - fraction.len() as i64 + i64::from(exponent),
        })
    }

    pub fn is_zero(&self) -> bool {
        self.digits.is_empty()
    }

    /// How many digits it needs before the point.
    pub fn whole_digits(&self) -> i64 {
        self.point.max(0)
    }

    /// How many digits it needs after the point.
    pub fn places(&self) -> i64 {
        (self.digits.len() as i64 - self.point).max(0)
    }

    /// Text that sorts as the numbers do, even with a space and more text after it.
    pub fn sort_key(&self) -> String {
        // Makes every point positive and of the same width.
        const BIAS: i64 = 500_000_000_000;
        if self.is_zero() {
            "1".to_owned()
        } else if self.is_negative {
            let reversed: String = self.digits.bytes().map(|digit| char::from(b'0' + b'9' - digit)).collect();
            format!("0{}{reversed}~", BIAS - self.point)
        } else {
            format!("2{}{}", BIAS + self.point, self.digits)
        }
    }
}

impl std::fmt::Display for Numeral {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let sign = if self.is_negative { "-" } else { "" };
        let count = self.digits.len() as i64;
        let zeros = |count: i64| "0".repeat(count as usize);
        if self.is_zero() {
            f.write_str("0")
        } else if self.point < -MAX_PADDING || self.point > count + MAX_PADDING {
            let (first, rest) = self.digits.split_at(1);
            let point = if rest.is_empty() { "" } else { "." };
            write!(f, "{sign}{first}{point}{rest}e{:+}", self.point - 1)
        } else if self.point <= 0 {
            write!(f, "{sign}0.{}{}", zeros(-self.point), self.digits)
        } else if self.point >= count {
            write!(f, "{sign}{}{}", self.digits, zeros(self.point - count))
        } else {
            let (whole, fraction) = self.digits.split_at(self.point as usize);
            write!(f, "{sign}{whole}.{fraction}")
        }
    }
}
