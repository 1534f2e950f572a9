use proptest::prelude::*;
use serde_json::json;

use super::FilePlan as Plan;
use super::files::{Input, plan};
use super::*;
use crate::files::Files;
use crate::files::Os;
use crate::kubelet::providers::Provider;
use crate::kubelet::values::path;
use crate::launch;
use crate::launch::windows::list::{self, Syntax};
use crate::plan::Edits;
use crate::testing::{Memory, seeded, settings, tree};

const DEFAULTS: &str = "/etc/default/kubelet";
const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
const CONFIG: &str = "/var/lib/kubelet/config.yaml";

pub struct Tree {
    pub disk: Memory,
    pub owned: Edits,
    pub version: Option<KubeletVersion>,
    launcher: &'static dyn Launcher,
}

impl Tree {
    pub fn new(fixture: &str, version: &str) -> Self {
        Self::on(Memory::fixture(fixture), version)
    }

    pub fn on(disk: Memory, version: &str) -> Self {
        Self {
            launcher: launch::detect(&disk).unwrap().0,
            disk,
            owned: Edits::new(),
            version: Some(version.parse().unwrap()),
        }
    }

    /// As a kubelet of this version could run it: with no in-tree provider that it has outlived.
    pub fn running(fixture: &str, version: &str) -> Self {
        let this = Self::new(fixture, version);
        let provider = Provider::named(&this.flag("cloud-provider").unwrap_or_default());
        if let Some(old) =
            provider.filter(|it| this.version.as_ref().is_some_and(|version| version.minor > it.last_minor))
        {
            this.disk.all().iter().for_each(|(path, text)| this.disk.set(path, &text.replace(old.name, "external")));
        }
        this
    }

    pub fn effective(&self) -> Result<Effective> {
        Effective::read(&self.disk, launch::detect(&self.disk)?.1, self.version.as_ref())
    }

