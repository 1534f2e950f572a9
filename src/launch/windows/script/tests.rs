#[path = "../../../../tests/windows/scripts.rs"]
mod scripts;

use proptest::prelude::*;

use self::scripts::Case;
pub use self::scripts::cases;
use crate::error::Result;
use crate::files::{Files, Overlay};
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::Launch;
use crate::launch::Launcher;
use crate::launch::windows::{Scm, command_line};
use crate::testing::{Memory, seeded};
use crate::text::Encoding;

const SCRIPT: &str = "/c/k/start.ps1";

fn disk_of(case: &Case) -> Memory {
    let disk = Memory::default();
    case.files.iter().for_each(|(path, text)| disk.set(path, text));
    disk
}

/// A node with this script, which is written as one in `scripts.txt`.
pub fn node(script: &str) -> Memory {
    disk_of(&Case::parse("", script))
}

fn launch(files: &dyn Files) -> Result<Launch> {
    Scm.observe(files).map(Option::unwrap)
}

/// The arguments, and then each hidden flag after a `?`.
fn reading(script: &str) -> String {
    let launch = launch(&node(script)).unwrap_or_else(|refusal| panic!("{script}: {refusal}"));
    let hidden = launch.script.iter().flat_map(|script| &script.hidden).map(|flag| format!("?{flag}"));
    command_line::join(&launch.words().into_iter().chain(hidden).collect::<Vec<_>>())
}

/// Gives the flag this word, or with only its name takes it away.
fn set(files: &mut Overlay, word: &str) -> Result<()> {
    let line = CommandLine::parse(&launch(files)?.argv);
    let old =
        line.named(word.split('=').next().unwrap().trim_start_matches('-')).next_back().map(|it| it.words.clone());
    match (word.contains('='), old) {
        (true, old) => Scm.add(files, word, old.as_ref().map_or(0, |it| it.end), old),
        (false, old) => Scm.remove_all(files, &Vec::from_iter(old.unwrap())),
    }
}

fn edited(script: &str, word: &str) -> Result<String> {
    let disk = node(script);
    let mut files = Overlay::new(&disk);
    set(&mut files, word)?;
    Ok(files.read_text(SCRIPT)?.unwrap().trim_end().to_owned())
}

#[test]
fn each_script_gives_its_arguments_in_its_own_order() {
    for case in cases() {
        let launch = launch(&disk_of(&case)).unwrap_or_else(|refusal| panic!("{}: {refusal}", case.name));
        assert_eq!(launch.words(), command_line::words(case.header("gives").unwrap()), "{}", case.name);
        assert_eq!(launch.script.unwrap().hidden.join(" "), case.header("hides").unwrap_or_default(), "{}", case.name);
    }
}

#[test]
fn in_each_script_a_flag_can_be_added_replaced_and_removed() {
    for case in cases() {
        let disk = disk_of(&case);
        let mut files = Overlay::new(&disk);
        let mut wanted = CommandLine::parse(&launch(&disk).unwrap().argv).values();
        for word in ["--v=7", "--cluster-dns=192.0.2.1,192.0.2.2", "--node-labels", r"--lock-file=C:\k\lock"] {
            set(&mut files, word).unwrap_or_else(|refusal| panic!("{}: {word}: {refusal}", case.name));
            match word[2..].split_once('=') {
                Some((name, value)) => wanted.insert(name.to_owned(), value.to_owned()),
                None => wanted.remove(&word[2..]),
            };
        }
        assert_eq!(CommandLine::parse(&launch(&files).unwrap().argv).values(), wanted, "{}", case.name);
    }
}

#[test]
fn an_argument_is_traced_to_its_file_and_line() {
    let launch =
        launch(&node("$a = gc flags.txt\n\nkubelet $a `\n --v=1 --node-ip=$(ip)\n== /c/k/flags.txt\n--a=1\n--b=2"))
            .unwrap();
    let sources: Vec<String> = launch.argv.iter().map(|arg| arg.source.to_string()).collect();
    assert_eq!(sources, ["/c/k/flags.txt:1", "/c/k/flags.txt:2", "/c/k/start.ps1:4"]);
    assert_eq!(launch.notes, ["/c/k/start.ps1:4: works out --node-ip as it runs, so that is not shown"]);
}

