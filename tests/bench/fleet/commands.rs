//! The commands that read the whole fleet, beside kubectl listing its Nodes.

use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::process::Command;

const CHANGE: &str = r#"{"apiVersion": "nodeconfig.dev/v1alpha1", "kind": "NodeConfig", "metadata": {"name": "fleet"},
  "spec": {"nodeSelector": {}, "kubelet": {"args": {"v": "4"}, "config": {"maxPods": 150}}}}"#;

/// The seconds that it took, and the lines that it printed. `$0` in the script is nodeconfig.
async fn time(binary: &str, script: &str, last_words: &str) -> Result<(f64, usize)> {
    let began = Instant::now();
    let output = Command::new("sh").args(["-c", script, binary, CHANGE]).output().await?;
    let text = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success() && text.contains(last_words),
        "{script}: {text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok((began.elapsed().as_secs_f64(), text.lines().count()))
}

/// Lines of figures.
pub async fn measure(binary: &str) -> Result<String> {
    let (kubectl, _) = time(binary, "kubectl get nodes -o json >/dev/null", "").await?;
    let mut figures = format!("kubectl get nodes -o json, s\t{kubectl:.2}\t\n");
    for (name, script, last_words) in [
        ("plan", r#"echo "$1" | "$0" plan -f -"#, " nodes would restart.\n"),
        ("audit", r#""$0" audit"#, "Unknown: 0.\n"),
        ("upgrade-check", r#""$0" upgrade-check --to 1.35 || true"#, "Defaults that change"),
        ("status", r#""$0" status"#, "Verified"),
    ] {
        let (seconds, lines) = time(binary, script, last_words).await?;
        figures +=
            &format!("{name} / kubectl\t{:.2}\t(target: at most 1.5)\n{name}, lines\t{lines}\t\n", seconds / kubectl);
    }
    Ok(figures)
}
