//! The file that a probe's binary is: by its path, or by a short name such as `libc` or `postgres`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use procfs::process::{MMPermissions, MMapPath, Process};

use crate::binary::functions::locate;
use crate::sys::procs;

/// Whether a file is `NAME.so.6`, or `NAME-2.31.so`. A plain `NAME.so` may be a script for the linker.
fn is_called(path: &Path, name: &str, is_loaded: bool) -> bool {
    let rest = path.file_name().and_then(|file| file.to_str()?.strip_prefix(name));
    rest.is_some_and(|rest| match rest.trim_end_matches(" (deleted)") {
        "" => is_loaded || name.contains(".so"),
        ".so" => is_loaded,
        rest => {
            let version = [".so.", "-", "."].into_iter().find_map(|start| rest.strip_prefix(start));
            version.is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()))
                && (rest.contains(".so") || name.contains(".so"))
        }
    })
}

/// The different files of that name or path that these processes run.
fn loaded(name: &str, processes: &[u32]) -> Vec<PathBuf> {
    let mut loaded = BTreeMap::new();
    for &pid in processes {
        // A first thread that has ended shows no maps.
        let maps = |tid: u32| {
            Some((tid, Process::new(tid as i32).ok()?.maps().ok()?.0)).filter(|it| !it.1.is_empty())
        };
        let Some((pid, maps)) =
            maps(pid).or_else(|| procs::threads(pid).into_iter().find_map(maps))
        else {
            continue;
        };
        for map in maps.iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE)) {
            let MMapPath::Path(path) = &map.pathname else { continue };
            let shown = path.to_string_lossy();
            if !is_called(path, name, true) && shown.trim_end_matches(" (deleted)") != name {
                continue;
            }
            // An upgrade may have put another file in its place.
            let own = PathBuf::from(match shown.ends_with(" (deleted)") {
                true => format!("/proc/{pid}/map_files/{:x}-{:x}", map.address.0, map.address.1),
                false => format!("/proc/{pid}/root{shown}"),
            });
            let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
            let is_ours = identity(path).is_some() && identity(path) == identity(&own);
            loaded.entry((map.dev, map.inode)).or_insert(if is_ours { path.clone() } else { own });
        }
    }
    loaded.into_values().collect()
}

/// The first of: what the target has loaded, the command, a file or a program here, a library of the
/// target's system, and what any process has loaded.
pub fn find(name: &str, processes: &[u32], command: Option<&OsStr>) -> Result<PathBuf> {
    let is_bare = !name.contains('/');
    let root = processes.first().map_or(String::new(), |pid| format!("/proc/{pid}/root"));
    let command = command.filter(|it| Path::new(it).file_name() == Some(name.as_ref()));
    let here = locate(command.unwrap_or(name.as_ref()))?;
    let sources: [&dyn Fn() -> Vec<PathBuf>; 4] = [
        &|| loaded(name, processes),
        &|| {
            Vec::from_iter(
                [here.clone(), format!("{root}/{name}").into()]
                    .into_iter()
                    .take(1 + usize::from(!is_bare))
                    .find(|it| it.is_file()),
            )
        },
        &|| if is_bare { installed(name, &root) } else { Vec::new() },
        &|| if is_bare { loaded(name, &procs::all()) } else { Vec::new() },
    ];
    let mut found =
        sources.iter().map(|source| source()).find(|it| !it.is_empty()).unwrap_or_default();
    if let [first, second, ..] = &found[..] {
        bail!("{name} is both {} and {}; give the path of one", first.display(), second.display());
    }
    Ok(found.pop().unwrap_or(here))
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
        assert!(find("libc", &[std::process::id()], None).unwrap().is_file());
    }
}
