"""What `cargo xtask dist` has made."""

import platform
import shutil
import zipfile

import pytest

from support import ROOT, json_lines, run

RECORDING = ROOT / "tests/fixtures/written/names.data"
LISTED = ["musl (MIT)", "\naya ", "\nzstd-sys ", "\naya-ebpf ", "Permission is hereby granted"]


@pytest.fixture
def on_old_system(old_system, tmp_path):
    """Runs a command on Debian 11, whose glibc is 2.31, with the test's folder as /work."""
    steps = f"""mount -t tmpfs none /mnt && cp -a {old_system}/. /mnt && mkdir /mnt/work /mnt/proc
        mount --bind {tmp_path} /mnt/work && mount --bind /proc /mnt/proc
        exec chroot /mnt "$@" """
    shutil.copy(RECORDING, tmp_path)
    prefix = ["unshare", "--mount", "sh", "-ec", steps, "sh"]
    return lambda *command, **options: run(*prefix, *command, **options)


def test_the_file_runs_on_an_older_glibc(dist, on_old_system, tmp_path):
    shutil.copy(next(dist.glob(f"*-{platform.machine()}-linux")), tmp_path / "ptrace-live")
    result = on_old_system(
        "/work/ptrace-live", "profile", "--format=json", "-i", "/work/names.data"
    )
    assert json_lines(result.output)[0]["by"]["stack"][0] == "mix"


def test_each_file_is_static(dist):
    headers = [run("readelf", "-ld", path).stdout for path in dist.glob("*-linux")]
    assert headers and not any("INTERP" in text or "NEEDED" in text for text in headers)


def test_it_says_that_it_lacks_libipt(static_binary, corpus):
    recording = min(corpus.glob("*intel-pt*.data"))
    result = run(static_binary, "script", "--itrace=b", "-i", recording, status=1)
    assert "libipt does, needs a shared library" in result.stderr


def test_the_wheel_runs_on_an_older_glibc(dist, on_old_system, tmp_path):
    (wheel,) = dist.glob("*-manylinux*2014*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path)
    source = """import perf, perf._cli, perf._script, platform
print(platform.libc_ver()[1], perf.profile(input="/work/names.data")[0]["by"]["stack"][0])"""
    result = on_old_system("/usr/bin/python3", "-c", source, env={"PYTHONPATH": "/work"})
    assert result.stdout.split() == ["2.31", "mix"]
    licences = next(tmp_path.rglob("LICENSE-THIRD-PARTY")).read_text()
    assert [part for part in [*LISTED, "\npyo3 "] if part not in licences] == []


def test_the_debs_install_with_man_pages_completions_and_licences(dist, tmp_path):
    packages = list(dist.glob("*.deb"))
    assert len(packages) == len(list(dist.glob("*-linux")))
    for package in packages:
        root = tmp_path / package.stem
        (root / "var/lib/dpkg").mkdir(parents=True)
        run("dpkg", f"--root={root}", "--log=/dev/null", "--force-architecture", "-i", package)
        share = root / "usr/share"
        assert (root / "usr/bin/ptrace-live").stat().st_mode & 0o777 == 0o755
        assert "flame" in run("zcat", share / "man/man1/ptrace-live-profile.1.gz").stdout
        assert "summarize" in (share / "bash-completion/completions/ptrace-live").read_text()
        licences = (share / "doc/ptrace-live/copyright").read_text()
        assert [part for part in LISTED if part not in licences] == []
