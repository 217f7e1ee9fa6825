"""Dead children are remembered for their late samples, which must not cost a copy of their maps."""

import sys

from support import LSEEK, build, json_lines, ptrace_live, samples

PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


def test_children_share_their_parents_maps(tmp_path):
    def within_64_mb(*arguments):
        result = ptrace_live(*arguments, prefix=[sys.executable, "-c", PEAK], cwd=tmp_path)
        assert int(result.stderr.split()[-1]) < 64 << 10
        return result

    within_64_mb("record", "-m", "1M", "-e", LSEEK, "--", build("many_maps", "-static"))
    within_64_mb("filter", "-o", "copy.data")
    lines = samples(json_lines(within_64_mb("script", "--symbols").output))
    assert len(lines) == 2000
    assert all(line["comm"] == "many_maps" and "lseek" in line["symbol"] for line in lines)