    pub fn value(&self, steps: &[&str]) -> serde_json::Value {
        self.effective().unwrap().get(steps).cloned().unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> Option<String> {
        self.effective().unwrap().command_line.value(name)
    }

    pub fn try_apply(&mut self, settings: &[Setting]) -> Result<Plan> {
        let current = self.effective().ok();
        let (files, launcher, version) = (&self.disk, self.launcher, self.version.as_ref());
        let (supervisor, current) = (launch::supervisor(self.disk.os()), current.as_ref());
        let plan = plan(&Input { files, launcher, supervisor, version, current, owned: &self.owned, settings })?;
        for (path, edit) in &plan.writes {
            self.disk.put(path, edit.after.as_deref());
        }
        self.owned.clone_from(&plan.owned);
        Ok(plan)
    }

    pub fn apply(&mut self, kubelet: &str) -> Plan {
        self.try_apply(&settings(kubelet)).unwrap()
    }
}

fn written(plan: &Plan) -> Vec<&str> {
    plan.writes.keys().map(String::as_str).collect()
}

#[test]
fn a_value_goes_into_the_flag_that_overrides_the_file() {
    let mut node = Tree::new("kubeadm", "1.34");
    assert_eq!(written(&node.apply("config: {maxPods: 110}")), [DEFAULTS]);
    assert_eq!(node.disk.text(DEFAULTS), "# Site flags.\nKUBELET_EXTRA_ARGS=--max-pods=110\n");
}

#[test]
fn a_flag_that_is_to_go_goes_though_its_field_gets_the_same_value() {
    let mut node = Tree::new("flags-only", "1.29");
    assert!(node.apply("{removeArgs: [max-pods], config: {maxPods: 40}}").restarts);
    assert_eq!((node.flag("max-pods"), node.value(&["maxPods"])), (None, json!(40)));
}

#[test]
fn a_node_that_complies_in_another_spelling_is_left_alone() {
    let plan = Tree::new("flags-only", "1.29").apply("{config: {maxPods: 40}, args: {v: '2'}, removeArgs: [node-ip]}");
    assert!(plan.writes.is_empty() && !plan.restarts);
}

#[test]
fn a_new_kubelet_gets_a_drop_in_and_an_old_one_an_edit_that_keeps_comments() {
    let mut new = Tree::new("kubeadm", "1.30");
    let plan = new.apply("featureGates: {KubeletPSI: true}");
    assert_eq!(written(&plan), [DEFAULTS, "/etc/nodeconfig/kubelet.conf.d/zz-nodeconfig.conf"]);

    let mut old = Tree::new("kubeadm", "1.29");
    let before = old.disk.text(CONFIG);
    assert_eq!(written(&old.apply("featureGates: {KubeletPSI: true}")), [CONFIG]);
    assert_eq!(old.disk.text(CONFIG).replace("  KubeletPSI: true\n", ""), before);
    assert_eq!(old.effective().unwrap().feature_gates(), new.effective().unwrap().feature_gates());
}

#[test]
fn external_replaces_the_in_tree_provider_and_drops_its_config() {
    for fixture in ["kubeadm", "flags-only", "wrapper"] {
        let mut node = Tree::new(fixture, "1.29");
        node.apply("cloudProvider: {mode: External}");
        assert_eq!((node.flag("cloud-provider").as_deref(), node.flag("cloud-config")), (Some("external"), None));
    }
}

#[test]
fn one_eviction_threshold_leaves_the_other_defaults_in_force() {
    for version in ["1.29", "1.34"] {
        let mut node = Tree::new("kubeadm", version);
        let plan = node.apply("config: {evictionHard: {memory.available: 1Gi}}");
        assert_eq!(node.value(&["evictionHard", "nodefs.available"]), json!("10%"), "{version}");
        assert_eq!(plan.warnings, [""; 0]);
    }
}

#[test]
fn a_first_config_file_keeps_the_defaults_of_a_kubelet_without_one() {
    let mut node = Tree::new("flags-only", "1.29");
    let plan = node.apply("config: {containerLogMaxSize: 50Mi}");
    let own = node.effective().unwrap().main.unwrap().settings;
    assert_eq!(own["authorization"], json!({"mode": "AlwaysAllow"}));
    assert_eq!(own["authentication"], json!({"anonymous": {"enabled": true}, "webhook": {"enabled": false}}));
    assert_eq!((&own["readOnlyPort"], &own["evictionHard"]), (&json!(10255), &json!({})));
    assert_eq!(plan.warnings, [""; 0]);
}

#[test]
fn parallel_pulls_are_not_left_serialized() {
    for version in ["1.29", "1.34"] {
        let mut node = Tree::new("kubeadm", version);
        let plan = node.apply("config: {maxParallelImagePulls: 4}");
        assert_eq!(node.value(&["serializeImagePulls"]), json!(false));
        assert!(plan.warnings[0].contains("serializeImagePulls"));
    }
}

#[test]
fn a_vendors_new_command_line_takes_effect_under_our_restatement() {
    let mut node = Tree::new("flags-only", "1.29");
    node.apply("cloudProvider: {mode: None}");
    node.disk.replace("/usr/lib/systemd/system/kubelet.service", "-v 2", "-v 5");
    assert!(node.apply("cloudProvider: {mode: None}").restarts);
    assert_eq!((node.flag("v").as_deref(), node.flag("cloud-provider")), (Some("5"), None));
}

#[test]
fn restoring_keeps_what_others_edited_since() {
    let mut node = Tree::new("kubeadm", "1.29");
    node.apply(
        "{args: {v: '4'}, removeArgs: [cloud-config], config: {maxPods: 200, evictionHard: {memory.available: 1Gi}}}",
    );
    node.disk.replace(DEFAULTS, "--v=4", "--v=4 --node-ip=192.0.2.9");
    node.disk.replace(FLAGS, "pool=a", "pool=b");
    node.disk.replace(CONFIG, "198.51.100.10", "198.51.100.53");
    node.apply("{}");

    let mut expected = Tree::new("kubeadm", "1.29");
    expected.disk.replace(DEFAULTS, "--max-pods=90", "--max-pods=90 --node-ip=192.0.2.9");
    expected.disk.replace(FLAGS, "pool=a", "pool=b");
    expected.disk.replace(CONFIG, "198.51.100.10", "198.51.100.53");
    assert_eq!(changes::between(&node.effective().unwrap(), &expected.effective().unwrap()), []);
    assert_eq!(node.disk.text(CONFIG), expected.disk.text(CONFIG));
    assert!(node.owned.is_empty() && expected.apply("{}").writes.is_empty());
}

#[test]
fn a_value_that_somebody_else_chose_since_is_not_restored_over() {
    let mut node = Tree::new("kubeadm", "1.29");
    node.apply("{config: {maxPods: 200}, removeArgs: [cloud-config]}");
    node.disk.replace(DEFAULTS, "--max-pods=200", "--max-pods=33");
    node.disk.replace(FLAGS, "pool=a", "pool=a --cloud-config=/new.json");
    node.apply("{}");
    assert_eq!((node.value(&["maxPods"]), node.flag("cloud-config").as_deref()), (json!(33), Some("/new.json")));
}

#[test]
fn a_removed_flag_is_not_put_back_for_a_kubelet_that_now_rejects_it() {
    let mut node = Tree::new("kubeadm", "1.29");
    node.apply("cloudProvider: {mode: External}");
    node.version = Some("1.34".parse().unwrap());
    assert!(node.apply("{}").warnings[1].contains("--cloud-config is not put back"));
    assert_eq!(node.flag("cloud-config"), None);
}

#[test]
fn a_damaged_file_of_ours_is_written_again() {
    let mut node = Tree::new("kubeadm", "1.34");
    node.apply("config: {podPidsLimit: 500}");
    node.disk.set("/etc/nodeconfig/kubelet.conf.d/zz-nodeconfig.conf", "{{{");
    assert!(node.apply("config: {podPidsLimit: 500}").restarts);
    assert_eq!(node.value(&["podPidsLimit"]), json!(500));
}

#[test]
fn a_config_under_usr_is_never_edited() {
    let mut node = Tree::new("wrapper", "1.29");
    node.disk.set("/usr/share/kubelet.yaml", &node.disk.text("/etc/kubernetes/config.yaml"));
    node.disk.replace("/etc/systemd/system/kubelet.service", "/etc/kubernetes/config.yaml", "/usr/share/kubelet.yaml");
    let refusal = node.try_apply(&settings("config: {maxPods: 7}")).unwrap_err();
    assert!(
        refusal.to_string().contains("/usr/share/kubelet.yaml, in a directory that nodeconfig never edits"),
        "{refusal}"
    );
}

#[test]
fn a_windows_migration_leaves_every_other_byte_of_the_command_line() {
    let mut node = Tree::new("windows-service", "1.24");
    let before = node.disk.text("/services/kubelet.reg");
    assert_eq!(written(&node.apply("cloudProvider: {mode: External}")), ["/services/kubelet.reg"]);
    let expected = before.replace("=azure", "=external").replace(r" --cloud-config=c:\\k\\cloud.conf", "");
    assert_eq!(node.disk.text("/services/kubelet.reg"), expected);
}

#[test]
fn what_a_start_script_works_out_is_refused_by_the_scripts_name() {
    let mut node = Tree::new("windows-script-kubeadm", "1.29");
    let refusal = node.try_apply(&settings("removeArgs: [hostname-override]")).unwrap_err().to_string();
    assert!(refusal.contains("/c/k/start.ps1") && refusal.contains("change it there"), "{refusal}");
}

#[test]
fn a_threshold_that_a_data_file_cannot_spell_moves_to_the_config_with_the_flags_others() {
    let mut node = Tree::new("windows-script-kubeadm", "1.29");
    node.disk.set("/c/k/start.ps1", &format!("{}# SIG # Begin signature block\n", node.disk.text("/c/k/start.ps1")));
    node.disk.replace("/c/var/lib/kubelet/kubeadm-flags.env", "pool=a", "pool=a --eviction-hard=nodefs.available<7%");
    node.disk.replace(
        "/c/var/lib/kubelet/config.yaml",
        "featureGates",
        "evictionHard: {imagefs.available: 1%}\nfeatureGates",
    );
    let original = node.disk.all();
    let plan = node.apply("config: {evictionHard: {memory.available: 700Mi}}");
    let thresholds = node.effective().unwrap().main.unwrap().settings["evictionHard"].clone();
    assert_eq!(thresholds, json!({"memory.available": "700Mi", "nodefs.available": "7%"}));
    assert_eq!((node.flag("eviction-hard"), plan.warnings), (None, vec![]));
    node.apply("{}");
    assert_eq!(node.disk.all(), original);
}

/// Settings that do not overlap one another, the last with text that a careless quote would break.
fn some_settings() -> impl Strategy<Value = Vec<Setting>> {
    let one_of = |choices: &[&'static str]| proptest::option::of(proptest::sample::select(choices.to_vec()));
    let choices = vec![
        one_of(&[
            "cloudProvider: {mode: External}",
            "cloudProvider: {mode: None}",
            "cloudProvider: {mode: InTree, name: gce}",
        ]),
        one_of(&["args: {v: '7'}", "removeArgs: [v]"]),
        one_of(&["args: {node-labels: 'a=b,c=d'}", "removeArgs: [node-labels]"]),
        one_of(&[
            "args: {max-pods: '31'}",
            "config: {maxPods: 32}",
            "config: {maxPods: null}",
            "removeArgs: [max-pods]",
        ]),
        one_of(&[
            "featureGates: {NodeSwap: true}",
            "featureGates: {NodeSwap: false}",
            "config: {featureGates: {NodeSwap: null}}",
        ]),
        one_of(&["featureGates: {KubeletPSI: true}", "featureGates: {KubeletPSI: false}"]),
        one_of(&[
            "config: {evictionHard: {memory.available: 1Gi}}",
            "config: {evictionHard: null}",
            "config: {evictionHard: {nodefs.available: null}}",
        ]),
        one_of(&["config: {clusterDNS: [192.0.2.53, 192.0.2.54]}", "config: {clusterDNS: null}"]),
        one_of(&["config: {nodeStatusUpdateFrequency: 4s}", "config: {authorization: {mode: Webhook}}"]),
    ];
    let text = || proptest::option::of(r#"[a-c "'\\$%{}`#;=:é]{0,12}"#);
    (choices, text(), text()).prop_map(|(choices, flag, value)| {
        let mut all: Vec<Setting> = choices.into_iter().flatten().flat_map(settings).collect();
        all.extend(flag.map(|value| Setting::Flag { name: "cert-dir".into(), value: Some(value) }));
        all.extend(value.map(|value| Setting::Config { path: path(&["clusterDomain"]), value: value.into() }));
        all
    })
}

fn text_of(setting: &Setting) -> Option<&str> {
    match setting {
        Setting::Flag { value, .. } => value.as_deref(),
        Setting::Config { value, .. } => value.as_str(),
        _ => None,
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn plans_take_effect_touch_nothing_else_repeat_as_nothing_and_undo_to_the_byte(
        fixture in proptest::sample::select(tree::names()),
        version in proptest::sample::select(vec!["1.24", "1.29", "1.33"]),
        rounds in proptest::collection::vec(some_settings(), 1..4),
    ) {
        let mut node = Tree::running(&fixture, version);
        let (original, base) = (node.disk.all(), node.effective().unwrap());
        for mut settings in rounds {
            let is_plain = |setting: &Setting| setting.flags().iter().all(|(_, value)| value.is_none_or(list::is_plain));
            let is_safe = |setting: &Setting| match (&base.launch.script, base.launch.os) {
                (_, Os::Linux) if fixture == "args-file" => text_of(setting).is_none_or(|text| !text.contains([' ', '"', '\'', '$'])),
                (_, Os::Linux) if fixture == "k0s" && setting.flags() == [("v", None)] => false,
                (_, Os::Linux) if fixture == "k0s" && (version != "1.33" || setting.config_path().is_none()) => text_of(setting).is_none_or(|text| !text.contains(' ')),
                // A script cannot pass on every text, and then it is refused.
                (Some(_), Os::Windows) => is_plain(setting) || Tree::running(&fixture, version).try_apply(std::slice::from_ref(setting)).is_ok(),
                (None, Os::Windows) => setting.flags().iter().all(|(_, value)| value.is_none_or(|value| Syntax::CommandLine.spell(value).is_ok())),
                (_, Os::Linux) => true,
            };
            if !settings.iter().all(is_safe) {
                prop_assert!(node.try_apply(&settings).is_err());
                settings.retain(is_safe);
            }
            let plan = node.try_apply(&settings).map_err(|refusal| TestCaseError::fail(refusal.to_string()))?;
            let now = node.effective().unwrap();
            prop_assert!(settings.iter().all(|setting| now.has(setting)));
            prop_assert_eq!(changes::side_effects(&base, &now, &settings), [""; 0]);
            prop_assert_eq!(now.stray_word(), None);
            prop_assert!(plan.writes.keys().all(|path| !path.starts_with("/usr/")));
            let again = node.try_apply(&settings).unwrap();
            prop_assert!(again.writes.is_empty() && !again.restarts);
        }
        node.try_apply(&[]).unwrap();
        prop_assert_eq!(node.disk.all(), original);
    }

    #[test]
    fn a_foreign_flag_survives_a_restore_wherever_it_was_put(
        settings in some_settings(),
        place in any::<proptest::sample::Index>(),
    ) {
        let mut node = Tree::new("kubeadm", "1.29");
        let mut expected = node.effective().unwrap().command_line.values();
        let plain: Vec<Setting> = settings.into_iter().filter(|setting| setting.name() != "args.cert-dir").collect();
        node.try_apply(&plain).unwrap();
        let spots = [DEFAULTS, FLAGS].map(|file| node.disk.text(file).match_indices("--").map(|(at, _)| (file, at)).collect::<Vec<_>>()).concat();
        prop_assume!(!spots.is_empty());
        let (file, at) = *place.get(&spots);
        let mut text = node.disk.text(file);
        text.insert_str(at, "--root-dir=/data ");
        node.disk.set(file, &text);
        node.try_apply(&[]).map_err(|refusal| TestCaseError::fail(refusal.to_string()))?;
        expected.insert("root-dir".into(), "/data".into());
        prop_assert_eq!(node.effective().unwrap().command_line.values(), expected, "{}\n{}", text, node.disk.text(file));
    }

    #[test]
    fn damaged_files_are_read_or_refused_without_a_panic(
        fixture in proptest::sample::select(tree::names()),
        damage in proptest::collection::vec((any::<[proptest::sample::Index; 2]>(), r#"[ \n\r\t"'\\$%{}\[\]#;=:&*!|>é\u{feff}a-]{0,3}"#, 0..4_usize), 1..6),
        settings in some_settings(),
    ) {
        let mut node = Tree::running(&fixture, "1.29");
        for ([file, place], new, length) in damage {
            let all: Vec<(String, String)> = node.disk.all().into_iter().collect();
            let (file, mut text) = file.get(&all).clone();
            let start = text.floor_char_boundary(place.index(text.len() + 1));
            text.replace_range(start..text.floor_char_boundary(start + length), &new);
            node.disk.set(&file, &text);
        }
        let original = node.disk.all();
        if node.try_apply(&settings).is_ok() {
            prop_assert!(settings.iter().all(|setting| node.effective().unwrap().has(setting)));
            node.try_apply(&[]).unwrap();
        }
        prop_assert_eq!(node.disk.all(), original);
    }
}
