"""Which of our modules a reader must trust. `python -m tests.deploy.trusted` prints their sizes."""

import functools
import sys
from collections import Counter

import grimp

from attestation.platforms import PLATFORMS
from deploy import recipe
from orchestrator.protocol.programs import PACKAGES
from tests.support import ROOT

SHIPPED = {
    name.removesuffix(".py").replace("/", ".").removesuffix(".__init__"): ROOT / name
    for name in recipe.our_files()
}


@functools.cache
def _graph():
    options = {"include_external_packages": True, "exclude_type_checking_imports": True}
    return grimp.build_graph(*PACKAGES, **options, cache_dir=None)


def reached_from(*modules):
    """Every import counts, even one inside a function, and so does each package on the way."""
    found, pending = set(), set(modules)
    while pending:
        found.add(module := pending.pop())
        parent = module.rpartition(".")[0] or module
        pending |= {parent, *_graph().find_modules_directly_imported_by(module)} - found
    return found - sys.stdlib_module_names


def process(platform):
    """The trusted process. It loads its own platform's collector by name."""
    return reached_from("enclave.__main__", f"attestation.{PLATFORMS[platform].package}.collector")


def bootstrap():
    """All that runs in a program's process before it is confined."""
    ours = [name for name in SHIPPED if name.startswith("enclave.sandbox.bootstrap")]
    return reached_from(*ours, *PACKAGES)


def folder_of(module):
    return SHIPPED[module].parent.relative_to(ROOT).as_posix()


def main():
    parts = {f"The trusted process on {platform}": process(platform) for platform in PLATFORMS}
    trusted = set().union(*parts.values())
    parts["The sandbox's bootstrap"] = bootstrap() - trusted
    parts["Confined"] = SHIPPED.keys() - trusted - bootstrap()
    for title, modules in parts.items():
        lines = Counter()
        for module in sorted(name for name in modules & SHIPPED.keys() if "generated" not in name):
            lines[folder_of(module)] += SHIPPED[module].read_bytes().count(b"\n")
        print(f"{title}: {lines.total():,}")
        for folder, count in lines.items():
            print(f"  {count:6,} {folder}")


if __name__ == "__main__":
    main()
