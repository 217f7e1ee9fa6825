//! A shared library by its short name, such as `libc`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use procfs::process::{MMapPath, Process};

/// Whether a file is `NAME.so.6`, or `NAME-2.31.so`. A plain `NAME.so` may be a script for the linker.
fn is_called(path: &Path, name: &str, is_loaded: bool) -> bool {
    let rest = path.file_name().and_then(|file| file.to_str()?.strip_prefix(name));
    rest.is_some_and(|rest| match rest.trim_end_matches(" (deleted)") {
        "" => name.contains(".so"),
        ".so" => is_loaded,
        rest => {
            let version = [".so.", "-", "."].into_iter().find_map(|start| rest.strip_prefix(start));
            version.is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()))
                && (rest.contains(".so") || name.contains(".so"))
        }
    })
}

/// The one that these processes have loaded, or else that their system has; with none, ours.
pub fn find(name: &str, processes: &[u32]) -> Result<Option<PathBuf>> {
    let mut loaded = BTreeMap::new();
    for &pid in processes {
        for map in Process::new(pid as i32).and_then(|it| it.maps()).into_iter().flatten() {
            if let MMapPath::Path(path) = &map.pathname
                && is_called(path, name, true)
            {
                // An upgrade may have put another file in its place.
                let own = match path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)") {
                    true => {
                        format!("/proc/{pid}/map_files/{:x}-{:x}", map.address.0, map.address.1)
                    }
                    false => format!("/proc/{pid}/root{}", path.display()),
                };
                loaded.entry((map.dev, map.inode)).or_insert(PathBuf::from(own));
            }
        }
    }
    let mut found: Vec<PathBuf> = loaded.into_values().collect();
    if found.is_empty() {
        found = installed(
            name,
            &processes.first().map_or(String::new(), |pid| format!("/proc/{pid}/root")),
        );
    }
    if let [first, second, ..] = &found[..] {
        bail!("{name} is both {} and {}; give the path of one", first.display(), second.display());
    }
    Ok(found.pop())
}

/// The different files of the first folder that has any.
fn installed(name: &str, root: &str) -> Vec<PathBuf> {
    let triplet = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders = [&triplet, "lib64", "lib"]
        .into_iter()
        .flat_map(|it| [format!("{root}/usr/{it}"), format!("{root}/{it}")]);
    let in_folder = |folder: String| -> Vec<PathBuf> {
        let files = fs::read_dir(folder).into_iter().flatten().flatten();
        let files = files.filter(|file| {
            file.file_type().is_ok_and(|kind| kind.is_file() || file.file_name() == name)
        });
        files.map(|file| file.path()).filter(|path| is_called(path, name, false)).collect()
    };
    let mut files = folders.map(in_folder).find(|files| !files.is_empty()).unwrap_or_default();
    if let Some(exact) = files.iter().position(|path| path.ends_with(name)) {
        files = vec![files.swap_remove(exact)];
    }
    files.sort();
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_is_no_prefix_of_another() {
        let fits = |file: &str, name| is_called(Path::new(file), name, false);
        assert!(fits("/lib/libc.so.6", "libc") && fits("libc-2.31.so", "libc"));
        assert!(fits("libc.so.6", "libc.so.6") && fits("libz.so.1.2 (deleted)", "libz.so.1"));
        assert!(
            !fits("libcap.so.2", "libc") && !fits("libc.so", "libc") && !fits("libc.a", "libc")
        );
        assert!(!fits("libc-client.so.2", "libc") && !fits("libc", "libc"));
        let own = find("libc", &[std::process::id()]).unwrap().unwrap();
        assert!(own.starts_with("/proc") && own.is_file());
    }
}
