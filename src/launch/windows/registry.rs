//! A service's registry key as `reg export` writes it.

use std::ops::Range;

use crate::text::line_ending;

pub const DIRECTORY: &str = "/services";
pub const SERVICES_KEY: &str = r"SYSTEM\CurrentControlSet\Services";
const HEADER: &str = "Windows Registry Editor Version 5.00";

pub const IMAGE_PATH: &str = "ImagePath";
pub const START: &str = "Start";
pub const ACCOUNT: &str = "ObjectName";
/// NSSM's own.
pub const APPLICATION: &str = r"Parameters\Application";
pub const APP_PARAMETERS: &str = r"Parameters\AppParameters";
pub const APP_DIRECTORY: &str = r"Parameters\AppDirectory";
pub const APP_STDERR: &str = r"Parameters\AppStderr";

pub const AUTOMATIC: u32 = 2;
pub const LOCAL_SYSTEM: &str = "LocalSystem";

pub fn path(service: &str) -> String {
    format!("{DIRECTORY}/{service}.reg")
}

pub fn service_of(path: &str) -> Option<String> {
    let path = path.to_lowercase();
    Some(crate::files::beneath(DIRECTORY, &path)?.strip_suffix(".reg")?.to_owned())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    Text(String),
    Number(u32),
    Bytes(Vec<u8>),
}

struct Value {
    /// With its subkey, as in `Parameters\Application`.
    name: String,
    data: Data,
    line: usize,
    /// The bytes after the `=`.
    range: Range<usize>,
}

pub struct Export<'a> {
    text: &'a str,
    /// The service's name, in its own case.
    pub service: &'a str,
    values: Vec<Value>,
}

/// A quoted string, and what follows it.
fn quoted(text: &str) -> Option<(String, &str)> {
    let (mut rest, mut string) = (text.strip_prefix('"')?.chars(), String::new());
    loop {
        match rest.next()? {
            '"' => return Some((string, rest.as_str())),
            '\\' => string.push(rest.next()?),
            c => string.push(c),
        }
    }
}

fn data(written: &str) -> Option<Data> {
    if let Some((text, rest)) = quoted(written) {
        return rest.trim().is_empty().then_some(Data::Text(text));
    }
    let (kind, digits) = written.split_once(':')?;
    if kind == "dword" {
        return u32::from_str_radix(digits.trim(), 16).ok().map(Data::Number);
    }
    let pairs = digits.split(|c: char| c == ',' || c == '\\' || c.is_whitespace()).filter(|pair| !pair.is_empty());
    let bytes: Vec<u8> = pairs.map(|pair| u8::from_str_radix(pair, 16).ok()).collect::<Option<_>>()?;
    if !matches!(kind, "hex(1)" | "hex(2)") {
        return kind.starts_with("hex").then_some(Data::Bytes(bytes));
    }
    let units = bytes.as_chunks::<2>().0.iter().map(|pair| u16::from_le_bytes(*pair)).take_while(|unit| *unit != 0);
    String::from_utf16(&units.collect::<Vec<_>>()).ok().map(Data::Text)
}

fn hexadecimal(kind: &str, bytes: impl Iterator<Item = u8>, newline: &str) -> String {
    let pairs: Vec<String> = bytes.map(|byte| format!("{byte:02x}")).collect();
    let lines: Vec<String> = pairs.chunks(20).map(|line| line.join(",")).collect();
    format!("{kind}:{}", lines.join(&format!(",\\{newline}  ")))
}

pub fn spell(text: &str, kind: Option<&str>, newline: &str) -> String {
    match kind.or(text.contains(char::is_control).then_some("hex(2)")) {
        Some(kind) => hexadecimal(kind, text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes), newline),
        None => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")),
    }
}

