"""What a party brings: its plan, key, asset and code, as given now or remembered from before."""

from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.confined.program import ProgramContext
from orchestrator.confined.stock import StockProgram, stock_evaluation, stock_model
from orchestrator.party.connection import split_address
from orchestrator.party.dataset_address import address_of
from orchestrator.party.datasets import DatasetAsset
from orchestrator.party.sources import Source, find_source, require_apart, require_no_copy
from orchestrator.plan.file import read_plan
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.signing import public_key_text
from orchestrator.storage.files import PathLike
from orchestrator.storage.keys import Passphrase, read_private_key
from orchestrator.storage.workspace import Attested, Setup, Workspace

_USUAL_PROGRAM = {Role.OWNER: "stock:transformers", Role.EVALUATOR: "stock:prompts"}
# `allow_simulated` was given for these, so it is forgotten when one of them is replaced.
_AT_RISK = {"plan", "asset", "code"}


class GivenInputs(TypedDict, total=False):
    plan: PathLike | None
    key: PathLike | None
    code: PathLike | None
    salt: PathLike | None
    enclave: str | None
    allow_simulated: bool
    passphrase: Passphrase
    remember: bool


class Inputs:
    def __init__(
        self, role: Role, workspace: Workspace, asset: PathLike | None, options: GivenInputs
    ) -> None:
        self._role = role
        self._workspace = workspace
        self._passphrase = options.get("passphrase")
        self._remembers = options.get("remember", True)
        self._stored = workspace.load(Setup)
        known = self._stored or Setup(role=role)
        if known.role is not role:
            problem = f"{workspace.folder} is the {known.role}'s workspace"
            raise BadInput("wrong_workspace", problem, "Each party needs its own --workspace.")
        plan, code = options.get("plan"), options.get("code")
        dataset = address_of(asset) if asset else None
        paths = {
            "asset": dataset.path if dataset else asset,
            "code": code,
            "key": options.get("key"),
            "salt": options.get("salt"),
        }
        given: dict[str, Any] = {
            "plan": read_plan(plan) if plan else None,
            "enclave": options.get("enclave"),
            "allow_simulated": options.get("allow_simulated"),
            **{name: str(Path(path).absolute()) for name, path in paths.items() if path},
        }
        if given["plan"] not in (None, known.plan) and workspace.load(Attested):
            problem = f"{workspace.folder} has been used with another plan"
            raise BadInput("wrong_workspace", problem, "Use a new --workspace for each plan.")
        given = {name: value for name, value in given.items() if value}
        if any(getattr(known, name) not in (None, given[name]) for name in _AT_RISK & given.keys()):
            given.setdefault("allow_simulated", False)
        self.setup = known.model_copy(update=given)
        if self.setup.plan and self.setup.plan.program(role).is_stock and not code:
            self.setup = self.setup.model_copy(update={"code": None})

    def remember(self) -> None:
        """Called once a step has used them, so that a mistyped value is not kept."""
        if self._remembers and self.setup != self._stored:
            self._workspace.save(self.setup)
            self._stored = self.setup

    def require_all(self) -> None:
        """What a whole evaluation needs, in one message and before anything slow is done."""
        role, setup = self._role, self.setup
        needed = {"plan": setup.plan, "key": setup.key, role.asset.value: setup.asset}
        if setup.plan and not setup.plan.program(role).is_stock:
            needed["code"] = setup.code
        needed["enclave"] = setup.enclave
        if flags := [f"--{name}" for name, value in needed.items() if value is None]:
            raise self._missing("all that `run` needs", ", ".join(flags))
        split_address(self.enclave)

    @property
    def plan(self) -> Plan:
        if self.setup.plan is None:
            raise self._missing("the plan", "--plan")
        return self.setup.plan

    @property
    def enclave(self) -> str:
        if self.setup.enclave is None:
            raise self._missing("the enclave's address", "--enclave")
        return self.setup.enclave

    @property
    def key_path(self) -> Path:
        if self.setup.key is None:
            raise self._missing("your private key", "--key")
        return Path(self.setup.key)

    @property
    def asset_path(self) -> Path:
        if self.setup.asset is None:
            raise self._missing(f"your {self._role.asset}", f"--{self._role.asset}")
        return self.dataset.folder if self.dataset else Path(self.setup.asset)

    @cached_property
    def dataset(self) -> DatasetAsset | None:
        address = address_of(self.setup.asset) if self.setup.asset else None
        return DatasetAsset(address, self._workspace) if address else None

    @cached_property
    def key(self) -> Ed25519PrivateKey:
        role, expected = self._role, self.plan.party(self._role).public_key
        key = read_private_key(self.key_path, self._passphrase)
        found = public_key_text(key.public_key())
        if found == self.plan.party(role.other).public_key:
            problem = f"the plan gives {self.key_path} to the {role.other}, not to the {role}"
            advice = f"Use blindeval-{role.other}, or have the roles in the plan swapped."
            raise BadInput("wrong_key", problem, advice)
        if found != expected:
            problem = f"{self.key_path} is not the key that the plan gives the {role}"
            raise BadInput("wrong_key", problem, f"Pass the private half of {expected}.")
        return key

    @property
    def stock(self) -> StockProgram | None:
        """Before there is a plan, the stock program that usually reads such an asset."""
        find = stock_model if self._role is Role.OWNER else stock_evaluation
        if self.setup.plan:
            return find(self.plan.program(self._role).code)
        path = self.asset_path
        if not path.exists():
            raise BadInput("not_found", f"there is no {path}", "Check the path.")
        names = [each.name.lower() for each in path.iterdir()] if path.is_dir() else []
        is_scenario = path.suffix.lower() == ".toml" or "scenario.toml" in names
        if self._role is Role.EVALUATOR and is_scenario:
            return find("stock:worlds")
        return find(_USUAL_PROGRAM[self._role])

    @property
    def context(self) -> ProgramContext:
        return self.plan.program_context(self._role) if self.setup.plan else ProgramContext()

    def sources(self) -> list[Source]:
        """The asset, and then the program unless it is a stock one."""
        plan, role, code = self.plan, self._role, self.setup.code
        program = plan.program(role)
        if program.is_stock and code:
            problem = f"the plan runs {program.code}, so your code would not be used"
            raise BadInput("code_not_in_plan", problem, 'Drop --code, or set code = "own".')
        if not (program.is_stock or code):
            raise self._missing(f"your {role.program.words}", "--code")
        sources = [find_source(plan, role, role.asset, self.asset_path)]
        if code:
            sources.append(find_source(plan, role, role.program, Path(code)))
            if program.shown != "sealed":
                require_no_copy(sources[1], sources[0])
        self._require_no_keys(sources)
        if self.dataset and program.runs_party_code:
            sources[0] = self.dataset.described(sources[0])
        return sources

    def asset(self) -> Source:
        source = find_source(self.plan, self._role, self._role.asset, self.asset_path)
        self._require_no_keys([source])
        return source

    def _require_no_keys(self, sources: list[Source]) -> None:
        private = [Path(path) for path in (self.setup.key, self.setup.salt) if path]
        private += self._workspace.folder.glob("*.json")
        private += [self._passphrase] if isinstance(self._passphrase, Path) else []
        for source in sources:
            require_apart(source, "your key, passphrase, salt or workspace", private)

    def _missing(self, what: str, flag: str) -> BadInput:
        problem = f"the workspace {self._workspace.folder} does not know {what} yet"
        return BadInput("missing_input", problem, f"Pass {flag}.")
