"""The steps that `Owner` and `Evaluator` share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attestation.checks import Check
from orchestrator.party.collecting import Result
from orchestrator.party.party import Party
from orchestrator.party.rehearsing import Rehearsal
from orchestrator.party.status import Status
from orchestrator.protocol.exchange import sandbox_held
from orchestrator.review.public import Review, ReviewedProgram
from orchestrator.storage.files import PathLike


@dataclass(frozen=True)
class Attestation:
    """`sandbox_held` is false only for a simulator that was told to go on without its sandbox."""

    simulated: bool
    measurement: str
    sandbox_held: bool
    checks: tuple[Check, ...]


class Client:
    """Each step blocks until it is done, and can be repeated from this process or a new one."""

    _party: Party

    def check(self, *, show_text: bool = False) -> dict[str, Any]:
        """Find, before launch, what can be found without running anything. Returns facts.

        With `show_text`, the fact `examples` says how one item of each kind will be asked.
        """
        return self._party.check(show_text=show_text)

    def mock(self, out: PathLike | None = None) -> Path:
        """Step 1: write the public mock that the other party rehearses against.

        That is a file or, for a PySyft dataset, a folder that holds its mock half.
        """
        return self._party.mock(out)

    def write_dataset(self, name: PathLike, mock_half: PathLike | None = None) -> Path:
        """Pair your asset with a mock, by default `mock`'s, as the dataset `syft://EMAIL/NAME`."""
        return self._party.write_dataset(name, mock_half)

    def rehearse(self, mock: PathLike | None = None) -> Rehearsal:
        """Step 1: run your program here, confined and with logs, against the other party's mock."""
        return self._party.rehearse(mock)

    def seal(self) -> dict[str, str]:
        """Before launch, hash and seal your files into the workspace. Returns their commitments.

        `upload` then only carries bytes. The sealed copy takes as much room as the files.
        """
        return {bundle.value: each for bundle, each in self._party.seal().items()}

    def review_ahead(self, program: PathLike, *, since: str | None = None) -> ReviewedProgram:
        """Before launch, read the copy of its program that the other party has sent you."""
        return ReviewedProgram(self._party.review_ahead(program, since=since))

    def approve_ahead(self) -> str:
        """Record that copy as approved, so that `review` knows it. Returns its digest."""
        return self._party.approve_ahead()

    def attest(self) -> Attestation:
        """Step 2: make the enclave prove what it is, and pin its certificate."""
        found = self._party.attest()
        held = sandbox_held(found.confinement)
        return Attestation(found.simulated, found.measurement, held, found.checks)

    def upload(self) -> dict[str, str]:
        """Step 3 or 4: seal and send your asset and your program. Returns their commitments."""
        return {bundle.value: each for bundle, each in self._party.upload().items()}

    def review(self, *, wait: bool = False, since: str | None = None) -> Review:
        """Step 5: check the manifest and fetch the other party's program, unless it is sealed.

        `since` is the digest of the approved version to compare it with. Default: the latest.
        """
        return Review(self._party.review(wait=wait, since=since))

    def approve(self) -> Status:
        """Step 5: sign the manifest that you last reviewed. The run starts once both have."""
        return self._party.approve()

    def collect(self, *, wait: bool = False, file: PathLike | None = None) -> Result:
        """Steps 6 and 7: wait out the run, then store your view and the receipt.

        With `wait`, also wait for the other party to approve or to collect first.
        With `file`, open the sealed result that the other party or the host kept for you.
        """
        return self._party.collect(wait=wait, file=file)

    def status(self) -> Status:
        """Say whose turn it is and which step comes next."""
        return self._party.status()

    def abort(self) -> Status:
        """End the evaluation. Both parties can then collect a receipt that says so."""
        return self._party.abort()

    def run(
        self,
        approve: Callable[[Review], bool],
        *,
        mock: PathLike | None = None,
        rehearse: bool = True,
    ) -> Result:
        """Do every step that is left. `approve` is asked about each manifest."""
        return self._party.run(lambda review: approve(Review(review)), mock=mock, rehearse=rehearse)
