import re
import subprocess
import sys
from pathlib import Path

from unifconv.training import simd


def test_edit_to_simd_module_invalidates_compiled_kernel(tmp_path):
    script = tmp_path / "lanes.py"
    script.write_text("from simd import *\nprint(kernel(lambda: LANES)())")
    source = Path(simd.__file__).read_text(encoding="utf-8")
    for lanes in (32, 8):
        edited = re.sub("(?m)^LANES = .*", f"LANES = {lanes}", source)
        (tmp_path / "simd.py").write_text(edited, encoding="utf-8")
        assert int(subprocess.check_output([sys.executable, script])) == lanes


def test_kernels_compile_where_nothing_can_be_written(monkeypatch):
    # Permissions do not bind root, so the refusal is staged.
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert simd.kernel(lambda: 3)() == 3
