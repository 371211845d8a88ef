"""The commands of docs/how-to/deploy.md that need no enclave work as they are printed."""

import re
import shlex
import string

from tests.support import ROOT

VALUES = {"DIGEST": "sha256:" + "ab" * 32, "REGISTRY": "registry.invalid"}


def test_from_keys_to_a_vm_and_back(cloud):
    page = (ROOT / "docs/how-to/deploy.md").read_text().replace("\\\n", "")
    lines = re.findall(r"^blindeval ((?:keygen|plan|policy|launch|stop).*)", page, re.MULTILINE)
    (cloud.folder / "plan.toml").unlink()
    cloud.enclave_listens()
    for line in lines:
        if line == "stop":
            (vm,) = cloud["instances"].values()
            cloud.enclave_exits()
        result = cloud.run(*shlex.split(string.Template(line).substitute(VALUES)))
        assert result["code"] == 0, result
    assert vm["machine_type"] == "a3-highgpu-1g" and cloud.things == []
