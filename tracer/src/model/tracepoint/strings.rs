//! The constant strings that records point to, which the kernel lists in `printk_formats`.

use rustc_hash::FxHashMap;

const ESCAPES: [(&str, &str); 3] = [("\n", "\\n"), ("\t", "\\t"), ("\"", "\\\"")];

#[derive(Debug, Default)]
pub struct KernelStrings(FxHashMap<u64, String>);

impl KernelStrings {
    /// Takes lines such as `0xffffffff827c4f5c : "reset"`, and skips all others.
    pub fn parse(printk_formats: &[u8]) -> Self {
        let entry = |line: &[u8]| {
            let (address, text) =
                str::from_utf8(line).ok()?.strip_prefix("0x")?.split_once(" : \"")?;
            let text = text.strip_suffix('"')?.to_owned();
            let text =
                ESCAPES.iter().fold(text, |text, (plain, escaped)| text.replace(escaped, plain));
            Some((u64::from_str_radix(address, 16).ok()?, text))
        };
        Self(printk_formats.split(|&byte| byte == b'\n').filter_map(entry).collect())
    }

    /// Its lines for a `printk_formats` file, by address.
    pub fn text(&self) -> String {
        let mut entries: Vec<_> = self.0.iter().collect();
        entries.sort_unstable();
        let line = |(address, text): (&u64, &String)| {
            let text = ESCAPES
                .iter()
                .fold(text.clone(), |text, (plain, escaped)| text.replace(plain, escaped));
            format!("{address:#x} : \"{text}\"\n")
        };
        entries.into_iter().map(line).collect()
    }

    pub(super) fn get(&self, address: u64) -> Option<&[u8]> {
        self.0.get(&address).map(String::as_bytes)
    }
}
