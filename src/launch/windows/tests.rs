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
}
