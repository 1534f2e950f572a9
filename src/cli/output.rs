//! Writes to the terminal. Text from a node or a manifest never reaches it unescaped.

use std::io::{self, ErrorKind, Write};

use anyhow::Result;
use serde_json::{Value, json};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::arguments::Format;
use super::manifests::Mistakes;
use crate::apply::Failure;
use crate::text::{causes, printable};

pub fn start_log(format: Format) {
    let level = std::env::var("NODECONFIG_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::INFO);
    // The libraries' debug lines hold whole objects, credentials and all.
    let filter = Targets::new().with_default(level.min(LevelFilter::INFO)).with_target("nodeconfig", level);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let lines = if format == Format::Json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(printable(text).as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn print_json(value: &Value) -> Result<()> {
    // serde_json escapes only the first 32 control characters.
    let escape = |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    print(&format!("{}\n", format!("{value:#}").chars().map(escape).collect::<String>()))
}

pub fn warn(warnings: &[String]) {
    for warning in warnings {
        let _ = writeln!(io::stderr(), "warning: {}", printable(warning));
    }
}

pub fn error(error: &anyhow::Error, format: Format) {
    let message = causes(error.as_ref());
    let listed = error.downcast_ref().map(|Mistakes(all)| Vec::from_iter(all.iter().map(ToString::to_string)));
    let mistakes = listed.unwrap_or_else(|| vec![message.clone()]);
    for mistake in &mistakes {
        let _ = writeln!(io::stderr(), "error: {}", printable(mistake));
    }
    if format == Format::Json {
        let reason = error.downcast_ref().map_or("Refused", |failure: &Failure| failure.reason().as_str());
        let _ = print_json(&json!({"error": {"reason": reason, "message": message, "mistakes": mistakes}}));
    }
}

/// As a Markdown block, whose fence is longer than any that the text holds.
pub fn fenced(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{fence}text\n{}\n{fence}\n", text.trim_end())
}

/// Rows as lines with aligned columns. A long cell pushes only its own line out.
pub fn table(rows: &[Vec<String>]) -> String {
    const WIDEST: usize = 48;
    let width = |column: usize| {
        let widths = rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count());
        widths.filter(|width| *width <= WIDEST).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("  {:width$}", cell.replace('\n', "\\n")));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}