#[test]
fn whatever_may_differ_from_one_start_to_the_next_is_hidden() {
    for (script, expected) in [
        ("$a = '--x=1'; if (Ask) { $a += ' --y=2' }; iex \"kubelet $a,3 --v=1\"", "--v=1 ?x ?y"),
        ("if (Ask) { kubelet --v=1 --x=1 } else { kubelet --v=1 --x=2 }", "--v=1 ?x"),
        ("$n = 1; while (Ask) { $n++ }; kubelet --x=$n --v=1", "--v=1 ?x"),
        ("$n = 1; foreach ($i in Ask) { $n = 2 }; kubelet --x=$n", "?x"),
        ("$n = 1; Ask | % { $n = 2 }; kubelet --x=$n", "?x"),
        ("$n = 1; Retry { $script:n = 2 }; kubelet --x=$n", "?x"),
        ("$n = 1; Ask -OutVariable n; kubelet --x=$n", "?x"),
        ("$n = 1; [int]::TryParse('2', [ref]$n); kubelet --x=$n", "?x"),
        ("$n = 1; ipmo C:\\k\\a.psm1; kubelet --x=$n\n== /c/k/a.psm1\nfunction f { $global:n = 2 }; a && b", "?x"),
        ("function f { if (Ask) { return 1 }; 2 }; kubelet --x=$(f)", "?x"),
        ("$n = 1; switch (Ask) { a { $n = 2 } }; kubelet --x=$n", "?x"),
        ("kubelet --node-ip $env:IP --v=1", "--v=1 ?node-ip"),
        ("kubelet '--x=é' --v=1", "--v=1 ?x"),
        ("$n = 1; if (Ask) { $n = 2; exit }; kubelet --version; kubelet --x=$n", "--x=1"),
        ("cmd /c 'dir | more'; powershell -EncodedCommand AA==; kubelet --v=1", "--v=1"),
        ("function f { $l = [Collections.Generic.List[string]]::new(); $l.Add('--v=1'); $l }; kubelet (f)", "--v=1"),
        ("while ($true) { kubelet --v=1; sleep 1 }", "--v=1"),
        ("while (!(Test-Path C:\\joined)) { sleep 1 }; kubelet --v=1", "--v=1"),
        ("if (!(Test-Path C:\\joined)) { throw 'no' }; kubelet --v=1", "--v=1"),
        ("[RunProcess.exec]::RunProcess('C:\\k\\kubelet.exe', '--v=1 --x=\"\"', 1)", "--v=1 --x="),
        ("kubelet ('--x=1;--v=1'.Split(',;'))", "--x=1 --v=1"),
    ] {
        assert_eq!(reading(script), expected, "{script}");
    }
}

#[test]
fn a_script_that_cannot_be_followed_is_refused_by_its_line() {
    for (script, line, why) in [
        ("\nkubelet --config=$(Ask)", 2, "works out --config"),
        ("$name = Ask\nkubelet --$name=1", 1, "works out a flag's name"),
        ("\n\n$more = $env:MORE\niex \"kubelet --v=1 $more\"", 3, "works out whole arguments"),
        ("$a = @()\nforeach ($i in Ask) { $a += \"--x=$i\" }\nkubelet $a", 2, "works out whole arguments"),
        ("$a = [Collections.ArrayList]@('--v=1'); $b = $a\n$b.RemoveAt(0)\nkubelet $a", 2, "works out whole arguments"),
        ("\niex (Ask)\nkubelet --v=1", 2, "runs code that it works out"),
        ("\n. (Ask)\nkubelet --v=1", 2, "takes in a script"),
        ("\n. C:\\k\\gone.ps1\nkubelet --v=1", 2, "/c/k/gone.ps1: does not exist"),
        ("\n$a = gc kubeadm-flags.env\nkubelet $a.Split('\"')[1]", 2, "/c/k/kubeadm-flags.env: does not exist"),
        ("kubelet (gc a.txt)\nAsk > a.txt\n== /c/k/a.txt\n--v=1", 2, "writes /c/k/a.txt"),
        ("\n$OFS = ','\nkubelet --v=1", 2, "$ofs"),
        ("\nAsk && kubelet --v=1", 2, "does not understand the '&'"),
        ("function f { f }\nf; kubelet", 1, "nested too deeply"),
        ("$a = 'a'\nforeach ($i in 1..99) { $a += $a }; kubelet", 2, "more than nodeconfig follows"),
        ("Write-Host kubelet.exe --v=1", 1, "not seen to start kubelet.exe"),
    ] {
        let refusal = launch(&node(script)).unwrap_err().to_string();
        assert!(refusal.contains(&format!("{SCRIPT}:{line}")) && refusal.contains(why), "{script}: {refusal}");
    }
}

