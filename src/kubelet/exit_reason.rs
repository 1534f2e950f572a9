//! Finds the line in a dead kubelet's log that says why it died.

/// The least weight of a line with which a kubelet gives up.
const GAVE_UP: u8 = 4;

/// The severity letter and the message of a klog line: `E1225 07:35:13.88 388 file.go:54] message`.
fn klog(line: &str) -> Option<(char, &str)> {
    let (header, message) = line.split_once("] ")?;
    let dated = header.get(1..5)?.bytes().all(|byte| byte.is_ascii_digit());
    dated.then_some((header.chars().next()?, message))
}

/// The higher, the surer that this line gives the cause. A starting kubelet logs many harmless errors.
fn weight(line: &str) -> u8 {
    const FATAL: [&str; 5] = [
        "command failed",
        "Failed to run kubelet",
        "Failed to start",
        "Failed to listen",
        "Failed to parse kubelet flag",
    ];
    match klog(line) {
        _ if line.starts_with("panic:") || line.starts_with("fatal error:") => 5,
        Some(('F', _)) => 4,
        Some(('I' | 'W', _)) => 0,
        // The last is systemd's own "Failed to start kubelet.service".
        _ if FATAL.iter().any(|text| line.contains(text)) && !line.starts_with("Failed") => 4,
        None if line.starts_with("Error:") => 4,
        None if line.contains("Failed at step") || line.contains("Failed to load environment") => 3,
        Some(_) => 2,
        None => u8::from(line.contains("exited") || line.contains("Failed with result")),
    }
}

/// The likeliest cause, however unsure.
pub fn find(log: &str) -> Option<String> {
    heaviest(log, 1)
}

/// A line with which the kubelet itself gave up.
pub fn fatal(log: &str) -> Option<String> {
    heaviest(log, GAVE_UP)
}

/// The line at which systemd has started another kubelet since the last one died.
fn next_start(lines: &[&str]) -> Option<usize> {
    let exit = lines.iter().rposition(|line| klog(line).is_none() && line.contains("Main process exited"))?;
    Some(exit + lines.iter().skip(exit).position(|line| line.starts_with("Started "))?)
}

/// A busy journal files a kubelet's last lines after the next start, so a fatal one counts there too.
fn heaviest(log: &str, least: u8) -> Option<String> {
    let lines: Vec<&str> = log.lines().collect();
    let end = next_start(&lines).unwrap_or(usize::MAX);
    let (_, index, line) = lines
        .iter()
        .enumerate()
        .map(|(index, line)| (weight(line), index, *line))
        .filter(|&(weight, index, _)| weight >= if index < end { least } else { GAVE_UP })
        .max_by_key(|&(weight, index, _)| (weight >= GAVE_UP, index < end, weight, index))?;
    let mut words = klog(line).map_or(line, |(_, message)| message).to_owned();
    // klog writes a value of several lines between `=<` and `>`.
    if words.ends_with("=<") {
        for line in lines.iter().skip(index + 1).take_while(|line| line.trim() != ">").take(20) {
            words = format!("{words} {}", line.trim());
        }
        words.push_str(" >");
    }
    Some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_of_the_kubelet_that_came_next_is_not_the_cause() {
        let log = "Started kubelet.service\nkubelet.service: Main process exited, code=exited, status=1/FAILURE\n\
                   E0101 05:00:00.000000 7 a.go:1] ours\nStarted kubelet.service\nE0101 05:00:01.000000 8 a.go:1] theirs";
        assert_eq!(find(log).unwrap(), "ours");
    }

    #[test]
    fn last_words_count_wherever_a_busy_journal_has_filed_them() {
        let words = "E0101 05:00:00.900000 7 server.go:199] \"Failed to listen and serve\"";
        let others = [
            "E0101 05:00:00.000000 7 a.go:1] harmless",
            "kubelet.service: Main process exited, code=exited, status=1/FAILURE",
            "Started kubelet.service",
            "E0101 05:00:01.000000 8 a.go:1] theirs",
        ];
        for place in 0..=others.len() {
            let mut lines = others.to_vec();
            lines.insert(place, words);
            assert_eq!(fatal(&lines.join("\n")).unwrap(), "\"Failed to listen and serve\"", "{place}");
            assert_eq!(find(&lines.join("\n")), fatal(&lines.join("\n")), "{place}");
        }
        let both = format!("{words}\n{}\npanic: theirs", others.join("\n"));
        assert_eq!(find(&both).unwrap(), "\"Failed to listen and serve\"");
    }

    const NOISE: &str = "E1225 07:35:21.3  423 log.go:32] \"RuntimeConfig failed\" err=\"x\"\n";
    const SYSTEMD: &str = "kubelet.service: Main process exited, code=exited, status=1/FAILURE\n\
                           Failed to start kubelet.service.\n";

    #[test]
    fn the_cause_is_found_among_harmless_errors() {
        for (cause, expected) in [
            ("E1225 07:35:22.1 423 run.go:72] \"command failed\" err=\"no\"", "\"command failed\" err=\"no\""),
            ("panic: bad gate\n\ngoroutine 1 [running]:", "panic: bad gate"),
            ("Error: unknown flag: --x\nUsage:", "Error: unknown flag: --x"),
            (
                "E1225 07:35:22.1 423 run.go:72] \"command failed\" err=<\n\tline one\n\tline two\n >",
                "\"command failed\" err=< line one line two >",
            ),
            (
                "E1225 07:35:22.1 423 kubelet.go:1] \"Failed to start ContainerManager\" err=\"no\"",
                "\"Failed to start ContainerManager\" err=\"no\"",
            ),
        ] {
            assert_eq!(find(&format!("{NOISE}{cause}\n{NOISE}{SYSTEMD}")).unwrap(), expected);
        }
    }

    #[test]
    fn a_silent_death_gives_systemds_line() {
        assert!(find(SYSTEMD).unwrap().contains("status=1/FAILURE"));
        assert_eq!(find("Started kubelet.service.\n"), None);
    }
}
