use proptest::prelude::*;

use crate::launch;
use crate::plan::kubelet::tests::Tree;
use crate::testing::{Memory, seeded, settings};

const UNIT: &str = "/etc/systemd/system/kubelet.service";

fn node_with(script: &str) -> Memory {
    let disk = Memory::default();
    disk.set(UNIT, "[Service]\nEnvironment=\"A=--a=1 --b=2\"\nExecStart=/bin/sh /start \"--c=x y\"\n");
    disk.set("/start", script);
    disk
}

fn started_by(script: &str) -> Result<Vec<String>, String> {
    launch::detect(&node_with(script)).map(|(_, launch)| launch.words()).map_err(|refusal| refusal.to_string())
}

/// What a kubelet gets from the real bash. `$(maybe N)` prints something if bit N of `luck` is set.
#[cfg(unix)]
fn really(script: &str, luck: u8) -> Vec<String> {
    let helpers = "kubelet() { for word; do printf '%s\\0' \"$word\"; done; exit; }\n\
                   maybe() { (( LUCK >> $1 & 1 )) && echo yes; }";
    let real = format!("{helpers}\n{}", script.replace("exec kubelet", "kubelet"));
    let mut shell = std::process::Command::new("bash");
    shell.env_clear().env("A", "--a=1 --b=2").env("LUCK", luck.to_string()).current_dir("/");
    let printed = String::from_utf8(shell.args(["-c", &real, "sh", "--c=x y"]).output().unwrap().stdout).unwrap();
    printed.split_terminator('\0').map(str::to_owned).collect()
}

#[cfg(unix)]
#[test]
fn a_script_is_read_as_a_real_shell_reads_it() {
    for script in [
        r#"exec kubelet $A "$@" "$A" $@"#,
        "B='--d=$A'; B=\"$B,\\\"\\q\"\nexec kubelet \\\n $B --e=a\\ b''\"\" $NONE \"$NONE\" 2>&1 # --f",
        "export A=${NONE:---g=1}; unset B\nA=no kubelet ${A} ${B-x} --h=$1 --h=1$ --i=a#b; true",
        "W=(--j=1 # one\n '--k=2 3'); W+=(\"$@\"); E=(); exec kubelet \"${W[@]}\" \"${E[@]}\" $W",
        "f() { local A=--l=$1; shift; B=\"$A $*\"; return; B=no; }\nf 1 --m=2\nexec kubelet $A $B \"$1\"",
        ": <<-'END' >/dev/null\n\texec kubelet 'no\n\tEND\nexec kubelet ${A:+--n=\"$A\"} ${NONE:+--o}",
        "case $1 in --a*|--b) X=1 ;; --c=*) X=2 ;; *) X=3 ;; esac; set -- --p=$X; exec kubelet \"$@\"",
        "if [ -z \"$A\" ]; then X=1; elif [[ $NONE != x ]]; then X=2; else X=3; fi; (X=4); exec kubelet --q=$X",
        ": ${X:=\"5 6\"}; eval \"exec kubelet '--r=$X' $A\"",
        "declare -a W=\"(--s='7 8' $A)\"; exec kubelet \"${W[@]}\"",
    ] {
        assert_eq!(started_by(script).unwrap(), really(script, 0), "{script}");
    }
}

#[cfg(unix)]
fn statement() -> impl Strategy<Value = String> {
    let (name, flag) = (|| proptest::sample::select(vec!["A", "B", "C"]), || "--[f-i]=[1-3]");
    let simple = prop_oneof![
        (name(), flag()).prop_map(|(name, flag)| format!("{name}={flag}")),
        (name(), name(), flag()).prop_map(|(name, other, flag)| format!("{name}=\"${other} {flag}\"")),
        (name(), name(), flag()).prop_map(|(name, other, flag)| format!("{name}=${{{other}:-{flag}}}")),
        (name(), name(), flag()).prop_map(|(name, other, flag)| format!("{name}=${{{other}:+{flag}}}")),
        (name(), 0..3).prop_map(|(name, bit)| format!("{name}+=\" --j=$(maybe {bit})\"")),
        name().prop_map(|name| format!("unset {name}")),
        flag().prop_map(|flag| format!("W+=({flag})")),
        flag().prop_map(|flag| format!("set -- \"$@\" {flag}")),
        Just("shift".to_owned()),
    ];
    let condition = prop_oneof![
        (0..3).prop_map(|bit| format!("[ -n \"$(maybe {bit})\" ]")),
        name().prop_map(|name| format!("[ -z \"${name}\" ]")),
        (name(), flag()).prop_map(|(name, flag)| format!("[[ ${name} == {flag} ]]")),
    ];
    simple.prop_recursive(3, 12, 2, move |inner| {
        (0..7, condition.clone(), inner.clone(), inner).prop_map(|(form, test, a, b)| match form {
            0 => format!("if {test}; then {a}; else {b}; fi"),
            1 => format!("{test} && {{ {a}; }} || {{ {b}; }}"),
            2 => format!("if ! {test}; then {a}; fi; {b}"),
            3 => format!("( {a} ); {b}"),
            4 => format!("f() {{ local B; {a}; {test} && return; {b}; }}; f --k=1"),
            5 => format!("for i in $(maybe 0) $(maybe 1) $(maybe 2); do {a}; {test} && break; {b}; done"),
            _ => format!("case $(maybe 1) in yes) {a} ;; *) {b} ;; esac"),
        })
    })
}

