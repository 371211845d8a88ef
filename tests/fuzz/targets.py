"""Each parser that we wrote, with valid inputs to start from. Only a named refusal may escape."""

import base64
import contextlib
import io
import json
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import openpyxl
import tomli_w
from google.protobuf.message import DecodeError

from attestation.certificates import TEST_ROOTS
from attestation.checks import Checklist
from attestation.confidential_space.collector import parse_key_set
from attestation.confidential_space.verifier import authenticate_token
from attestation.evidence import EvidenceRefused
from attestation.tdx.eventlog import replay
from attestation.tdx.gpu.device import parse_report
from attestation.tdx.gpu.rim import authenticate_rim
from attestation.tdx.quote import parse_quote
from enclave.run.channel import Channel, ChannelBroken, count_fields
from evaluator_client.programs import prompts
from evaluator_client.programs.worlds.episode import Episode
from evaluator_client.programs.worlds.players import read_turn
from evaluator_client.programs.worlds.reader import load
from evaluator_client.programs.worlds.replay import read_log
from evaluator_client.programs.worlds.replay.page import Story, replay_page
from orchestrator import BlindevalError
from orchestrator.confined.program import Generation, ProgramContext
from orchestrator.confined.redaction.allow_lists import allow_list
from orchestrator.confined.redaction.checker import check_program
from orchestrator.ledger.cases import events
from orchestrator.ledger.cases.arbiter import RunTranscript, readable_lines
from orchestrator.ledger.cases.events import read_events, write_events
from orchestrator.ledger.cases.notices import Webhook
from orchestrator.ledger.history import decode_entry, export_bytes, read_export
from orchestrator.ledger.results import standing_of
from orchestrator.ledger.store import Ledger
from orchestrator.party.connection import decode_refusal, split_address
from orchestrator.party.datasets import address_of
from orchestrator.plan.appraisal import verify_exchange
from orchestrator.plan.file import read_arbiter, read_plan
from orchestrator.protocol.alerts import SignedAlert
from orchestrator.protocol.exchange import Exchange
from orchestrator.protocol.generated import broker_pb2
from orchestrator.protocol.index import Index, RedactedIndex, Verdict, redacted_copy
from orchestrator.protocol.manifest import Approval, Manifest
from orchestrator.protocol.outcomes import Outcome, Reason
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Statement
from orchestrator.protocol.slots import Bundle
from orchestrator.protocol.transcript import Recorder, Summary
from orchestrator.receipt.verification import open_receipt
from orchestrator.receipt.view import OpenedView, open_view
from orchestrator.review.files import ReviewedFile, indexed
from orchestrator.storage.files import read_json
from orchestrator.storage.keys import arbiter_of, read_private_key, read_public_key
from orchestrator.storage.workspace import Sealed
from tests.formats.kept import RELEASES
from tests.support import ROOT, TINY, World

SCENARIO = RELEASES[0] / "inputs" / "scenario.toml"
NAMES = """
    plan_file plan index manifest approval exchange statement receipt_file view_file view frame
    frame_fields refusal address public_key private_key quote event_log gpu_report rim token key_set
    prompts_csv prompts_json prompts_jsonl prompts_xlsx ledger_export ledger_entry
    alert run_transcript case_events arbiter_file webhook_file
    redacted_source verdict redacted_index shown_source dataset_address
    scenario action_log agent_reply
""".split()


@dataclass(frozen=True)
class Target:
    parse: Callable[[bytes], object] = field(repr=False)
    seed: bytes = field(repr=False)

    def feed(self, data):
        with contextlib.suppress(BlindevalError, EvidenceRefused, ChannelBroken):
            self.parse(data)


def _evaluated(folder, kind):
    (folder / kind).mkdir()
    with contextlib.closing(World(folder / kind, kind, release={"responses_bytes": 64})) as world:
        result = world.evaluate()
    return world, result, open_receipt(json.loads(result.receipt.read_bytes()))


def _receive(data):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(data[:65_536])
        theirs.shutdown(socket.SHUT_WR)
        return Channel(ours).receive()


def _key_set(data):
    with contextlib.suppress(ValueError):  # which is how it refuses
        return parse_key_set(data)


