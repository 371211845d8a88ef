"""What differs between two plans, in words. It walks the documents, so no key can be missed."""

import json
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from orchestrator.protocol.parties import Party
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.release import Metric

Key = tuple[str, ...]

# A star stands for any name, which then fills a {}.
_WORDS = {
    "version": "the format's version",
    "run_id": "the run id",
    "benchmark": "the benchmark that the attempt counts under",
    "host": "the host",
    "host_name": "the third party who hosts",
    "accept_host_channels": "consent to a host that brings its own code",
    "parties": "the order of the parties",
    "parties.*.id": "the {}'s id",
    "parties.*.name": "the {}'s name",
    "parties.*.public_key": "the {}'s KEY",
    "attestation.kind": "the platform",
    "attestation.simulated": "the use of a SIMULATED enclave",
    "attestation.image_digest": "the image",
    "attestation.issuer": "the token's issuer",
    "attestation.tcb_statuses": "the list of accepted patch states",
    "attestation.min_os_version": "the oldest accepted OS",
    "attestation.projects": "the list of projects that may run it",
    "attestation.zones": "the list of zones that may run it",
    "attestation.machines": "the list of machines that may run it",
    "attestation.gpu": "the GPU that the enclave must prove",
    "attestation.gpu.*": "the GPU's required {}",
    "attestation.*": "the enclave's required {}",
    "interface.calls": "the list of calls that the model offers",
    "interface.context_tokens": "the context's length in tokens",
    "interface.max_new_tokens": "the longest reply in tokens",
    "interface.max_batch": "the number of requests in one call",
    "interface.thinking": "thinking",
    "interface.thinking_tokens": "a thought's own budget in tokens",
    "programs.*.id": "the {} slot's id",
    "programs.*.code": "the {} program",
    "programs.*.name": "the {} program's name in reports",
    "programs.*.shown": "what the other party sees of the {} program",
    "programs.*.allow.*": "the {} program's list of {} for hidden lines",
    "programs.*.sandbox": "the {} program's sandbox",
    "programs.*.gpu": "the {} program's use of the GPU",
    "programs.*.memory_mib": "the {} program's memory in MiB",
    "programs.*.scratch_mib": "the {} program's writable space in MiB",
    "programs.*.threads": "the {} program's limit on threads",
    "programs.*.settings.*": "the {} program's setting {}",
    "budgets.calls": "the limit on requests to the model",
    "budgets.request_mib": "the limit on MiB sent to the model",
    "budgets.response_mib": "the limit on MiB from the model",
    "budgets.weights_mib": "the limit on the weights in MiB",
    "budgets.prompts_mib": "the limit on the prompts in MiB",
    "budgets.program_mib": "the limit on each uploaded program in MiB",
    "budgets.reloads": "the number of new uploads after the model has failed to load",
    "budgets.setup_seconds": "the time to upload and approve in seconds",
    "budgets.run_seconds": "the run's time limit in seconds",
    "budgets.collect_seconds": "the time to collect in seconds",
    "release.first_tick_ms": "the earliest visible ending in milliseconds",
    "release.tick_growth_percent": "the growth between ticks in percent",
    "release.progress_steps": "the number of progress steps",
    "release.progress_to": "the list of who sees progress",
    "release.responses_bytes": "the limit on released replies in bytes",
    "release.thinking_to": "the list of who gets the model's thoughts",
    "release.metrics": "the order of the metrics",
    "release.metrics.*": "the metric {}",
    "release.metrics.*.to": "the list of who receives {}",
    "release.metrics.*.labels": "the list of labels for {}",
    "release.metrics.*.range": "the range of {}",
    "release.metrics.*.range.*": "the metric {}'s {}",
    "release.metrics.*.ladder": "the ladder on {}",
    "release.metrics.*.ladder.*": "the {} ladder's {}",
    "arbiter": "the arbiter",
    "arbiter.name": "the arbiter's name",
    "arbiter.public_key": "the arbiter's KEY",
    "arbiter.seal_key": "the KEY that a transcript is sealed to",
    "arbiter.seal_key_signature": "the arbiter's signature on its sealing key",
    "alerts.dispute_seconds": "the time that a dispute lasts in seconds",
    "alerts.transcript_bytes": "the limit on the arbiter's transcript in bytes",
}
_LISTED_WHOLE = 4


