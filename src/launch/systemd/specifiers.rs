//! Expands the `%` specifiers of a system unit.

use crate::files::Files;

/// The expanded text, or why it cannot be known.
pub fn expand(text: &str, unit: &str, files: &dyn Files) -> Result<String, String> {
    let mut expanded = String::new();
    let mut input = text.chars();
    while let Some(c) = input.next() {
        if c != '%' {
            expanded.push(c);
            continue;
        }
        match input.next() {
            None | Some('%') => expanded.push('%'),
            Some(letter) if letter.is_ascii_alphanumeric() => {
                expanded.push_str(&value(letter, unit, files).ok_or_else(|| {
                    format!("nodeconfig cannot tell what %{letter} stands for; write its value out, or %% for a percent sign")
                })?);
            }
            Some(other) => expanded.extend(['%', other]),
        }
    }
    Ok(expanded)
}

fn value(letter: char, unit: &str, files: &dyn Files) -> Option<String> {
    let first_line = |path: &str| {
        let text = files.read_text(path).ok()??;
        text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned)
    };
    let hostname = || first_line("/proc/sys/kernel/hostname").or_else(|| first_line("/etc/hostname"));
    let stem = unit.trim_end_matches(".service");
    let fixed = match letter {
        'H' => return hostname(),
        'l' => return hostname()?.split('.').next().map(str::to_owned),
        'm' => return first_line("/etc/machine-id"),
        'v' => return first_line("/proc/sys/kernel/osrelease"),
        'b' => return first_line("/proc/sys/kernel/random/boot_id").map(|id| id.replace('-', "")),
        'o' => return super::os_id(files),
        'n' => unit,
        'N' | 'p' => stem,
        'j' => stem.rsplit('-').next()?,
        'i' | 'I' => "",
        'u' | 'g' => "root",
        'U' | 'G' => "0",
        'h' => "/root",
        't' => "/run",
        'C' => "/var/cache",
        'E' => "/etc",
        'L' => "/var/log",
        'S' => "/var/lib",
        'T' => "/tmp",
        'V' => "/var/tmp",
        _ => return None,
    };
    Some(fixed.to_owned())
}
