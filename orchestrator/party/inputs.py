"""What a party brings: its plan, key, asset and code, as given now or remembered from before."""

from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.confined.program import ProgramContext
from orchestrator.confined.stock import StockProgram, stock_evaluation, stock_model
from orchestrator.party.connection import split_address
from orchestrator.party.datasets import Dataset, address_of
from orchestrator.party.sources import Source, copies_among, find_source
from orchestrator.plan.file import read_plan
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.parties import Party
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Bundle, Kind, Slot
from orchestrator.storage.files import PathLike
from orchestrator.storage.keys import Passphrase, read_private_key
from orchestrator.storage.workspace import RECEIPT, Attested, Setup, Workspace

_USUAL_PROGRAM = {Kind.MODEL: "stock:transformers", Kind.EVALUATION: "stock:prompts"}
# `allow_simulated` was given for these, so it is forgotten when one of them is replaced.
_AT_RISK = {"plan", "asset", "code"}

_Value = TypeVar("_Value")


class InputOptions(TypedDict, total=False):
    plan: PathLike | None
    key: PathLike | None
    code: PathLike | None
    salt: PathLike | None
    enclave: str | None
    allow_simulated: bool
    passphrase: Passphrase
    # False for a mere look at some files, which a later `upload` must not send.
    remember: bool