#[test]
fn the_service_of_rke2_is_refused_by_name() {
    let disk = Memory::default();
    disk.set("/services/rke2.reg", "");
    assert!(launch(&disk).unwrap_err().to_string().contains("set kubelet-arg in C:\\etc"));
}

#[test]
fn an_edit_is_written_as_a_person_would_write_it() {
    for (script, word, expected) in [
        ("kubelet --v 1 --x=1", "--v=2", "kubelet --v=2 --x=1"),
        ("kubelet `\n  --v=1 `\n  --x=1", "--y=1", "kubelet `\n  --v=1 `\n  --x=1 `\n  --y=1"),
        ("kubelet `\n  --v=1 `\n  --x=1", "--x", "kubelet `\n  --v=1"),
        ("$a = @()\n$a += @('--v=1')\nkubelet $a", "--x=1", "$a = @()\n$a += @('--v=1', '--x=1')\nkubelet $a"),
        ("kubelet", "--v=1", "kubelet --v=1"),
        ("kubelet @('--v=1')", "--x=1", "kubelet @('--v=1', '--x=1')"),
        ("kubelet @(\n  \"--v=1\" # Why.\n)", "--x=1", "kubelet @(\n  \"--v=1\" # Why.\n  \"--x=1\"\n)"),
        ("kubelet @(\n  '--v=1', # Why.\n  '--x=1'\n)", "--x", "kubelet @(\n  '--v=1' # Why.\n  \n)"),
        ("$a = '--v=1', '--x=1'\n$a += '--y=1'\nkubelet $a", "--x", "$a = @('--v=1')\n$a += '--y=1'\nkubelet $a"),
        ("$a = @('--v=1')\n$a += '--x=1'\nkubelet $a", "--x", "$a = @('--v=1')\nkubelet $a"),
        ("$a = @()\n$a += '--x=1'\nkubelet $a", "--v=1", "$a = @()\n$a += '--x=1'\n$a += '--v=1'\nkubelet $a"),
        ("kubelet @(('--v=' + 1), '--x=1')", "--v=2", "kubelet @('--v=2', '--x=1')"),
        ("iex \"kubelet --x=`\"`\" --v=1\"", "--x", "iex \"kubelet --v=1\""),
        ("iex \"kubelet --v=1\"", "--x=$(a) b", "iex \"kubelet --v=1 '--x=`$(a) b'\""),
        ("kubelet \"--v=1\"", "--x=it's <5%", "kubelet \"--v=1\" '--x=it''s <5%'"),
        ("start kubelet '--v=1 --x=1'", "--x=a b", "start kubelet '--v=1 \"--x=a b\"'"),
    ] {
        assert_eq!(edited(script, word).unwrap(), expected);
    }
}

#[test]
fn an_edit_that_would_be_unsafe_is_refused() {
    for (script, word, why) in [
        ("kubelet --v=1\n# SIG # Begin signature block\n# MIIF\n# SIG # End signature block", "--v=2", "is signed"),
        ("$a = '--x=1'; Remember $a; start kubelet $a", "--x=$(calc)", "for code"),
        ("kubelet --v=1", "--x=a\nb", "control character"),
        ("kubelet --v=1", "--x=é", "change it there"),
        ("foreach ($n in 'x', 'y') { $a += @(\"--$n=1\") }; kubelet $a", "--x", "start.ps1:1: no edit"),
    ] {
        let refusal = edited(script, word).unwrap_err().to_string();
        assert!(refusal.contains(why), "{script}: {refusal}");
    }
}

