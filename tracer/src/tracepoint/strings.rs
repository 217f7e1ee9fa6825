//! The constant strings that records point to, which the kernel lists in `printk_formats`.

use rustc_hash::FxHashMap;

#[derive(Debug, Default)]
pub struct KernelStrings(FxHashMap<u64, Box<[u8]>>);

impl KernelStrings {
    /// Takes lines such as `0xffffffff827c4f5c : "reset"`, and skips all others.
    pub fn parse(printk_formats: &[u8]) -> Self {
        let entry = |line: &[u8]| {
            let (address, text) =
                str::from_utf8(line).ok()?.strip_prefix("0x")?.split_once(" : \"")?;
            let text = text
                .strip_suffix('"')?
                .replace("\\n", "\n")
                .replace("\\t", "\t")
                .replace("\\\"", "\"");
            Some((u64::from_str_radix(address, 16).ok()?, text.into_bytes().into()))
        };
        Self(printk_formats.split(|&byte| byte == b'\n').filter_map(entry).collect())
    }

    pub(super) fn get(&self, address: u64) -> Option<&[u8]> {
        self.0.get(&address).map(|text| &**text)
    }
}