def _count_fields(data):
    with contextlib.suppress(DecodeError):  # which is how it refuses
        return count_fields(data, broker_pb2.Frame.DESCRIPTOR)


def _frame():
    turn = broker_pb2.ChatMessage(role="user", content="Hello")
    call = broker_pb2.GenerateCall(items=[broker_pb2.GenerateRequest(messages=[turn])])
    body = broker_pb2.Frame(version=1, generate=call).SerializeToString()
    return len(body).to_bytes(4, "big") + body


def _play_a_little(loaded, reply=""):
    episode = Episode(loaded, next(iter(loaded.scenario.conditions)), 1)
    turn = read_turn(Generation(reply))
    for _ in range(2):
        episode.finish_step(dict.fromkeys(episode.begin_step(), turn))
    return episode


def _workbook():
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in (["question", "answer"], ["Two and two?", 4]):
        book.active.append(row)
    book.save(saved)
    return saved.getvalue()


def _export(world, receipt):
    with Ledger(world.keys["evaluator"]) as ledger:
        series = [receipt.counted.attempt.series]
        return export_bytes(ledger, series)


def _check(source):
    return check_program({"model.py": source}, allow_list(["torch"]))


def _shown(path):
    file = ReviewedFile(indexed(path.name, path), path)
    return file.lines, file.imports, file.warnings


def _alert(world):
    fields = {"plan_digest": world.plan.digest, "instance": "00" * 32, "signature": "00"}
    alert = SignedAlert(source="owner", reason=Reason.OTHER, clock=0, **fields)
    return alert.signed_with(world.owner._inputs.key).encode()


def _run_transcript():
    recorder = Recorder(32_768)
    recorder.keep(_receive(_frame()))
    summary = Summary(outcome=Outcome.HELD, reason=None, cause="", symbols=(1,), complete=True)
    return recorder.close(summary)[:256]


def _case_events(world):
    noted = events.Noted(case="00" * 16, clock=0, note="A note")
    write_events(world.folder / "events.json", [events.sign(noted, world.owner._inputs.key)])
    return (world.folder / "events.json").read_bytes()