#[test]
fn a_value_is_kept_out_of_a_list_that_the_script_also_runs_as_code() {
    let script = "$a = '--v=1', '--x=1'; iex \"Write-Host $a\"; kubelet $a";
    assert_eq!(edited(script, "--x=$(calc)").unwrap(), format!("{script} '--x=$(calc)'"));
}

#[test]
fn a_signed_script_still_has_its_data_file_changed() {
    let script = "iex \"kubelet --v=1 $((gc kubeadm-flags.env).Split('\"')[1])\"\n# SIG # Begin signature block";
    let disk = node(&format!("{script}\n== /c/k/kubeadm-flags.env\nKUBELET_KUBEADM_ARGS=\"\""));
    let mut files = Overlay::new(&disk);
    set(&mut files, "--v=2").unwrap();
    assert_eq!(Vec::from_iter(files.edits().keys()), ["/c/k/kubeadm-flags.env"]);
    assert_eq!(launch(&files).unwrap().words(), ["--v=1", "--v=2"]);
}

#[test]
fn an_edit_keeps_the_encoding_and_the_line_ends() {
    for encoding in [Encoding::Utf8WithBom, Encoding::Utf16Le, Encoding::Utf16Be] {
        let disk = node("");
        disk.put(SCRIPT, Some(&encoding.encode("# Café\r\nkubelet @(\r\n\t‘--v=1’\r\n)")));
        let mut files = Overlay::new(&disk);
        set(&mut files, "--x=é’").unwrap();
        assert_eq!(
            files.read(SCRIPT).unwrap().unwrap(),
            encoding.encode("# Café\r\nkubelet @(\r\n\t‘--v=1’\r\n\t'--x=é’’'\r\n)")
        );
    }
}

#[test]
fn no_nesting_overflows_the_stack_that_windows_gives_a_program() {
    let scripts = [
        "(",
        "$(",
        "\"$(",
        "@{a=",
        "& {",
        "if (1) {",
        "-not ",
        "[int]",
        "$a = ",
        "$a.b(",
        "try {",
        "1 -and 1 + (",
        "f (",
    ]
    .map(|open| open.repeat(5000))
    .into_iter()
    .chain(
        ["if (Ask) { try { 1 | % { iex 'f' } } catch {} }", "& C:\\k\\start.ps1 kubelet.exe", "powershell f; f"]
            .map(|it| format!("function f {{ {it} }}; f")),
    )
    .chain([format!("$a{}", ".b".repeat(5000)), "foreach ($i in 1..99) { $a = ,$a }".to_owned()]);
    let read_all = || scripts.for_each(|script| assert!(launch(&node(&script)).is_err()));
    std::thread::Builder::new().stack_size(1 << 20).spawn(read_all).unwrap().join().unwrap();
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn a_damaged_script_is_read_and_edited_or_refused_without_a_panic(
        case in 0..cases().len(),
        damage in proptest::collection::vec((any::<[proptest::sample::Index; 2]>(), r#"["'`$(){}\[\]<#>@%^\n é,.;|=-]{0,2}"#, 0..4_usize), 1..4),
    ) {
        let disk = disk_of(&cases()[case]);
        for ([file, place], new, length) in damage {
            let (file, mut text) = file.get(&Vec::from_iter(disk.all())).clone();
            let start = text.floor_char_boundary(place.index(text.len() + 1));
            text.replace_range(start..text.floor_char_boundary(start + length), &new);
            disk.set(&file, &text);
        }
        let mut files = Overlay::new(&disk);
        if Scm.observe(&disk).is_ok_and(|it| it.is_some()) && set(&mut files, "--v=7").is_ok() {
            let words = launch(&files).unwrap().words();
            prop_assert!(words.contains(&"--v=7".to_owned()) && words.iter().all(|word| !word.contains('\0')));
        }
    }
}
