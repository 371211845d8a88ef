"""An input gets in only with its locked hash, and only to its place. The mirrors are local."""

import functools
import hashlib
import io
import os
import zipfile
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from attestation.confidential_space.simulator import running
from deploy.layers import Tree, stage_packages
from deploy.locks import Lock, Package
from deploy.mirrors import fetch
from deploy.recipe import SITE
from deploy.tools import BuildError, InputUnavailable

needs_apt = pytest.mark.skipif(not os.path.exists("/usr/lib/apt/apt-helper"), reason="needs apt")


def wheel(files):
    metadata = {
        "demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
        "demo-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nTag: py3-none-any\n",
    }
    names = [*metadata, *files, "demo-1.0.dist-info/RECORD"]
    metadata[names[-1]] = "".join(f"{name},,\n" for name in names)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in {**metadata, **files}.items():
            archive.writestr(name, text)
    return content.getvalue()


FILES = {
    "debian": ("pool/main/d/demo_1.0_amd64.deb", b"a package"),
    "python": ("demo-1.0-py3-none-any.whl", wheel({})),
}


def lock_for(kind):
    file, content = FILES[kind]
    package = Package("demo", "1.0", file, hashlib.sha256(content).hexdigest())
    return Lock(
        "20260101T000000Z", [], **{"debian": [], "python": [], "tools": [], kind: [package]}
    )


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    folder = tmp_path / "mirror"
    for file, content in FILES.values():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(content)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with running(server := HTTPServer(("127.0.0.1", 0), handler)):
        monkeypatch.setenv("DEBIAN_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
        yield folder


KINDS = [pytest.param("debian", marks=needs_apt), "python"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_kept_folder_serves_after_the_mirror_has_moved_on(mirror, tmp_path, kind):
    fetch(lock_for(kind), tmp_path / "kept")
    (mirror / FILES[kind][0]).unlink()
    os.utime(tmp_path / "kept", (0, 0))
    fetch(lock_for(kind), tmp_path / "kept")
    assert (tmp_path / "kept").stat().st_mtime == 0, "an archive may be read-only"
    assert [path.read_bytes() for path in (tmp_path / "kept").iterdir()] == [FILES[kind][1]]
    with pytest.raises(InputUnavailable, match=r"(?s)demo.*was kept.*make image-locks") as caught:
        fetch(lock_for(kind), tmp_path / "fresh")
    assert kind == "python" or "snapshot archive at 20260101T000000Z" in str(caught.value)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mirrors_altered_file_is_not_kept(mirror, tmp_path, kind):
    (mirror / FILES[kind][0]).write_bytes(wheel({"demo.py": "altered"}))
    with pytest.raises(BuildError, match=r"(?i)hash"):
        fetch(lock_for(kind), tmp_path / "inputs")
    assert list((tmp_path / "inputs").iterdir()) == []


@pytest.mark.parametrize("kind", FILES)
def test_an_altered_file_in_a_kept_folder_stops_the_build(tmp_path, kind):
    kept = tmp_path / os.path.basename(FILES[kind][0])
    kept.write_bytes(FILES[kind][1])
    fetch(lock_for(kind), tmp_path)
    kept.write_bytes(b"altered")
    with pytest.raises(BuildError, match="does not have the SHA-256 that the lock names"):
        fetch(lock_for(kind), tmp_path)


def test_a_wheels_data_scripts_and_commands_go_to_their_places(tmp_path):
    files = {
        "demo.py": "",
        "demo-1.0.data/platlib/native.so": "",
        "demo-1.0.data/scripts/tool": "#!python\npass\n",
        "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\nDemo = demo:App.run [cli]\n",
    }
    (tmp_path / FILES["python"][0]).write_bytes(wheel(files))
    stage_packages(tree := Tree(tmp_path / "layer"), lock_for("python"), tmp_path)
    assert (tree.root / SITE / "demo.py").exists() and (tree.root / SITE / "native.so").exists()
    tool, command = (tree.root / "usr/local/bin" / name for name in ("tool", "Demo"))
    assert tool.read_text() == "#!/usr/bin/python3.11\npass\n"
    assert "from demo import App\n" in command.read_text() and "App.run()" in command.read_text()
    assert {path.stat().st_mode & 0o777 for path in (tool, command)} == {0o755}


@pytest.mark.parametrize("name", ["../outside/file", "link/file", "{outside}/file"])
def test_a_package_cannot_write_outside_its_layer(tmp_path, name):
    (outside := tmp_path / "outside").mkdir()
    tree = Tree(tmp_path / "layer")
    tree.add_link("link", str(outside))
    with pytest.raises(BuildError, match="outside the image"):
        tree.add_file(name.format(outside=outside), b"")
    assert list(outside.iterdir()) == []
    (tree.root / name.format(outside=outside)).write_text("what a plain write would have done")
    assert (outside / "file").exists()
