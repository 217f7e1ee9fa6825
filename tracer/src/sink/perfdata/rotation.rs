//! What becomes of the file whose name a new one takes.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::container::unfinished_start;
use crate::sys::draft::Whole;

/// The file before the new one.
const OLD: &str = "old";
/// The one before that, until a new one is finished.
const KEPT: &str = "old.kept";
/// A recording that was cut off, which is not worth the loss of the one that is `.old` already.
const UNFINISHED: &str = "unfinished";

/// The renames that gave a new file its name. Until it is settled, nothing that was whole is lost.
#[must_use]
pub struct Rotation {
    path: PathBuf,
    /// From where to where, in order.
    moves: Vec<(PathBuf, PathBuf)>,
}

impl Rotation {
    /// Names `new`, or else leaves all as it was.
    pub fn start(new: Whole) -> Result<Self> {
        let mut rotation = Self { path: new.path().into(), moves: Vec::new() };
        let moved = moves(&rotation.path).into_iter().try_for_each(|(from, to)| {
            fs::rename(&from, &to)
                .with_context(|| format!("cannot move {} to {}", from.display(), to.display()))
                .map(|()| rotation.moves.push((from, to)))
        });
        let failed = || format!("cannot create {}", rotation.path.display());
        moved
            .and_then(|()| new.rename().with_context(failed))
            .inspect_err(|_| rotation.move_back())?;
        Ok(rotation)
    }

    /// The new file is finished.
    pub fn settle(self) {
        let _ = fs::remove_file(with_suffix(&self.path, KEPT));
    }

    /// The new file came to nothing.
    pub fn undo(self) {
        let _ = fs::remove_file(&self.path);
        self.move_back();
    }

    fn move_back(&self) {
        let _ = self.moves.iter().rev().try_for_each(|(from, to)| fs::rename(to, from));
    }
}

/// The names whose present files are gone once a new `path` is finished.
pub fn doomed(path: &Path) -> impl Iterator<Item = PathBuf> {
    moves(path).into_iter().map(|(_, to)| to).chain([with_suffix(path, KEPT)])
}

/// The renames that free `path`.
fn moves(path: &Path) -> Vec<(PathBuf, PathBuf)> {
    let (path, old) = (path.to_owned(), with_suffix(path, OLD));
    let found = fs::symlink_metadata(&path).ok().filter(|found| found.len() > 0);
    match (found, fs::symlink_metadata(&old)) {
        (None, _) => Vec::new(),
        (Some(found), Ok(older)) if is_same_file(&found, &older) => Vec::new(),
        (Some(found), Ok(_)) if found.is_file() && is_unfinished(&path) => {
            vec![(path.clone(), with_suffix(&path, UNFINISHED))]
        }
        (Some(_), Ok(older)) if !older.is_dir() => {
            vec![(old.clone(), with_suffix(&path, KEPT)), (path, old)]
        }
        (Some(_), _) => vec![(path, old)],
    }
}

fn is_unfinished(path: &Path) -> bool {
    let mark = unfinished_start();
    let mut start = vec![0; mark.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == mark
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.extend([".".as_ref(), std::ffi::OsStr::new(suffix)]);
    name.into()
}

pub fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}
