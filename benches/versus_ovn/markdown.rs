//! These helpers print Markdown tables and the numbers in them. A measured number has about three
//! significant digits.

/// Stands for what was not measured.
pub const ABSENT: &str = "–";

/// Prints a table under a heading, unless it has no rows.
pub fn table<const N: usize>(title: &str, header: [&str; N], rows: &[[String; N]]) {
    if !rows.is_empty() {
        println!("### {title}\n\n| {} |\n|{}", header.join(" | "), "---|".repeat(N));
        for row in rows {
            println!("| {} |", row.join(" | "));
        }
        println!();
    }
}

/// A whole number, with its thousands apart.
pub fn count(value: f64) -> String {
    let mut text = format!("{value:.0}");
    let first_digit = usize::from(text.starts_with('-'));
    for at in (first_digit + 1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// About three significant digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => count(value),
    }
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{} µs", number(seconds * 1e6)),
        ..1.0 => format!("{} ms", number(seconds * 1e3)),
        _ => format!("{} s", number(seconds)),
    }
}

pub fn memory(mebibytes: f64) -> String {
    format!("{} MiB", number(mebibytes))
}