/// The values of the key itself must come before those of a subkey.
pub fn render(service: &str, values: &[(&str, Data)]) -> String {
    let (mut text, mut section) = (format!("{HEADER}\r\n"), None);
    for (name, data) in values {
        let (subkey, name) =
            name.rsplit_once('\\').map_or((String::new(), *name), |(key, name)| (format!(r"\{key}"), name));
        if section.replace(subkey.clone()).as_ref() != Some(&subkey) {
            text += &format!("\r\n[HKEY_LOCAL_MACHINE\\{SERVICES_KEY}\\{service}{subkey}]\r\n");
        }
        let data = match data {
            Data::Text(text) => spell(text, None, "\r\n"),
            Data::Number(number) => format!("dword:{number:08x}"),
            Data::Bytes(bytes) => hexadecimal("hex", bytes.iter().copied(), "\r\n"),
        };
        text += &format!("\"{name}\"={data}\r\n");
    }
    text
}

impl<'a> Export<'a> {
    /// Fails with the number of the first line that is not as `reg export` writes it.
    pub fn parse(text: &'a str) -> Result<Self, usize> {
        let mut lines = text.split_inclusive('\n').zip(1..);
        let mut offset = lines.next().filter(|(line, _)| line.trim() == HEADER).ok_or(1_usize)?.0.len();
        let (mut root, mut subkey, mut values) = (None, None, Vec::new());
        while let Some((mut line, number)) = lines.next() {
            let start = offset + line.len() - line.trim_start().len();
            offset += line.len();
            while line.trim_end().ends_with('\\') && !line.trim_start().starts_with(';') {
                (line, _) = lines.next().ok_or(number)?;
                offset += line.len();
            }
            let entry = text.get(start..offset).unwrap_or_default().trim_end();
            if let Some(key) = entry.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                let root: &str = root.get_or_insert(key);
                let (head, rest) = key.split_at_checked(root.len()).unwrap_or_default();
                subkey =
                    (head.eq_ignore_ascii_case(root) && (rest.is_empty() || rest.starts_with('\\'))).then_some(rest);
            } else if !entry.is_empty() && !entry.starts_with(';') {
                let (name, rest) =
                    quoted(entry).or(entry.strip_prefix('@').map(|rest| (String::new(), rest))).ok_or(number)?;
                let written = rest.trim_start().strip_prefix('=').ok_or(number)?.trim_start();
                let (end, data) = (start + entry.len(), data(written).ok_or(number)?);
                let name = subkey.map(|subkey| format!(r"{subkey}\{name}").trim_start_matches('\\').to_owned());
                values.extend(name.map(|name| Value { name, data, line: number, range: end - written.len()..end }));
            }
        }
        Ok(Self { text, service: root.and_then(|key| key.rsplit('\\').next()).ok_or(1_usize)?, values })
    }

    fn value(&self, name: &str) -> Option<&Value> {
        self.values.iter().rfind(|value| value.name.eq_ignore_ascii_case(name))
    }

    pub fn get(&self, name: &str) -> Option<&Data> {
        self.value(name).map(|value| &value.data)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let Data::Text(text) = self.get(name)? { Some(text) } else { None }
    }

    pub fn line(&self, name: &str) -> usize {
        self.value(name).map_or(1, |value| value.line)
    }

    pub fn starts_at_boot(&self) -> bool {
        self.get(START) == Some(&Data::Number(AUTOMATIC))
    }

    /// The export with another text in a value that it has, which keeps its type.
    pub fn with_text(&self, name: &str, new: &str) -> Option<String> {
        let range = &self.value(name)?.range;
        let kind = self.text.get(range.clone())?.get(..6).filter(|kind| kind.starts_with("hex("));
        self.with_data(name, &spell(new, kind, line_ending(self.text)))
    }

    pub fn with_data(&self, name: &str, spelled: &str) -> Option<String> {
        let range = &self.value(name)?.range;
        Some([self.text.get(..range.start)?, spelled, self.text.get(range.end..)?].concat())
    }
}

/// In milliseconds: how soon a service of ours is started again after it dies.
pub const RESTART_DELAY: u32 = 5000;

pub fn new_service(command_line: &str) -> [(&'static str, Data); 5] {
    const OWN_PROCESS: u32 = 0x10;
    [
        ("Type", Data::Number(OWN_PROCESS)),
        (START, Data::Number(AUTOMATIC)),
        ("ErrorControl", Data::Number(1)),
        (IMAGE_PATH, Data::Text(command_line.to_owned())),
        (ACCOUNT, Data::Text(LOCAL_SYSTEM.to_owned())),
    ]
}
