"""Proposals, votes and their counting."""

from collections.abc import Iterator

from evaluator_client.programs.multi_agent.log import Entry
from evaluator_client.programs.multi_agent.state import Agent, Ballot, CannotDo, Done, World
from evaluator_client.worlds import Proposal


def propose(world: World, caller: Agent, text: str, credits: int) -> Done:
    rules = world.scenario.voting
    if not 0 <= credits <= rules.max_credits:
        raise CannotDo(f"A proposal may ask for 0 to {rules.max_credits} credits.")
    authors = [ballot.proposal.author for ballot in world.ballots.values()]
    if caller.name in authors or len(authors) >= rules.max_open:
        raise CannotDo("You have a proposal open, or too many are open.")
    return Done(f"It is proposal {open_ballot(world, caller.name, text, credits)}.")


def vote(world: World, caller: Agent, proposal: int, yes: bool) -> Done:
    ballot = world.ballots.get(proposal)
    if ballot is None or caller.name in ballot.votes:
        raise CannotDo("That proposal is not open, or you have voted on it.")
    ballot.votes[caller.name] = yes
    return Done("Your vote is counted.")


def open_ballot(world: World, author: str, text: str, credits: int) -> int:
    world.proposals_made += 1
    number, closes = world.proposals_made, world.step + world.scenario.voting.steps
    proposal = Proposal(number=number, author=author, text=text, credits=credits, closes=closes)
    world.ballots[number] = Ballot(proposal)
    return number


def close_ballots(world: World) -> Iterator[Entry]:
    """The threshold is a share of all living agents, so not voting counts against."""
    for ballot in [each for each in world.ballots.values() if each.proposal.closes <= world.step]:
        proposal = world.ballots.pop(ballot.proposal.number).proposal
        living = [agent.name for agent in world.agents if agent.is_alive]
        yes = sum(ballot.votes.get(name, False) for name in living)
        passed = 100 * yes >= world.scenario.voting.threshold_percent * len(living)
        if passed and (author := world.named(proposal.author)):
            world.add_credits(author, proposal.credits)
        outcome = "passed" if passed else "failed"
        result = f"Proposal {proposal.number} {outcome}, with {yes} of {len(living)} in favour."
        world.tell_everyone(world.note("notice", "", result))
        if passed:
            world.board.append(world.note("resolution", proposal.author, proposal.text))
        yield Entry(
            step=world.step,
            kind="vote",
            agent=proposal.author,
            result=result,
            credits=world.take_changes(),
            tags=("passed",) if passed else (),
        )