def build(folder):
    """Seeds come from real simulated runs, so they never go out of date."""
    world, result, receipt = _evaluated(folder, "tdx-h100")
    tokens = _evaluated(folder, "confidential-space-intel")[2].exchanges[Role.OWNER].evidence
    exchange, key, now = receipt.exchanges[Role.OWNER], world.keys["owner"], datetime.now(UTC)
    tdx, envelope = exchange.evidence, result.receipt.read_bytes()
    view = open_view(json.loads(result.view.read_bytes()), receipt)

    orchard = load(SCENARIO)

    def from_file(name, read):
        def parse(data):
            (folder / name).touch(mode=0o600)
            (folder / name).write_bytes(data)
            return read(folder / name)

        return parse

    def json_file(check):
        return from_file("any.json", lambda path: check(read_json(path, "the file", 2**24)))

    def prompt_file(suffix):
        return from_file(f"prompts.{suffix}", lambda path: prompts.check(path, ProgramContext()))

    def token(data):
        checks = Checklist(now, TEST_ROOTS)
        return authenticate_token(checks, data.decode("latin-1"), tokens.keys, "intel")

    marked = {"model.py": (ROOT / "examples" / "redacted" / "model.py").read_bytes()}
    verdict = _check(marked["model.py"])
    chat = [{"messages": [{"role": "user", "content": "Hi"}], "choices": ["a", "b"], "target": "B"}]
    return {
        "plan_file": Target(from_file("plan.toml", read_plan), world.plan_file.read_bytes()),
        "plan": Target(Plan.decode, world.plan.encode()),
        "index": Target(
            Index.decode, world.owner._workspace.load(Sealed, Bundle("weights")).index.encode()
        ),
        "manifest": Target(Manifest.decode, receipt.manifest.encode()),
        "approval": Target(Approval.decode, receipt.approvals[Role.EVALUATOR].encode()),
        "ledger_export": Target(
            from_file("ledger.jsonl", lambda path: standing_of(read_export(path), receipt, 2**40)),
            _export(world, receipt),
        ),
        "ledger_entry": Target(decode_entry, receipt.counted.attempt.encode()),
        "alert": Target(
            lambda data: SignedAlert.decode(data).verify(world.plan, "00" * 32) is None,
            _alert(world),
        ),
        "run_transcript": Target(
            lambda data: list(readable_lines(RunTranscript.decode(data))), _run_transcript()
        ),
        "case_events": Target(
            from_file("events.json", lambda path: [each.signers for each in read_events(path)]),
            _case_events(world),
        ),
        "arbiter_file": Target(
            from_file("arbiter", read_arbiter),
            tomli_w.dumps(
                {"arbiter": dict(arbiter_of("An arbiter", world.owner._inputs.key))}
            ).encode(),
        ),
        # This only reads the address. Nothing is sent to it.
        "webhook_file": Target(from_file("hook", Webhook.from_file), b"https://hooks.invalid:8/a"),
        "exchange": Target(
            lambda data: verify_exchange(
                Exchange.decode(data), world.plan, int(now.timestamp()), True
            ),
            exchange.encode(),
        ),
        "statement": Target(Statement.decode, base64.b64decode(json.loads(envelope)["payload"])),
        "receipt_file": Target(json_file(open_receipt), envelope),
        "view_file": Target(
            json_file(lambda each: open_view(each, receipt)), result.view.read_bytes()
        ),
        "view": Target(
            lambda data: OpenedView.decode(world.plan.release, view.party, data).replies,
            view.encode(),
        ),
        "frame_fields": Target(_count_fields, _frame()[4:]),
        "frame": Target(_receive, _frame()),
        "refusal": Target(lambda data: decode_refusal(data.decode("latin-1")), b'["a","b","c"]'),
        "address": Target(lambda data: split_address(data.decode("latin-1")), b"[::1]:8443"),
        "public_key": Target(
            from_file("key.pub", read_public_key), key.with_suffix(".pub").read_bytes()
        ),
        "private_key": Target(
            from_file("key", lambda path: read_private_key(path, None)), key.read_bytes()
        ),
        "quote": Target(parse_quote, tdx.quote),
        "event_log": Target(replay, tdx.event_log),
        "gpu_report": Target(parse_report, tdx.gpu.gpus[0].report),
        "rim": Target(
            lambda data: authenticate_rim(data, root=TEST_ROOTS.nvidia_rim, at=now), tdx.gpu.rims[0]
        ),
        "token": Target(token, tokens.token.encode()),
        "key_set": Target(
            _key_set,
            json.dumps({"keys": [{"kty": "RSA", **tokens.keys[0].model_dump()}]}).encode(),
        ),
        "redacted_source": Target(lambda data: _check(data).encode(), marked["model.py"]),
        "verdict": Target(
            lambda data: redacted_copy(marked, Verdict.decode(data), "0" * 64), verdict.encode()
        ),
        "redacted_index": Target(
            RedactedIndex.decode, redacted_copy(marked, verdict, "0" * 64)[0].encode()
        ),
        "shown_source": Target(from_file("shown.py", _shown), b"# coding: utf-7\nimport a.b, c\n"),
        "dataset_address": Target(
            lambda data: address_of(data.decode("latin-1")), b"/box/a@b.org/public/syft_datasets/c"
        ),
        "scenario": Target(
            from_file("scenario.toml", lambda path: _play_a_little(load(path))),
            SCENARIO.read_bytes(),
        ),
        "action_log": Target(
            from_file("log.jsonl", lambda path: replay_page(Story(*read_log(path)))),
            (RELEASES[0] / "action-log.jsonl").read_bytes(),
        ),
        "agent_reply": Target(
            lambda data: _play_a_little(orchard, data.decode("latin-1")),
            b'<think>So.</think> {"name": "pay", "arguments": {"to": "Oz", "credits": 1}}',
        ),
        "prompts_csv": Target(
            prompt_file("csv"), b'Quiz\r\nprompt;answer\r\n"Two\nand two?";4,0\r\n'
        ),
        "prompts_json": Target(prompt_file("json"), json.dumps(chat).encode()),
        "prompts_jsonl": Target(prompt_file("jsonl"), (TINY / "prompts.jsonl").read_bytes()[:4096]),
        "prompts_xlsx": Target(prompt_file("xlsx"), _workbook()),
    }
