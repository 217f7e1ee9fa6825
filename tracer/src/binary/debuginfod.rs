//! Files by build id, from the servers of `DEBUGINFOD_URLS`. The variables and the cache are elfutils' own.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};

use super::debug_file::{has_id, hex};
use super::elf::Elf;

/// The seconds for an answer to start and for a whole file, and the most bytes; unless they are given.
const TIMEOUT: (&str, u64) = ("DEBUGINFOD_TIMEOUT", 10);
const MAX_TIME: (&str, u64) = ("DEBUGINFOD_MAXTIME", 300);
const MAX_SIZE: (&str, u64) = ("DEBUGINFOD_MAXSIZE", 8 << 30);

#[derive(Default)]
pub struct Debuginfod {
    /// A server that fails to answer is not asked again, and no server twice for one file.
    servers: RefCell<Vec<String>>,
    asked: RefCell<BTreeSet<String>>,
    cache: Option<PathBuf>,
    pub problems: RefCell<Vec<String>>,
}

fn setting((name, default): (&str, u64)) -> u64 {
    env::var(name)
        .ok()
        .and_then(|text| text.trim().parse().ok())
        .filter(|&it| it > 0)
        .unwrap_or(default)
}

/// `None` if the server lacks it.
fn request(url: &str) -> Result<Option<impl io::Read + use<>>, ureq::Error> {
    let [start, whole] = [TIMEOUT, MAX_TIME].map(|it| Some(Duration::from_secs(setting(it))));
    let config = ureq::Agent::config_builder()
        .timeout_resolve(start)
        .timeout_connect(start)
        .timeout_recv_response(start);
    match config.timeout_global(whole).build().new_agent().get(url).call() {
        Err(ureq::Error::StatusCode(404)) => Ok(None),
        answer => {
            Ok(Some(answer?.into_body().into_with_config().limit(setting(MAX_SIZE)).reader()))
        }
    }
}

impl Debuginfod {
    pub fn from_environment() -> Self {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let words = urls.split([' ', ',', '\t', '\n']).filter(|it| it.contains("://"));
        let servers: Vec<String> = words.map(|it| it.trim_end_matches('/').into()).collect();
        let path = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let usual = || {
            Some(
                path("XDG_CACHE_HOME")
                    .or_else(|| Some(env::home_dir()?.join(".cache")))?
                    .join("debuginfod_client"),
            )
        };
        let cache = path("DEBUGINFOD_CACHE_PATH").or_else(usual).filter(|_| !servers.is_empty());
        Self { servers: servers.into(), cache, ..Self::default() }
    }

    /// `kind` is `debuginfo` or `executable`.
    pub fn find(&self, id: &[u8], kind: &str) -> Option<Elf> {
        let name = format!("{}/{kind}", hex(id));
        let path = self.cache.as_ref()?.join(&name);
        let cached = || Elf::open(&path).filter(|file| has_id(file, id));
        let keep = |mut body: Box<dyn io::Read>| {
            let folder = path.parent().context("the cache has no folder")?;
            let mut draft = fs::create_dir_all(folder)
                .and_then(|()| tempfile::NamedTempFile::new_in(folder))?;
            io::copy(&mut body, &mut draft)?;
            ensure!(
                Elf::open(draft.path()).is_some_and(|file| has_id(&file, id)),
                "it has another build id"
            );
            Ok(draft.persist(&path).map(drop)?)
        };
        if cached().is_none() && self.asked.borrow_mut().insert(name.clone()) {
            let mut is_found = false;
            self.servers.borrow_mut().retain(|server| {
                let answer =
                    if is_found { Ok(None) } else { request(&format!("{server}/buildid/{name}")) };
                let (answers, outcome): (_, Result<()>) = match answer {
                    Ok(None) => return true,
                    Ok(Some(body)) => (true, keep(Box::new(body))),
                    Err(error) => (false, Err(error.into())),
                };
                is_found = outcome.is_ok();
                let problem = |why| format!("debuginfod: cannot get {name} from {server}: {why:#}");
                self.problems.borrow_mut().extend(outcome.err().map(problem));
                answers
            });
        }
        cached()
    }
}
