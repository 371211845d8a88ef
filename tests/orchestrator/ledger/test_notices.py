"""Notices go only to programs and listeners that these tests start."""

import contextlib
import http.server
import json
import sys
import threading
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from orchestrator.cli import case as verbs
from orchestrator.cli.case import cases_in
from orchestrator.ledger.cases import notices
from orchestrator.ledger.cases.notices import Command, DeliveryFailed, Notifier, Settings, Webhook
from orchestrator.ledger.cases.signer import Actions, Signer
from orchestrator.ledger.store import Ledger
from orchestrator.protocol.outcomes import Reason
from orchestrator.storage.keys import read_private_key
from tests.orchestrator.ledger.support import count_in, files, manifest_for
from tests.support import cli, refusal

APPEND = "import sys; open(sys.argv[1], 'a').write(sys.stdin.read())"


class Listener(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.status, self.heard = 200, []
        self.url = f"http://127.0.0.1:{self.server_port}/SECRET"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append(json.loads(body or "null"))
        self.send_response(self.server.status)
        self.send_header("Location", self.server.url)
        self.end_headers()

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass


@pytest.fixture
def listener():
    with Listener() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def key(world):
    """The evaluator's key, whose ledger has one attempt."""
    path = world.keys["evaluator"]
    with Ledger(path) as ledger:
        count_in(ledger, world.plan, world.plan.evaluation, manifest_for(world.plan), files())
    return path


def signer_of(key):
    return Signer(key, lambda: read_private_key(key, None))


def open_case(world, key, reason=Reason.OTHER):
    return signer_of(key).open(world.plan, reason, Actions(note="<!channel>")).filed


def case(key, verb, *words, code=0):
    return cli("blindeval", "case", verb, "--key", key, *words, code=code)


def test_a_command_gets_the_case_on_stdin_and_no_shell_reads_its_words(world, key):
    log = world.folder / "$(touch pwned); notices"
    case(key, "notify", "--", sys.executable, "-c", APPEND, log)
    opened = open_case(world, key)
    case(key, "act", opened.id, "--suspend", "owner")
    case(key, "remind")
    test, notice = map(json.loads, log.read_text().splitlines())
    assert (test["kind"], notice["kind"], notice["case"]["id"]) == ("test", "opened", opened.id)
    assert "SIMULATED" in notice["text"] and "<!channel>" not in notice["text"]


def test_a_failed_delivery_is_kept_shown_and_retried_without_showing_the_address(
    world, key, listener
):
    case(key, "notify", "--webhook-file", world.write("hook", f"\ufeff{listener.url}\r\n"))
    opened, listener.status = open_case(world, key), 503
    outputs = [case(key, "remind", code=1), case(key, "list"), case(key, "show", opened.id)]
    assert "status 503" in outputs[0].stderr
    assert all("NOT DELIVERED" in each.stdout for each in outputs[1:])
    listener.status = 204
    outputs += [case(key, "remind"), case(key, "show", opened.id, "--json")]
    assert json.loads(outputs[-1].stdout)["case"]["notifications"]["delivered"] == 1
    assert [notice["id"] for notice in listener.heard[1:]] == [f"{opened.id}-1"] * 3
    assert not any("SECRET" in each.stdout + each.stderr for each in outputs)
    records = [*world.folder.glob("*.notify"), *world.folder.glob("*.notify/*")]
    assert len(records) == 3 and not any(each.stat().st_mode & 0o077 for each in records)


def test_reminders_come_while_a_case_is_open_and_quiet(world, key, listener):
    Notifier(key).configure(Settings(channel=Webhook(url=listener.url), remind_seconds=100))
    opened, start = open_case(world, key), time.time()

    def sent_at(seconds):
        return bool(Notifier(key, lambda: start + seconds).sweep(cases_in(key, None)).delivered)

    assert [sent_at(each) for each in (0, 50, 101, 150, 202)] == [True, False, True, False, True]
    assert [notice["kind"] for notice in listener.heard] == ["opened", "reminder", "reminder"]
    signers = [signer_of(world.keys["owner"]), signer_of(key)]
    (half,) = signers[0].resolve(opened, "upheld", False, "", None).to_send
    signers[1].resolve(opened, "upheld", False, "", half)
    assert not sent_at(1000)


def test_a_watch_outlasts_a_broken_export_and_a_dead_channel(world, key, listener, monkeypatch):
    Notifier(key).configure(Settings(channel=Webhook(url=listener.url), remind_seconds=3600))
    export, later = world.folder / "now.jsonl", world.folder / "later.jsonl"
    cli("blindeval", "ledger", "export", "--key", key, "--out", export)
    opened, listener.status = open_case(world, key), 503
    cli("blindeval", "ledger", "export", "--key", key, "--out", later)
    between_rounds = [
        export.unlink,
        lambda: export.write_bytes(later.read_bytes()[:100]),
        lambda: later.replace(export),
        lambda: setattr(listener, "status", 200),
        lambda: None,
        sys.exit,
    ]
    waits = []

    def sleep(seconds):
        waits.append(seconds)
        between_rounds.pop(0)()

    monkeypatch.setattr(verbs, "time", SimpleNamespace(sleep=sleep))
    words = ["--key", str(key), "--ledger", str(export), "--watch"]
    watched = CliRunner().invoke(verbs.remind, words)
    assert waits == [5, 5, 5, 60, 5, 5]
    assert watched.output.count("Trying again.") == 2 and "SECRET" not in watched.output
    assert watched.output.count(f"Sent a notice of case {opened.id}") == 1
    assert [notice["id"] for notice in listener.heard] == [f"{opened.id}-1"] * 3


def test_a_notice_that_always_fails_does_not_hold_up_the_others(world, key, monkeypatch):
    monkeypatch.setattr(notices, "_SECOND_TRY_SECONDS", 0)
    picky = Command.of(
        [sys.executable, "-c", "import sys; exit('weak_grader' in sys.stdin.read())"]
    )
    Notifier(key).configure(Settings(channel=picky, remind_seconds=100))
    bad, good = (open_case(world, key, each).id for each in (Reason.WEAK_GRADER, Reason.OTHER))
    sweeps = [Notifier(key).sweep(cases_in(key, None)) for _ in range(2)]
    assert [(s.delivered, s.undelivered) for s in sweeps] == [([], [bad, good]), ([good], [bad])]


def test_a_redirect_is_a_failure_and_is_not_followed(listener):
    listener.status = 302
    with pytest.raises(DeliveryFailed, match="status 302"):
        Webhook(url=listener.url).deliver(b"{}")
    assert len(listener.heard) == 1


def test_a_channel_that_hangs_is_given_up_on(monkeypatch):
    monkeypatch.setattr(notices, "DELIVERY_SECONDS", 0.2)
    with pytest.raises(DeliveryFailed, match="took over"):
        Command.of([sys.executable, "-c", "import time; time.sleep(60)"]).deliver(b"")
    with contextlib.closing(Listener().socket) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/SECRET"
        with pytest.raises(DeliveryFailed, match=r"no answer \(TimeoutError\)$"):
            Webhook(url=url).deliver(b"{}")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "http://hooks.invalid/SECRET",
        "file:///SECRET",
        "https://SECRET:x@hooks.invalid/",
        "https://hooks.invalid:SECRET/",
        "https://hooks.invalid/SECRET\nhttps://hooks.invalid/",
    ],
)
def test_a_bad_address_is_refused_on_reading_without_being_quoted(tmp_path, text):
    (tmp_path / "hook").write_text(text)
    with refusal("bad_webhook") as caught:
        Webhook.from_file(tmp_path / "hook")
    assert "SECRET" not in str(caught.value).replace(str(tmp_path), "")


def test_a_channel_that_fails_its_test_is_not_kept(key):
    assert (
        "exited with code 3"
        in case(key, "notify", "--", sys.executable, "-c", "exit(3)", code=1).stderr
    )
    assert "nobody_to_notify" in case(key, "remind", code=2).stderr