proptest! {
    #![proptest_config(seeded(150))]

    #[cfg(unix)]
    #[test]
    fn whatever_other_programs_print_the_flags_that_are_shown_are_the_real_ones(
        statements in proptest::collection::vec(statement(), 1..4),
        luck in 0..8_u8,
    ) {
        let script = format!("{}\nexec kubelet $A $B $C \"${{W[@]}}\" \"$@\"", statements.join("\n"));
        if let Ok((_, launch)) = launch::detect(&node_with(&script)) {
            let real = really(&script, luck);
            prop_assert!(launch.gives(&real), "{script}\n{:?} is not {real:?}", launch.words());
        }
    }

    #[test]
    fn any_text_is_read_or_refused(text in r#"(kubelet|exec|if|then|fi|do|done|for|case|in|esac|f|[ \n;&|()<>{}\[\]$"'`\\=#@:é-]){0,40}"#) {
        let _ = started_by(&text);
    }
}

#[test]
fn a_flag_that_a_branch_adds_is_hidden_and_the_others_are_shown() {
    let script = "if grep -q x /etc/y; then A=\"$A --node-ip $(ip a)\"; fi; exec kubelet $A";
    let launch = launch::detect(&node_with(script)).unwrap().1;
    assert_eq!(launch.words(), ["--a=1", "--b=2"]);
    assert!(launch.hides("node-ip"));
}

#[test]
fn a_script_that_cannot_be_followed_is_refused_by_name() {
    let deep = format!("{}exec kubelet{}", "( ".repeat(5000), " )".repeat(5000));
    let wide = format!(
        "f0() {{ :; }}\n{}f40; exec kubelet",
        (1..=40).map(|n| format!("f{n}() {{ f{0}; f{0}; }}\n", n - 1)).collect::<String>()
    );
    for script in [
        "if grep x; then A=z; fi; exec kubelet $A",
        "if grep x; then exec kubelet --v=1; fi; exec kubelet --v=2",
        "exec kubelet $(cat /run/flags)",
        "while :; do /usr/bin/kubelet --v=1; done",
        "eval $(settings); exec kubelet",
        "export $(settings); exec kubelet",
        "settings >/flags; . /flags; exec kubelet",
        "IFS=,; exec kubelet $A",
        ". /start; exec kubelet",
        "exec kubelet '--v",
        &deep,
        &wide,
    ] {
        assert!(started_by(script).unwrap_err().starts_with("/start"), "{script}");
    }
    let refusal = Tree::new("shell-script", "1.33").try_apply(&settings("args: {node-ip: 192.0.2.1}")).unwrap_err();
    assert!(refusal.to_string().contains("/opt/node/start:8 works out --node-ip"));
}

#[test]
fn a_script_that_may_not_be_edited_gets_its_flags_through_the_unit() {
    let mut node = Tree::new("shell-script", "1.33");
    node.disk.set("/usr/bin/start", "#!/bin/sh\nexec /usr/bin/kubelet --max-pods=9 $KUBELET_EXTRA_ARGS\n");
    node.disk.replace(UNIT, "/opt/node/start", "/usr/bin/start");
    node.apply("config: {maxPods: 70}");
    assert_eq!(node.effective().unwrap().launch.words(), ["--max-pods=9", "--max-pods=70"]);
    let refusal = node.try_apply(&settings("removeArgs: [max-pods]")).unwrap_err().to_string();
    assert!(refusal.starts_with("/usr/bin/start:2: no edit"), "{refusal}");
}

#[test]
fn a_wrapper_script_that_adds_flags_of_its_own_is_not_taken_for_a_plain_one() {
    let disk = node_with("#!/bin/sh\nexec \"$@\" --max-pods=9\n");
    disk.set(UNIT, "[Service]\nExecStart=/start /usr/bin/kubelet --v=1\n");
    assert_eq!(launch::detect(&disk).unwrap().1.words(), ["--v=1", "--max-pods=9"]);
}

#[test]
fn a_script_hands_the_next_one_only_what_it_exports() {
    let disk = node_with("B=--d=1; export C=--e=1; /prepare; D=--f=1 exec env E=--g=1 /next \"$@\"");
    disk.set("/prepare", "#!/bin/sh\neval $(settings)\n");
    disk.set("/next", "#!/bin/sh\nexec kubelet $B $C $D $E \"$@\"\n");
    assert_eq!(launch::detect(&disk).unwrap().1.words(), ["--e=1", "--f=1", "--g=1", "--c=x y"]);
}
