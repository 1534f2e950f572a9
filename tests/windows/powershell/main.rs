//! Real PowerShell as the judge of start scripts: what it passes to a stand-in kubelet must be what `inspect` reports.
//! It is PowerShell 7 on Linux, passing arguments in its `Legacy` mode, which is Windows PowerShell's.

#[path = "../scripts.rs"]
mod scripts;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use fastrand::Rng;
use serde_json::json;
use tempfile::TempDir;

use self::scripts::{Case, cases};

/// It ends each argument with a NUL, and each start with a line break.
const KUBELET: &str = "#!/bin/sh\n{ for word; do printf '%s\\0' \"$word\"; done; echo; } >>\"$STARTS\"\n";
const LOG_RUNNER: &str = "#!/bin/sh\nshift 2\nexec \"$TREE/c/k/kubelet.exe\" \"$@\"\n";

struct Node(TempDir);

struct Reading {
    words: Vec<String>,
    hidden: Vec<String>,
}

impl Node {
    fn new(case: &Case) -> Self {
        let this = Self(TempDir::new().unwrap());
        case.files.iter().for_each(|(path, text)| this.write(&format!("root{path}"), text));
        this.write("config/powershell/profile.ps1", include_str!("profile.ps1"));
        for (name, text) in [("kubelet.exe", KUBELET), ("kube-log-runner.exe", LOG_RUNNER)] {
            let path = format!("root/c/k/{name}");
            this.write(&path, text);
            fs::set_permissions(this.path(&path), fs::Permissions::from_mode(0o755)).unwrap();
        }
        // .NET knows no drives, and takes `C:\k\a` for the name of a file in its directory.
        for entry in fs::read_dir(this.path("root/c/k")).unwrap().flatten() {
            for drive in ["C", "c"] {
                symlink(entry.path(), this.path(&format!(r"{drive}:\k\{}", entry.file_name().display()))).unwrap();
            }
        }
        this
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    fn nodeconfig(&self, line: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nodeconfig"));
        let output = command.args(line.split(' ')).args(["--root", "root"]).current_dir(&self.0).output().unwrap();
        assert_ne!(output.status.code(), Some(101), "{output:?}");
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    fn apply(&self, kubelet: &serde_json::Value) -> Result<String, String> {
        let spec = json!({"nodeSelector": {}, "kubelet": kubelet});
        let manifest = json!({"apiVersion": "nodeconfig.dev/v1alpha1", "kind": "NodeConfig", "metadata": {"name": "a"}, "spec": spec});
        self.write("nc.json", &manifest.to_string());
        self.nodeconfig("apply -f nc.json --kubelet-version 1.33.1")
    }

    fn inspect(&self) -> Result<Reading, String> {
        let text = self.nodeconfig("inspect")?;
        let rows = text.split("\nArguments:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
        let hidden = text.split("works out --").skip(1).map(|rest| rest.split(' ').next().unwrap().to_owned());
        Ok(Reading {
            words: rows.map(|row| row.rsplit_once("  /").unwrap().0.trim().to_owned()).collect(),
            hidden: hidden.collect(),
        })
    }

    /// The arguments of each start of the kubelet, and all else that PowerShell has to say.
    fn run(&self, words: &[String]) -> (Vec<Vec<String>>, String) {
        let pwsh = std::env::var("NODECONFIG_PWSH").expect("run this through tests/windows/with-powershell");
        self.write("starts", "");
        let output = Command::new(pwsh)
            .args(["-NonInteractive"])
            .args(words)
            .current_dir(&self.0)
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .envs(
                [("HOME", ""), ("XDG_CONFIG_HOME", "config"), ("TREE", "root"), ("STARTS", "starts")]
                    .map(|(name, path)| (name, self.path(path))),
            )
            .envs([("POWERSHELL_TELEMETRY_OPTOUT", "1"), ("POWERSHELL_UPDATECHECK", "Off"), ("NO_COLOR", "1")])
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let starts =
            fs::read_to_string(self.path("starts")).unwrap().replace(self.path("root/c").to_str().unwrap(), "C:");
        let start = |line: &str| line.split_terminator('\0').map(str::to_owned).collect();
        (starts.lines().map(start).collect(), String::from_utf8_lossy(&output.stderr).into_owned())
    }

    /// The service's arguments as they are now, for the PowerShell here.
    fn service(&self, case: &Case) -> Vec<String> {
        let export = fs::read_to_string(self.path("root/services/kubelet.reg")).unwrap();
        let line: String = serde_json::from_str(export.split("\"AppParameters\"=").nth(1).unwrap()).unwrap();
        let mut words = split(&line);
        words.retain(|word| word != "-NoProfile");
        if !words[0].starts_with('-') {
            words.insert(0, if case.command().0 == "pwsh.exe" { "-File" } else { "-Command" }.to_owned());
        }
        if let Some(at) = words.iter().position(|word| word == "-File") {
            words[at + 1] = self.path("root/c/k/start.ps1").display().to_string();
        }
        words
    }

    /// Returns the arguments that both agree on.
    fn judge(&self, case: &Case) -> Vec<String> {
        let reading = self.inspect().unwrap();
        let (starts, errors) = self.run(&self.service(case));
        let story = format!("{}:\n{}{errors}", case.name, fs::read_to_string(self.path("root/c/k/start.ps1")).unwrap());
        assert!(starts.len() == 1 && errors.is_empty(), "{story}");
        assert_eq!(alike(&reading.words), alike(&reading.shown_of(&starts[0])), "{story}");
        starts[0].clone()
    }
}

impl Reading {
    fn shown_of(&self, words: &[String]) -> Vec<String> {
        let is_hidden = |word: &String| self.hidden.iter().any(|flag| word.starts_with(&format!("--{flag}=")));
        words.iter().filter(|word| !is_hidden(word)).cloned().collect()
    }
}

/// PowerShell on Linux joins paths with the other slash.
fn alike(words: &[String]) -> Vec<String> {
    words.iter().map(|word| word.trim().replace('/', "\\")).collect()
}

/// A Windows command line.
fn split(line: &str) -> Vec<String> {
    let (mut words, mut is_quoted, mut slashes) = (vec![String::new()], false, 0);
    for c in line.chars() {
        let word = words.last_mut().unwrap();
        match c {
            '"' => {
                word.truncate(word.len() - slashes + slashes / 2);
                if slashes % 2 == 1 { word.push(c) } else { is_quoted = !is_quoted }
            }
            ' ' if !is_quoted => words.push(String::new()),
            _ => word.push(c),
        }
        slashes = if c == '\\' { slashes + 1 } else { 0 };
    }
    words
}

fn judged_cases() -> Vec<Case> {
    cases().into_iter().filter(|case| case.header("unjudged").is_none()).collect()
}

fn random(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(1..=most)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

#[test]
fn each_script_gives_what_inspect_says_before_and_after_a_change() {
    for case in judged_cases() {
        let node = Node::new(&case);
        node.judge(&case);
        let change = json!({"args": {"v": "7", "cluster-dns": "192.0.2.1,192.0.2.2"}, "removeArgs": ["node-labels"]});
        node.apply(&change).unwrap();
        let words = node.judge(&case);
        assert!(
            ["--v=7", "--cluster-dns=192.0.2.1,192.0.2.2"].iter().all(|it| words.contains(&it.to_string())),
            "{words:?}"
        );
        assert!(!words.iter().any(|word| word.contains("node-labels")), "{words:?}");
        node.nodeconfig("restore").unwrap();
        for (path, text) in &case.files {
            assert_eq!(fs::read_to_string(node.path(&format!("root{path}"))).unwrap(), *text);
        }
    }
}

#[test]
fn a_value_that_looks_like_code_arrives_as_text_or_is_refused() {
    const PIECES: [&str; 20] = [
        "a", " b", "$(throw)", "$x", ";throw;", "'", "\"", "`", "\\", "<5%", ",", "#", "@(", ")", "{", "|", "&", "`n",
        "-", "''",
    ];
    let (mut rng, mut taken, mut refused) = (Rng::with_seed(1), 0, 0);
    for case in judged_cases() {
        for _ in 0..4 {
            let (node, value) = (Node::new(&case), random(&mut rng, &PIECES, 4));
            if node.apply(&json!({"args": {"lock-file": value}})).is_err() {
                refused += 1;
                continue;
            }
            assert!(node.judge(&case).contains(&format!("--lock-file={value}")), "{}: {value}", case.name);
            taken += 1;
        }
    }
    println!("{taken} values arrived as text, and {refused} were refused");
    assert!(taken > 2 * refused);
}

/// Each line is a script of its own. One PowerShell runs them all, since starting it is what takes time.
fn judge_lines(lines: impl Iterator<Item = String>, least: usize) {
    let node = Node::new(&Case::parse("", ""));
    let (mut read, mut all) = (Vec::new(), 0);
    for line in lines {
        let script = format!("$s = 'a b'; $e = ''; $n = 2; $l = 'p', 'q'; $t = @{{ k = 'v' }}\n{line}\n");
        node.write("root/c/k/start.ps1", &script);
        all += 1;
        if let Ok(reading) = node.inspect() {
            node.write(&format!("root/c/k/{}.ps1", read.len()), &script);
            read.push((line, reading));
        }
    }
    let last = read.len() - 1;
    let each = format!(r"0..{last} | % {{ try {{ & C:\k\${{_}}.ps1 }} catch {{ }}; C:\k\kubelet.exe end }}");
    let (starts, _) = node.run(&["-Command".to_owned(), each]);
    let runs: Vec<&[Vec<String>]> = starts.split(|words| words == &["end"]).collect();
    assert_eq!(runs.len(), read.len() + 1);
    // A script that fails starts no kubelet, and so none with other arguments than those reported.
    let started: Vec<_> = read.iter().zip(runs).filter_map(|(read, starts)| Some((read, starts.first()?))).collect();
    // .NET splits the command line here, and unlike Go stays within quotes after a doubled one.
    let wrong = started
        .iter()
        .filter(|(_, words)| !words.iter().any(|word| word.contains('"') && word.contains(' ')))
        .filter(|((_, reading), words)| alike(&reading.words) != alike(&reading.shown_of(words)));
    let wrong: Vec<String> =
        wrong.map(|((line, reading), words)| format!("{line}\n  read {:?}\n  gave {words:?}", reading.words)).collect();
    let shown = started.iter().filter(|((_, reading), _)| reading.hidden.is_empty()).count();
    println!(
        "of {all} scripts, {} were read, {} of those ran, and {shown} of those hid nothing",
        read.len(),
        started.len()
    );
    assert!(wrong.is_empty() && shown >= least, "{}", wrong.join("\n"));
}

fn count() -> usize {
    std::env::var("SCRIPTS").map_or(1500, |count| count.parse().unwrap())
}

#[test]
fn arguments_are_split_and_quoted_as_powershell_does_it() {
    const PIECES: [&str; 34] = [
        " --x=", " --y=", " -z", "a", "1", "007", "1kb", "=", ",", ".", ":", "\\", "/", "<", "%", "#", "@", "-", "[0]",
        "$s", "$e", "$l", "$n", "$t.k", "$($t.k)", "${s}", "\"c d\"", "'e f'", "\"\"", "`\"", "` ", "''", " ", "(1)",
    ];
    let mut rng = Rng::with_seed(1);
    let line = move || format!(r"C:\k\kubelet.exe --w={}", random(&mut rng, &PIECES, 7));
    judge_lines(std::iter::repeat_with(line).take(count()), count() / 2);
}

#[test]
fn expressions_come_to_what_powershell_makes_of_them() {
    const VALUES: [&str; 14] = [
        "$s", "$e", "$n", "$l", "$t.k", "$none", "'A=b,c'", "' 1 '", "@()", "@('p')", "$true", "\"$l\"", "(3, 'Q')",
        "'1.2'",
    ];
    const SUFFIXES: [&str; 34] = [
        ".Trim()",
        ".Trim('a1 ')",
        ".TrimEnd('c,')",
        ".Split(',')",
        ".Split()",
        ".Replace('b', '$1')",
        ".ToLower()",
        ".Length",
        ".Count",
        "[0]",
        "[-1]",
        "[0..1]",
        ".Substring(1)",
        ".Contains('p')",
        ".StartsWith('a')",
        ".IndexOf('b')",
        " -replace '(a)', '[$1]'",
        " -creplace 'a'",
        " -split '[=,]'",
        " -split ',', 2",
        " -join '+'",
        " -match '^[ap]'",
        " -like 'a*'",
        " -notlike '?'",
        " | % { \"<$_>\" }",
        " | ? { $_ }",
        " | select -First 1",
        " | select -Last 1",
        " | Out-Null",
        " -eq $null",
        " -ne ''",
        " -contains 'P'",
        ".k",
        ".ToString()",
    ];
    const OPERATORS: [&str; 11] = ["+", "+", ",", "-eq", "-ne", "-gt", "-and", "-or", "-f", "-in", "-join"];
    const PREFIXES: [&str; 9] = ["!", "[string]", "[int]", "[bool]", "[string[]]", "[array]", "@", "$", "-join "];
    let mut rng = Rng::with_seed(1);
    let line = move || {
        let mut code = random(&mut rng, &VALUES, 1);
        for _ in 0..rng.usize(1..4) {
            code = match rng.u8(..4) {
                0 => format!("({code} {} {})", random(&mut rng, &OPERATORS, 1), random(&mut rng, &VALUES, 1)),
                1 => format!("({}({code}))", random(&mut rng, &PREFIXES, 1)),
                _ => format!("({code}{})", random(&mut rng, &SUFFIXES, 1)),
            };
        }
        format!(r#"$r = {code}; C:\k\kubelet.exe "--x=$($r -join ';')." "--y=$(if ($r) {{ 1 }})""#)
    };
    judge_lines(std::iter::repeat_with(line).take(count()), count() / 2);
}
