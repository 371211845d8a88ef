"""The locks and the list of our files keep up with the source. No image is built here."""

import re

import grimp
import pytest
from packaging.requirements import Requirement

from attestation.platforms import PLATFORMS
from deploy import locks, recipe
from deploy.locks import canonical, read_lock, requirements
from orchestrator.protocol.programs import PACKAGES, STOCK_EVALUATIONS, STOCK_MODELS


def unmet(variant):
    lock = read_lock(variant)
    versions = {package.name: package.version for package in lock.python}
    resolved = [Requirement(line) for line in lock.requirements]

    def is_met(wanted):
        extras = {extra for each in resolved if each.name == wanted.name for extra in each.extras}
        version = versions.get(canonical(wanted.name))
        return version and wanted.specifier.contains(version, True) and wanted.extras <= extras

    debian = {package.name for package in lock.debian}
    return [
        *(line for line in requirements(variant) if not is_met(Requirement(line))),
        *(name for name in recipe.VARIANTS[variant].debian if name not in debian),
    ]


@pytest.mark.parametrize("variant", recipe.VARIANTS)
def test_the_lock_satisfies_pyproject_and_the_recipe(variant):
    assert unmet(variant) == [], "Run `make image-locks`."


@pytest.mark.parametrize("line", ["not-locked", "pydantic>=99", "pyjwt[crypto]"])
def test_a_new_requirement_would_be_noticed(monkeypatch, line):
    table = locks.project()
    table["dependencies"].append(line)
    monkeypatch.setattr(locks, "project", lambda: table)
    assert unmet("base") == [line]


@pytest.mark.parametrize("variant", recipe.VARIANTS)
def test_a_lock_pins_every_file_by_hash_and_names_no_host(variant):
    lock = read_lock(variant)
    assert all(re.fullmatch("[0-9a-f]{64}", each.sha256) for each in lock.files)
    assert [each.name for each in lock.tools] == ["installer"]
    assert all(each.file.startswith("pool/") for each in lock.debian)
    assert all("/" not in each.file for each in lock.python)
    assert "syft-restrict" in {each.name for each in lock.python}


def test_the_image_holds_whatever_its_own_modules_import():
    shipped = {
        name.removesuffix(".py").replace("/", ".").removesuffix(".__init__")
        for name in recipe.our_files()
    }
    stock = [*STOCK_MODELS.values(), *STOCK_EVALUATIONS.values()]
    assert {"enclave.main", *(each.package for each in stock)} <= shipped
    assert {f"attestation.{each.package}.collector" for each in PLATFORMS.values()} <= shipped
    assert not [name for name in shipped if "simulator" in name]
    graph = grimp.build_graph(*PACKAGES, exclude_type_checking_imports=True, cache_dir=None)
    imported = set().union(*map(graph.find_modules_directly_imported_by, shipped & graph.modules))
    # The enclave starts a confined job by its module's name.
    trusted = (name for name in recipe.our_files() if name.startswith("enclave/"))
    text = "".join((recipe.SOURCE_ROOT / name).read_text() for name in trusted)
    started = set(re.findall(r'"(\w+\.[\w.]+)"', text)) & graph.modules
    assert "enclave.runner.model" in started
    assert (imported | started) - shipped == set(), "Add them to OUR_FILES in deploy/recipe.py."


def test_docker_runs_the_same_command_on_all_that_it_needs():
    folder = recipe.SOURCE_ROOT / "deploy"
    (step,) = re.findall(r"^RUN (.*)", (folder / "Dockerfile").read_text(), re.MULTILINE)
    assert step.startswith("python3 -m deploy build ")
    sent = re.findall(r"^!(.*)", (folder / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert {name.split("/")[0] for name in recipe.our_files()} | {"deploy"} <= set(sent)
