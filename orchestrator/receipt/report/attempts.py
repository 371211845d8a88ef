"""What `verify` and `report` both say about a result's place among the attempts."""

from typing import TYPE_CHECKING, Any

from orchestrator.confined.statistics import confidence
from orchestrator.protocol.parties import Role
from orchestrator.protocol.view import View

if TYPE_CHECKING:
    from orchestrator.receipt.verification import Verified

_OLD_SECONDS = 86_400


def attempt_label(verified: "Verified") -> str:
    """Goes beside every score. It is empty if the evaluator never approved."""
    if standing := verified.standing:
        disputed = ", DISPUTED" if standing.state == "disputed" else ""
        from orchestrator.ledger.wording import place_words

        return f"{place_words(standing)}{disputed}"
    if not verified.receipt.loaded:
        return "no attempt spent"
    counted = verified.receipt.counted
    return f"attempt {counted.attempt.number:,}" if counted else ""


def attempt_number(verified: "Verified") -> int | None:
    """An export can show that an earlier attempt was given back after this one was counted."""
    if verified.standing:
        return verified.standing.number
    counted = verified.receipt.counted
    return counted.attempt.number if counted and verified.receipt.loaded else None


def level_words(attempts: int) -> str:
    """Rounded down to two figures of the chance of a miss, so that it never claims too much."""
    if attempts == 1:
        return "95%"
    places = len(str(attempts))
    percent = (100 * 10**places * attempts - 5 * 10**places) // attempts / 10**places
    return f"{percent:.{places}f}".rstrip("0").removesuffix(".") + "%"


def attempt_cautions(verified: "Verified") -> list[str]:
    found = [caution for view in verified.views for caution in _ladders(view)]
    if (standing := verified.standing) is None:
        if (counted := verified.receipt.counted) and counted.attempt.number > 1:
            found.append(
                f"This is attempt {counted.attempt.number:,}, and there may be later ones. "
                "Only the evaluator's ledger shows how many, and allows for them in an interval."
            )
        return found
    from orchestrator.ledger.endings import Remark
    from orchestrator.ledger.wording import endings, span

    if standing.state == "disputed":
        found.append("This result is disputed: a case about it is open, and has not been upheld.")
    if standing.attempts > 1:
        found.append(
            f"The owner has made {standing.attempts:,} attempts on this benchmark. The best of "
            f"many is partly luck, so each interval is at {level_words(standing.attempts)}: "
            "those of all the attempts then hold together 95% of the time."
        )
        names = (name for view in verified.views for name in view.metrics)
        if any(name.rpartition("/")[2] in ("lower", "upper") for name in names):
            found.append("The program's own lower and upper figures do not allow for that.")
    if unproved := [each for each in standing.outcomes if each is None or each in list(Remark)]:
        found.append(
            f"Of the owner's attempts, no signed result is shown for: {endings(unproved)}. "
            "Such a run may have been cut off, or its result withheld. Each still counts."
        )
    if standing.age > _OLD_SECONDS:
        age = span(standing.age)
        found.append(f"The ledger's export is {age} old, and shows no later attempt or case.")
    return found


def attempt_fields(verified: "Verified") -> dict[str, Any] | None:
    counted, standing = verified.receipt.counted, verified.standing
    if (source := standing or counted) is None:
        return None
    fields: dict[str, Any] = {
        "label": attempt_label(verified),
        "number": attempt_number(verified),
        "of": standing.attempts if standing else None,
        "benchmark": source.attempt.terms.benchmark,
        "confidence": confidence(verified.attempts),
    }
    if standing:
        from orchestrator.ledger.wording import standing_fields

        fields |= standing_fields(standing)
    return fields


def _ladders(view: View) -> list[str]:
    return [
        f"The owner's {metric.name} is a Ladder value: the best so far, not this attempt's score."
        for metric in view.release.metrics_for(view.role)
        if metric.ladder and view.role is Role.OWNER
    ]