class Change(NamedTuple):
    """None stands for a key that is absent, as TOML has no such value."""

    key: Key
    old: Any
    new: Any

    @property
    def sentence(self) -> str:
        subject = _subject(self.key)
        return f"{subject[0].upper()}{subject[1:]} {self._predicate} ({'.'.join(self.key)})."

    @property
    def fields(self) -> dict[str, Any]:
        return {"key": ".".join(self.key), "old": self.old, "new": self.new, "words": self.sentence}

    @property
    def _predicate(self) -> str:
        old, new = self.old, self.new
        if old is None:
            return f"is added: {_shown(new)}"
        if new is None:
            return f"is removed. It was {_shown(old)}"
        if isinstance(old, list) and isinstance(new, list) and len(old + new) > 2 * _LISTED_WHOLE:
            steps = {"gains": _lacking(new, old), "loses": _lacking(old, new)}
            kept = [each for each in old if each in new], [each for each in new if each in old]
            said = [f"{verb} {_shown(items)}" for verb, items in steps.items() if items]
            if kept[0] == kept[1]:
                return " and ".join(said)
        was, now = _shown(old), _shown(new)
        if unicodedata.normalize("NFKC", was) == unicodedata.normalize("NFKC", now):
            was, now = json.dumps(old), json.dumps(new)  # They would look the same.
        return f"changes from {was} to {now}"


def plan_changes(old: Plan, new: Plan) -> list[Change]:
    """Parties are matched by role and slots by kind, so a changed id hides no other change."""
    return [*changes(without_ids(old), without_ids(new)), *_compare((), _ids(old), _ids(new))]


def without_ids(plan: Plan) -> Plan:
    """The same terms, with each party named by its role and each slot by its kind.

    The plan's writer chooses the ids, so `to = ["acme"]` can mean either party.
    """
    roles: dict[str, str] = {party.id: party.role for party in plan.parties}

    def by_role(names: tuple[str, ...]) -> list[str]:
        return list(dict.fromkeys(roles.get(name, name) for name in names))

    fields = plan.model_dump(
        mode="json",
        exclude={"parties": {"__all__": {"given_id"}}, "programs": {"__all__": {"kind", "party"}}},
    )
    fields["host"] = roles.get(plan.host, plan.host)
    fields["programs"] = {slot.kind: fields["programs"][slot.id] for slot in plan.slots}
    fields["release"]["progress_to"] = by_role(plan.release.progress_to)
    for metric in fields["release"]["metrics"]:
        metric["to"] = by_role(metric["to"])
    return Plan.model_validate_json(json.dumps(fields))


def _ids(plan: Plan) -> dict[str, Any]:
    return {
        "parties": {party.role: {"id": party.id} for party in plan.parties},
        "programs": {slot.kind: {"id": slot.id} for slot in plan.slots},
    }


def changes(old: BaseModel, new: BaseModel, at: Key = ()) -> list[Change]:
    """`at` is where in a plan the two documents lie."""
    return list(_compare(at, _plain(old), _plain(new)))


class _Named(dict[str, Any]):
    """A list whose items are matched by name. Their order is still in the digest."""


def _plain(value: Any) -> Any:
    """Unlike `model_dump`, it keeps the later keys that are at their defaults."""
    if isinstance(value, BaseModel | Mapping):
        return {name: _plain(each) for name, each in dict(value).items() if each is not None}
    if not isinstance(value, list | tuple):
        return value
    if value and isinstance(value[0], Party | Metric):
        return _Named(
            (each.role if isinstance(each, Party) else each.name, _plain(each)) for each in value
        )
    return [_plain(each) for each in value]


def _compare(key: Key, old: Any, new: Any) -> Iterator[Change]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            yield from _compare((*key, name), old.get(name), new.get(name))
        before, after = ([name for name in a if name in b] for a, b in ((old, new), (new, old)))
        if isinstance(old, _Named) and before != after:
            yield Change(key, before, after)
    elif json.dumps(old) != json.dumps(new):  # In Python, 1 == True.
        yield Change(key, old, new)


def _subject(key: Key) -> str:
    for pattern, words in _WORDS.items():
        parts = pattern.split(".")
        pairs = list(zip(parts, key, strict=False))
        if len(parts) == len(key) and all(part in ("*", name) for part, name in pairs):
            return words.format(*(name for part, name in pairs if part == "*"))
    return f"the value of {key[-1]}"


def _lacking(these: list[Any], those: list[Any]) -> list[Any]:
    return [each for each in these if each not in those]


def _shown(value: Any) -> str:
    return f"{value:,}" if type(value) is int else json.dumps(value, ensure_ascii=False)
