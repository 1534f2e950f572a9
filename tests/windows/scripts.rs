//! The start scripts of `scripts.txt`, which says how they are written there.

pub struct Case {
    pub name: String,
    head: String,
    /// By their paths in a tree.
    pub files: Vec<(String, String)>,
}

impl Case {
    pub fn parse(name: &str, text: &str) -> Self {
        let is_a_header = |line: &&str| ["run:", "gives:", "hides:", "unjudged:"].iter().any(|it| line.starts_with(it));
        let head: String = text.split_inclusive('\n').take_while(is_a_header).collect();
        let rest = format!("/c/k/start.ps1\n{}", text[head.len()..].trim_end());
        let file = |section: &str| {
            let (path, body) = section.split_once('\n').unwrap_or((section, ""));
            (path.to_owned(), format!("{body}\n"))
        };
        let mut this = Self { name: name.to_owned(), head, files: rest.split("\n== ").map(file).collect() };
        let (program, line) = this.command();
        let [program, line] = [program, line].map(|text| text.replace('\\', r"\\").replace('"', "\\\""));
        let key = r"HKEY_LOCAL_MACHINE\SYSTEM\CurrentControlSet\Services\kubelet";
        let export = format!(
            "Windows Registry Editor Version 5.00\n\n[{key}]\n\"Start\"=dword:00000002\n\"ImagePath\"=\"nssm.exe\"\n\n\
             [{key}\\Parameters]\n\"Application\"=\"{program}\"\n\"AppDirectory\"=\"C:\\\\k\"\n\"AppParameters\"=\"{line}\"\n"
        );
        this.files.push(("/services/kubelet.reg".to_owned(), export));
        this
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    pub fn command(&self) -> (&str, &str) {
        let run = self.header("run").unwrap_or(r"powershell.exe C:\k\start.ps1");
        run.split_once(' ').unwrap_or((run, ""))
    }
}

pub fn cases() -> Vec<Case> {
    let case = |section: &str| section.split_once('\n').map(|(name, text)| Case::parse(name, text)).unwrap();
    include_str!("scripts.txt").split("\n=== ").skip(1).map(case).collect()
}
