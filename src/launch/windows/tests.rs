use proptest::prelude::*;

use super::command_line::{join, words};
use super::registry::{Data, render};
use super::*;
use crate::testing::seeded;

#[test]
fn a_line_splits_as_go_splits_it() {
    for (line, expected) in [
        (r"a  b\	c:\k\ d", &["a", r"b\", r"c:\k\", "d"][..]),
        (r#""a b" c"d e"f "" --x="""#, &["a b", "cd ef", "", "--x="]),
        (r#"a\"b \\"c d" \\\"e"#, &["a\"b", r"\c d", r#"\"e"#]),
        (r#""a""b c"#, &["a\"b", "c"]),
        (r#""c:\k\" next"#, &[r#"c:\k" next"#]),
    ] {
        assert_eq!(words(line), expected, "{line}");
    }
}

#[test]
fn only_names_between_percent_signs_are_variables() {
    assert_eq!(command_line::expand(r"%systemdrive%\k a<10%,b<15%").unwrap(), r"C:\k a<10%,b<15%");
    assert_eq!(command_line::expand("5% %KUBE_DIR%"), Err("KUBE_DIR"));
}

#[test]
fn a_script_gives_its_data_file_and_tells_fixed_flags_from_those_it_works_out() {
    let reading = script::read(
        r#"<# "--no=1" #> $data = Get-Content 'D:\k\kubeclusterconfig.json' # "--neither=1"
$list += "--cert-dir=$env:SystemDrive\pki", "--node-ip=$($all -join ",")", '--resolv-conf=""'
if ($old) { $list += "--runtime-cgroups=a" }
if ($list -like "--v*") { kubectl --kubeconfig=other get nodes }
& "$dir\kubelet.exe" $list"#,
    );
    let reading = reading.unwrap();
    assert_eq!((reading.data_file.as_str(), reading.binary), (r"D:\k\kubeclusterconfig.json", None));
    assert_eq!(reading.fixed, [(r"--cert-dir=C:\pki".to_owned(), 2), ("--resolv-conf=".to_owned(), 2)]);
    assert_eq!(Vec::from_iter(reading.hidden), ["node-ip", "runtime-cgroups"]);
}

#[test]
fn a_script_that_cannot_be_followed_says_why() {
    for (script, why) in [
        (r"c:\k\kubelet.exe --v=2", "reads neither"),
        (r#"Get-Content "$dir\kubeadm-flags.env"; kubelet.exe"#, "unclear which data file"),
        ("$flags | Out-File /kubeadm-flags.env\nkubelet.exe", "line 1 writes /kubeadm-flags.env anew"),
        ("Get-Content /kubeadm-flags.env\nkubelet.exe --config=$file", "works out --config"),
        ("Get-Content /kubeadm-flags.env\nkubelet.exe --$name=1", "line 2 works out a flag's name"),
        ("Get-Content /kubeadm-flags.env\n. ./other.ps1", "does not name kubelet.exe"),
    ] {
        let fault = script::read(script).err().unwrap();
        assert!(fault.contains(why), "{script}: {fault}");
    }
}

#[test]
fn undoing_keeps_what_others_did_to_the_same_line() {
    let key = |line: &str| Encoding::Utf16Le.encode(&render("kubelet", &[(IMAGE_PATH, Data::Text(line.to_owned()))]));
    let [before, after, now] = [
        r#"k.exe --cloud-provider azure "--cloud-config=c:\a b" --v=2"#,
        r#"k.exe --cloud-provider=external --v=4 "--ours=c d""#,
        r#"k.exe  --theirs=1 --cloud-provider=external --v=9 "--ours=c d""#,
    ]
    .map(key);
    let expected = key(r#"k.exe  --theirs=1 --cloud-provider azure --v=9 "--cloud-config=c:\a b""#);
    assert_eq!(readable(&undo("/services/kubelet.reg", [&before, &after, &now]).unwrap()), readable(&expected));
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_arguments_survive_a_command_line(arguments in proptest::collection::vec(r#"[ab "\\\té%=-]{0,8}|\PC{0,4}"#, 0..6)) {
        prop_assert_eq!(words(&join(&arguments)), arguments);
    }

    #[test]
    fn any_text_survives_a_registry_export_in_either_form(old in "[a\t]", new in r#"[a "\\\n;\[\]=é😀]{0,60}"#) {
        let text = render("a", &[(IMAGE_PATH, Data::Text(old)), (APP_PARAMETERS, Data::Text("b".into()))]);
        let edited = Export::parse(&text).unwrap().with_text(IMAGE_PATH, &new).unwrap();
        let export = Export::parse(&edited).unwrap();
        prop_assert_eq!([export.text(IMAGE_PATH), export.text(APP_PARAMETERS)], [Some(new.as_str()), Some("b")]);
    }

    #[test]
    fn no_script_makes_its_reader_panic(script in r#"(["'`$(){}<#>@\n é]|--a=|kubelet\.exe|kubeadm-flags\.env){0,24}"#) {
        if let Ok(reading) = script::read(&script) {
            prop_assert!(reading.fixed.iter().all(|(word, _)| !word.contains('\0')));
        }
    }
}