class Inputs:
    def __init__(
        self, kind: Kind, workspace: Workspace, asset: PathLike | None, options: InputOptions
    ) -> None:
        self._kind = kind
        self.workspace = workspace
        self._passphrase = options.get("passphrase")
        self._remembers = options.get("remember", True)
        self._stored = workspace.load(Setup)
        known = self._stored or Setup(role=kind.role)
        if known.role is not kind.role:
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
        # `collect --from` stores a result in a workspace that never attested.
        has_result = known.plan and (workspace.folder / RECEIPT).exists()
        if given["plan"] not in (None, known.plan) and (has_result or workspace.load(Attested)):
            problem = f"{workspace.folder} has been used with another plan"
            raise BadInput("wrong_workspace", problem, "Use a new --workspace for each plan.")
        given = {name: value for name, value in given.items() if value}
        if any(getattr(known, name) not in (None, given[name]) for name in _AT_RISK & given.keys()):
            given.setdefault("allow_simulated", False)
        self.setup = known.model_copy(update=given)
        if self.setup.plan and self.slot.program.is_stock and not code:
            self.setup = self.setup.model_copy(update={"code": None})

    def remember(self) -> None:
        """Called once a step has used them, so that a mistyped value is not kept."""
        if self._remembers and self.setup != self._stored:
            self.workspace.save(self.setup)
            self._stored = self.setup

    def require_all(self) -> None:
        """What a whole evaluation needs, in one message and before anything slow is done."""
        setup = self.setup
        needed = {"plan": setup.plan, "key": setup.key, self._kind.asset: setup.asset}
        if setup.plan and not self.slot.program.is_stock:
            needed["code"] = setup.code
        needed["enclave"] = setup.enclave
        if flags := [f"--{name}" for name, value in needed.items() if value is None]:
            self._known(None, "all that `run` needs", ", ".join(flags))
        split_address(self.enclave)

    @property
    def plan(self) -> Plan:
        return self._known(self.setup.plan, "the plan", "--plan")

    @cached_property
    def party(self) -> Party:
        """The plan's one party of this role. `key` checks that the user holds that party's key."""
        return next(party for party in self.plan.parties if party.role is self._kind.role)

    @cached_property
    def slot(self) -> Slot:
        return self.plan.slot_of(self.party)

    @cached_property
    def other(self) -> Slot:
        """The other party's slot."""
        return self.plan.other_slot(self.party)

    @property
    def enclave(self) -> str:
        return self._known(self.setup.enclave, "the enclave's address", "--enclave")

    @property
    def key_path(self) -> Path:
        return Path(self._known(self.setup.key, "your private key", "--key"))

    @property
    def asset_path(self) -> Path:
        path = self._known(self.setup.asset, f"your {self._kind.asset}", f"--{self._kind.asset}")
        return self.dataset.folder if self.dataset else Path(path)

    @cached_property
    def dataset(self) -> Dataset | None:
        address = address_of(self.setup.asset) if self.setup.asset else None
        return Dataset(address, self.workspace) if address else None

    @cached_property
    def key(self) -> Ed25519PrivateKey:
        party, path = self.party, self.key_path
        key = read_private_key(path, self._passphrase)
        holder = next((each for each in self.plan.parties if each.key == key.public_key()), None)
        if holder is None:
            problem = f"{path} is not the key that the plan gives the {party.role}"
            raise BadInput("wrong_key", problem, f"Pass the private half of {party.public_key}.")
        if holder != party:
            problem = f"the plan gives {path} to the {holder.role}, not to the {party.role}"
            advice = f"Use blindeval-{holder.role}, or have the roles in the plan swapped."
            raise BadInput("wrong_key", problem, advice)
        return key

    @property
    def stock(self) -> StockProgram | None:
        """Before there is a plan, the stock program that usually reads such an asset."""
        find = stock_model if self._kind is Kind.MODEL else stock_evaluation
        if self.setup.plan:
            return find(self.slot.program.code)
        path = self.asset_path
        if not path.exists():
            raise BadInput("not_found", f"there is no {path}", "Check the path.")
        names = [each.name.lower() for each in path.iterdir()] if path.is_dir() else []
        is_scenario = path.suffix.lower() == ".toml" or "scenario.toml" in names
        if self._kind is Kind.EVALUATION and is_scenario:
            return find("stock:worlds")
        return find(_USUAL_PROGRAM[self._kind])

    @property
    def context(self) -> ProgramContext:
        return ProgramContext(**(self.plan.context_of(self.slot) if self.setup.plan else {}))

    def sources(self) -> list[Source]:
        """The asset, and then the program unless it is a stock one."""
        slot, program = self.slot, self.slot.program
        if program.is_stock and self.setup.code:
            problem = f"the plan runs {program.code}, so your code would not be used"
            raise BadInput("code_not_in_plan", problem, 'Drop --code, or set code = "own".')
        if program.is_stock:
            sources = [self.asset()]
        else:
            code = Path(self._known(self.setup.code, f"your {slot.code.words}", "--code"))
            sources = [self.asset(), self._source(slot.code, code)]
            if program.shown != "sealed":
                _require_no_copy(*sources)
        if self.dataset and program.runs_party_code:
            sources[0] = self.dataset.described(sources[0])
        return sources

    def asset(self) -> Source:
        return self._source(self.slot.asset, self.asset_path)

    def _source(self, bundle: Bundle, root: Path) -> Source:
        """A folder that happens to hold another secret must not carry it along."""
        source = find_source(self.plan, bundle, root)
        private = [Path(path) for path in (self.setup.key, self.setup.salt) if path]
        private += self.workspace.folder.glob("*.json")
        private += [self._passphrase] if isinstance(self._passphrase, Path) else []
        for shared in {file.path for file in source.files} & {path.resolve() for path in private}:
            what = "your key, passphrase, salt or workspace"
            problem = f"the folder of the {bundle.words} also holds {what} ({shared})"
            raise BadInput("secret_in_upload", problem, "Keep them in separate folders.")
        return source

    def _known(self, value: _Value | None, what: str, flag: str) -> _Value:
        if value is None:
            problem = f"the workspace {self.workspace.folder} does not know {what} yet"
            raise BadInput("missing_input", problem, f"Pass {flag}.")
        return value


def _require_no_copy(asset: Source, shown: Source) -> None:
    """Code that the other party will read must not hold any file of the secret."""
    secrets = [file.path for file in asset.files if file.size]
    for copy in copies_among((file.path for file in shown.files), secrets):
        problem = f"the open {shown.bundle.words} holds a file of your {asset.bundle.words}"
        advice = f"Move {copy} out of it, or the other party will read it."
        raise BadInput("secret_in_upload", problem, advice)
