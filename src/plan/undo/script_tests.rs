//! Undoing in a Windows start script, which may have all its flags on one line and be in UTF-16.

use crate::files::Files;
use crate::launch::windows::{cases, node};
use crate::plan::kubelet::tests::Tree;
use crate::testing::{Memory, settings};
use crate::text::Encoding;

const SCRIPT: &str = "/c/k/start.ps1";
const CHANGE: &str = "{args: {v: '7', lock-file: 'C:\\lock'}, removeArgs: [node-labels]}";

#[test]
fn every_script_gets_its_own_bytes_back_beside_a_comment_added_since() {
    for case in cases() {
        let disk = Memory::default();
        case.files.iter().for_each(|(path, text)| disk.set(path, &text.replace('\n', "\r\n")));
        let (mut node, mut expected) = (Tree::on(disk.clone(), "1.33"), disk.all());
        node.apply(CHANGE);
        node.disk.set(SCRIPT, &format!("# Theirs.\r\n{}", node.disk.text(SCRIPT)));
        node.apply("{}");
        expected.get_mut(SCRIPT).unwrap().insert_str(0, "# Theirs.\r\n");
        assert_eq!(node.disk.all(), expected, "{}", case.name);
    }
}

#[test]
fn an_edit_on_the_same_line_stays_and_all_else_is_as_it_was() {
    for original in [
        "iex \"kubelet --node-labels=`\"os=$env:SystemDrive`\" --max-pods=30 --v 2 --cert-dir=$PSScriptRoot\"\r\n",
        "kubelet @(\"--max-pods=30\", '--node-labels=a=b', \"--v=$(1 + 1)\")",
    ] {
        for encoding in [Encoding::Utf8, Encoding::Utf8WithBom, Encoding::Utf16Le] {
            let disk = node("");
            disk.put(SCRIPT, Some(&encoding.encode(original)));
            let mut node = Tree::on(disk, "1.33");
            node.apply(CHANGE);
            let ours = Encoding::decode(&node.disk.read(SCRIPT).unwrap().unwrap()).unwrap().0;
            node.disk.put(SCRIPT, Some(&encoding.encode(&ours.replace("=30", "=40"))));
            node.apply("{}");
            let restored = Encoding::decode(&node.disk.read(SCRIPT).unwrap().unwrap()).unwrap();
            assert_eq!(restored, (original.replace("=30", "=40"), encoding));
        }
    }
}

#[test]
fn a_value_of_ours_that_somebody_has_changed_stays_theirs() {
    let mut node = Tree::on(node("kubelet --v=2 --node-labels=a=b --max-pods=30"), "1.33");
    node.apply(CHANGE);
    node.disk.replace(SCRIPT, "--v=7", "--v=9");
    node.apply("{}");
    let flags = ["v", "node-labels", "lock-file"].map(|name| node.flag(name));
    assert_eq!(flags, [Some("9".to_owned()), Some("a=b".to_owned()), None]);
}

#[test]
fn a_config_that_the_script_writes_at_each_start_is_never_edited() {
    let config = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
    let script = format!("\nAsk | Set-Content \"$(Ask)\\c.yaml\"\nkubelet --config=c.yaml\n== /c/k/c.yaml\n{config}");
    let mut node = Tree::on(node(&script), "1.29");
    let refusal = node.try_apply(&settings("config: {containerLogMaxWorkers: 2}")).unwrap_err().to_string();
    assert!(refusal.contains("which /c/k/start.ps1:2 writes anew"), "{refusal}");
    assert_eq!(Vec::from_iter(node.apply(CHANGE).writes.keys()), [SCRIPT]);
}

#[test]
fn a_script_that_has_been_signed_since_is_left_alone() {
    let mut node = Tree::on(node("kubelet --v=2"), "1.33");
    node.apply(CHANGE);
    node.disk.set(SCRIPT, &format!("{}# SIG # Begin signature block\n", node.disk.text(SCRIPT)));
    assert!(node.try_apply(&settings("{}")).unwrap_err().to_string().contains("it is signed now"));
}
