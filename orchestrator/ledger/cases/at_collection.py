"""Opens the case for a receipt's alert in the collector's ledger, and sends what is due."""

from dataclasses import replace

from orchestrator.ledger.book import Ledger
from orchestrator.ledger.cases.desk import open_from_receipt
from orchestrator.ledger.cases.notifying import Notifier
from orchestrator.ledger.cases.opening import opened_by, receipt_digest
from orchestrator.party.inputs import Inputs
from orchestrator.party.results import Result
from orchestrator.protocol.outcomes import Outcome
from orchestrator.receipt.file import read_receipt


def follow_up(inputs: Inputs, result: Result) -> Result:
    """Safe to repeat. A party that never approved has no attempt, and so gets no case."""
    notifier = Notifier(inputs.key_path)
    if result.outcome is Outcome.COMPLETED and notifier.settings is None:
        return result
    receipt = read_receipt(result.receipt)
    opened, this_receipt = opened_by(receipt), receipt_digest(receipt)
    with Ledger(inputs.key_path) as ledger:
        if opened and ledger.attempt(receipt.plan.digest):
            result = replace(result, case=opened.case)
            if (opened.case, this_receipt) not in [(c.id, c.receipt) for c in ledger.cases()]:
                open_from_receipt(ledger, inputs.key, receipt)
        cases = ledger.cases()
    return replace(result, undelivered=tuple(notifier.sweep(cases).undelivered))
